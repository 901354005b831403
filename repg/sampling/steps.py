"""The arithmetic of one sampling step, which DDPM and DDIM share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class Step:
    """From x at `timestep`, the next x is x0_weight * x0 + x_weight * x + noise (the paper's Eq. 7)."""

    index: int
    timestep: int
    abar: float
    x0_weight: float
    x_weight: float
    ancestral: bool
    adds_noise: bool
    small_variance: float  # the posterior's
    large_variance: float  # beta

    @property
    def sigma(self) -> float:
        """The noise-to-signal ratio."""
        return math.sqrt((1 - self.abar) / self.abar)

    def variance(self, mix: Tensor | float) -> Tensor | float:
        """Between the small variance (0) and the large one (1), on a log scale."""
        return self.small_variance * (self.large_variance / self.small_variance) ** mix


def plan_steps(alphas_cumprod: np.ndarray, timesteps: Sequence[int], sampler: str) -> list[Step]:
    abar = alphas_cumprod[list(timesteps)]
    abar_next = np.append(abar[1:], 1.0)
    beta = 1 - abar / abar_next
    posterior = beta * (1 - abar_next) / (1 - abar)
    ancestral = sampler == "ddpm"
    # Song et al. (2021), Eq. 12, with the noise written in terms of x and x0. Ancestral sampling is its eta = 1.
    x_weight = np.sqrt((1 - abar_next - ancestral * posterior).clip(min=0) / (1 - abar))
    x0_weight = np.sqrt(abar_next) - x_weight * np.sqrt(abar)
    # The last posterior variance is 0. ADM repeats the one before, so that guidance still acts on that step.
    posterior[-1] = posterior[-2] if len(abar) > 1 else beta[-1]
    return [
        Step(
            i,
            t,
            float(abar[i]),
            float(x0_weight[i]),
            float(x_weight[i]),
            ancestral,
            ancestral and i < len(abar) - 1,
            float(posterior[i]),
            float(beta[i]),
        )
        for i, t in enumerate(timesteps)
    ]
