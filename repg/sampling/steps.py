"""The arithmetic of one sampling step, which all the samplers share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor

from ..guidance.schedule import Multistep

MULTISTEP: dict[str, Multistep] = {"dpmpp-2m": "ode", "dpmpp-2m-sde": "sde"}
_ADDS_NOISE = ("ddpm", "dpmpp-2m-sde")


@dataclass(frozen=True)
class Step:
    """The next x is x0 + kept * (x - x0) + noise: the paper's Eq. 7, written in sigma."""

    index: int
    sigma: float
    next_sigma: float
    ancestral: bool
    extrapolation: float  # of x0, along its change since the step before (Lu et al., 2022)
    small_variance: float  # the posterior's
    large_variance: float  # beta's

    @property
    def kept(self) -> float:
        return (self.next_sigma / self.sigma) ** (2 if self.ancestral else 1)

    @property
    def adds_noise(self) -> bool:
        return self.ancestral and self.next_sigma > 0

    def variance(self, mix: Tensor | float) -> Tensor | float:
        """Between the small variance (0) and the large one (1), on a log scale."""
        return self.small_variance * (self.large_variance / self.small_variance) ** mix


def plan_steps(sigmas: Sequence[float], sampler: str) -> list[Step]:
    """`sigmas` fall, and end in 0."""
    steps: list[Step] = []
    for index, (sigma, next_sigma) in enumerate(pairwise(sigmas)):
        removed = sigma**2 - next_sigma**2
        small, large = removed * next_sigma**2 / sigma**2, removed * (1 + next_sigma**2) / (1 + sigma**2)
        extrapolation = 0.0
        if not next_sigma:  # ADM repeats the variance before, as DDPM scales it, so that guidance acts here too
            small = steps[-1].small_variance / (1 + sigma**2) if steps else large
        elif steps and sampler in MULTISTEP:
            extrapolation = math.log(sigma / next_sigma) / math.log(steps[-1].sigma / sigma) / 2
        steps.append(Step(index, sigma, next_sigma, sampler in _ADDS_NOISE, extrapolation, small, large))
    return steps
