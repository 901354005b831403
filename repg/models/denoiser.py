"""What every diffusion model looks like to a sampler. Throughout, x = x0 + sigma * noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Prediction:
    x0: Tensor
    variance_mix: Tensor | None = None  # learned: 0 is the posterior's variance and 1 is beta
    conditional_x0: Tensor | None = None  # before two-network CFG, where the authors take their gradient


Denoiser = Callable[[Tensor, float, Tensor | None], Prediction]
"""Maps (x, sigma, labels) to a prediction."""


def x0_weights(predicts: str, signal: float, noise: float) -> tuple[float, float]:
    """(a, b) such that x0 = a * input + b * output, for a network whose input is signal * x0 + noise * epsilon."""
    if predicts == "epsilon":
        return 1 / signal, -noise / signal
    return {"v_prediction": (signal, -noise), "flow_prediction": (1.0, -noise), "sample": (0.0, 1.0)}[predicts]


def edm_x0_weights(predicts: str, sigma: float, sigma_data: float) -> tuple[float, float]:
    """(a, b) such that x0 = a * x + b * output: EDM's c_skip and c_out, whose sign diffusers turns for v."""
    spread = math.hypot(sigma, sigma_data)
    return (sigma_data / spread) ** 2, (-1 if predicts == "v_prediction" else 1) * sigma * sigma_data / spread


def clip(x0: Tensor) -> Tensor:
    """Clamp to the range of images, but turn infinities into NaN so that an overflow is not hidden."""
    return x0.clamp(-1, 1) + 0 * x0
