"""The arithmetic of one sampling step, which all the samplers share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from torch import Tensor

from ..guidance.schedule import Multistep
from ..models.schedules import flow_time

MULTISTEP: dict[str, Multistep] = {"dpmpp-2m": "ode", "dpmpp-2m-sde": "sde"}
_ADDS_NOISE = ("ddpm", "dpmpp-2m-sde")


@dataclass(frozen=True)
class Step:
    """The next x is x0 + kept * (x - x0) + noise: the paper's Eq. 7, written in sigma."""

    index: int
    sigma: float
    next_sigma: float
    kept: float
    ancestral: bool
    extrapolation: float  # of x0, along its change since the step before (Lu et al., 2022)
    small_variance: float  # the posterior's
    large_variance: float  # beta's
    correction: float = 0.0  # Heun's: the weight of x0's change in a second call, at the step's end

    @property
    def adds_noise(self) -> bool:
        return self.ancestral and self.next_sigma > 0

    def variance(self, mix: Tensor | float) -> Tensor | float:
        """Between the small variance (0) and the large one (1), on a log scale."""
        return self.small_variance * (self.large_variance / self.small_variance) ** mix


def plan_steps(sigmas: Sequence[float], sampler: str, flow: bool = False) -> list[Step]:
    """`sigmas` fall, and end in 0. Euler's method is DDIM, in sigma and in a `flow`'s time alike."""
    steps: list[Step] = []
    for index, (sigma, next_sigma) in enumerate(pairwise(sigmas)):
        removed = sigma**2 - next_sigma**2
        small, large = removed * next_sigma**2 / sigma**2, removed * (1 + next_sigma**2) / (1 + sigma**2)
        extrapolation = 0.0
        if not next_sigma:  # ADM repeats the variance before, as DDPM scales it, so that guidance acts here too
            small = steps[-1].small_variance / (1 + sigma**2) if steps else large
        elif steps and sampler in MULTISTEP:
            extrapolation = math.log(sigma / next_sigma) / math.log(steps[-1].sigma / sigma) / 2
        ancestral = sampler in _ADDS_NOISE
        kept = (next_sigma / sigma) ** (2 if ancestral else 1)
        steps.append(Step(index, sigma, next_sigma, kept, ancestral, extrapolation, small, large))
    if sampler == "euler-maruyama":
        return [_euler_maruyama(step) for step in steps]
    return [_heun(step, flow) for step in steps] if sampler == "heun" else steps


def _heun(step: Step, flow: bool) -> Step:
    """Karras et al. (2022), Algorithm 1. The trapezoid is in sigma, or in a flow's time; the last step has none."""
    if not step.next_sigma:
        return step
    time_ratio = (1 + step.next_sigma) / (1 + step.sigma) if flow else 1
    return replace(step, correction=time_ratio * (step.sigma / step.next_sigma - 1) / 2)


def _euler_maruyama(step: Step) -> Step:
    """SiT's SDE (Ma et al., 2024), with a diffusion coefficient of t. The last step takes the mean."""
    time = flow_time(step.sigma)
    length = time - flow_time(step.next_sigma)
    kept = (1 - 2 * length / time) * (1 + step.next_sigma) / (1 + step.sigma)
    variance = 2 * time * length * (1 + step.next_sigma) ** 2
    return replace(step, kept=kept, ancestral=True, small_variance=variance, large_variance=variance)
