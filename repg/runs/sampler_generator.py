"""Images from repg's own sampler."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ..guidance import Trajectory
from ..guidance.rules import Posterior
from ..guidance.schedule import size_scale
from ..models import Model
from ..models.schedules import flow_sigmas, sampling_sigmas
from ..sampling.sampler import Nudge, State, sample_steps, seeded_noise
from ..sampling.steps import MULTISTEP, plan_steps
from ..settings.numbers import parse_range
from ..settings.run import Settings
from ..system.errors import RepgError
from ..system.hardware import upload
from .classifier_setup import classifier_guidance
from .denoisers import denoiser_factory
from .generator import Generator, Watch
from .plan import Plan


class SamplerGenerator(Generator):
    def __init__(self, plan: Plan, model: Model) -> None:
        settings, self.model = plan.settings, model
        assert settings.sampler
        self.schedule = _schedule(settings, model)
        self.sigmas, self.steps = (
            self.schedule[:-1],
            plan_steps(self.schedule, settings.sampler, bool(model.flow_shift)),
        )
        self.batch_size = plan.hardware.batch_size(math.prod(model.image_size(plan.hardware.device)))
        self.new_denoiser = denoiser_factory(plan, model)
        self.classifier = classifier_guidance(plan, model) if settings.classifier_methods else None
        super().__init__(plan, model.vae)

    def check(self) -> None:
        if interval := self.plan.settings.cfg_interval:
            low, high = parse_range(interval)
            if not any(low <= sigma <= high for sigma in self.sigmas):
                raise RepgError(f"No sampling step starts in --cfg-interval {interval}. Widen it, or use more steps.")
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
        drawn = sample_steps(self.new_denoiser(), self.steps, noise, condition, nudges, plan.settings.variance)
        for x0, x in drawn:  # noqa: B007
            watch(x0, len(self.steps))
        if self.trajectory:
            self.trajectory.finish()
        with torch.no_grad():
            return self.vae.decode(x) if self.vae else x


def _schedule(settings: Settings, model: Model) -> list[float]:
    assert settings.steps and settings.spacing
    if model.flow_shift and settings.spacing == "even":
        return flow_sigmas(settings.steps, model.flow_shift, sde=settings.sampler == "euler-maruyama")
    return sampling_sigmas(model.sigmas, settings.steps, settings.spacing, size_scale(*model.shape[1:]))


def _representative_nudge(guided: Trajectory, state: State) -> Tensor:
    x0, posterior = state.prediction.x0, Posterior(state.mean_shift, state.prediction.conditional_x0)
    return guided(state.x, x0, state.step.sigma, posterior) - x0
