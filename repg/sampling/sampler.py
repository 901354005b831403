"""The one sampler."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..models import Denoiser, Prediction
from ..system.hardware import upload
from .steps import Step


@dataclass(frozen=True)
class State:
    """What a nudge may look at."""

    step: Step
    x: Tensor
    prediction: Prediction
    variance: Tensor | float
    noise: Tensor  # what this step adds to the mean

    @property
    def mean_shift(self) -> Tensor | float:
        """The shift of x0 that adds the variance to the step's mean, where DDPM's scaling is used for both."""
        return self.variance / (1 + self.step.next_sigma**2) ** 0.5 / (1 - self.step.kept)


Nudge = Callable[[State], Tensor | float]
"""Any kind of guidance, expressed as a shift of the predicted x0."""


def sample_steps(
    denoise: Denoiser,
    steps: Sequence[Step],
    draw_noise: Callable[[], Tensor],
    labels: Tensor | None = None,
    nudges: Sequence[Nudge] = (),
    variance: str | None = None,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield (the denoiser's x0, the next x) at each step. `variance` is small, large, or None if learned."""

    def evaluate(x: Tensor, step: Step) -> tuple[State, Tensor]:
        """The state, and its nudged x0."""
        with torch.no_grad():
            prediction = denoise(x, step.sigma, labels)
        learned = prediction.variance_mix if variance is None else None
        step_variance = step.variance(float(variance == "large") if learned is None else learned)
        noise = step_variance**0.5 * draw_noise() if step.adds_noise else torch.zeros_like(x)
        state = State(step, x, prediction, step_variance, noise)
        return state, prediction.x0 + sum(nudge(state) for nudge in nudges)

    x, before = draw_noise() * (1 + steps[0].sigma ** 2) ** 0.5, None
    for place, step in enumerate(steps):
        state, x0 = evaluate(x, step)
        ahead, before = x0 if before is None else x0 + step.extrapolation * (x0 - before), x0
        x = torch.lerp(ahead, x, step.kept) + state.noise
        if step.correction:
            _, x0_at_end = evaluate(x, steps[place + 1])
            x = x + step.correction * (x0_at_end - x0)
        yield state.prediction.x0, x


def seeded_noise(seeds: Sequence[int], shape: Sequence[int], device: torch.device) -> Callable[[], Tensor]:
    """One generator for each seed, on the CPU, so that an image depends on neither its batch nor the device."""
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    return lambda: upload(torch.stack([torch.randn(shape, generator=g) for g in generators]), device)
