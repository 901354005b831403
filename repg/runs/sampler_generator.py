"""Images from repg's own sampler."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ..guidance import Trajectory
from ..guidance.rules import Posterior
from ..guidance.schedule import size_scale
from ..models import Model
from ..models.schedules import sampling_sigmas
from ..sampling.sampler import Nudge, State, sample_steps, seeded_noise
from ..sampling.steps import MULTISTEP, plan_steps
from ..system.hardware import upload
from .classifier_setup import classifier_guidance
from .denoisers import denoiser_for
from .generator import Generator, Watch
from .plan import Plan


class SamplerGenerator(Generator):
    def __init__(self, plan: Plan, model: Model) -> None:
        settings, self.model = plan.settings, model
        assert settings.steps and settings.sampler and settings.spacing
        self.schedule = sampling_sigmas(model.sigmas, settings.steps, settings.spacing, size_scale(*model.shape[1:]))
        self.sigmas, self.steps = self.schedule[:-1], plan_steps(self.schedule, settings.sampler)
        self.batch_size = plan.hardware.batch_size(model.pixels)
        self.denoise = denoiser_for(plan, model)
        self.classifier = classifier_guidance(plan, model) if settings.classifier_methods else None
        super().__init__(plan, model.vae)

    def check(self) -> None:
        if self.guide:  # a first call plans the steps, and pure noise is never guided
            x = torch.zeros(1, *self.model.shape)
            self.guide.begin([0], self.schedule)(x, x, torch.inf, Posterior(0.0))

    def generate(self, seeds: Sequence[int], watch: Watch) -> Tensor:
        plan, device = self.plan, self.plan.hardware.device
        labels = upload(torch.tensor([plan.label_of(seed) for seed in seeds]), device) if plan.labels else None
        nudges: list[Nudge] = []
        if self.classifier and labels is not None:
            nudges.append(partial(self.classifier, labels))
        if self.guide:
            self.trajectory = self.guide.begin(
                seeds, self.schedule, multistep=MULTISTEP.get(str(plan.settings.sampler))
            )
            nudges.append(partial(_representative_nudge, self.trajectory))
        noise, condition = seeded_noise(seeds, self.model.shape, device), labels if plan.model.classes else None
        for x0, x in sample_steps(self.denoise, self.steps, noise, condition, nudges, plan.settings.variance):  # noqa: B007
            watch(x0, len(self.steps))
        if self.trajectory:
            self.trajectory.finish()
        with torch.no_grad():
            return self.vae.decode(x) if self.vae else x


def _representative_nudge(guided: Trajectory, state: State) -> Tensor:
    x0, posterior = state.prediction.x0, Posterior(state.mean_shift, state.prediction.conditional_x0)
    return guided(state.x, x0, state.step.sigma, posterior) - x0
