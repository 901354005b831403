"""Noise schedules, as tables of abar in float64, and the timesteps that a sampler keeps."""

import numpy as np

from ..system.errors import RepgError


def linear_schedule(length: int) -> np.ndarray:
    return np.cumprod(1 - np.linspace(1e-4, 0.02, length) * (1000 / length))


def cosine_schedule(length: int) -> np.ndarray:
    """Nichol and Dhariwal (2021), Eq. 17."""
    curve = np.cos((np.arange(length + 1) / length + 0.008) / 1.008 * np.pi / 2) ** 2
    return np.cumprod(np.maximum(curve[1:] / curve[:-1], 0.001))


def respace(length: int, steps: int, spacing: str = "even") -> list[int]:
    """`steps` of the `length` training timesteps, noisiest first."""
    if steps > length:
        raise RepgError(f"This model has only {length} noise levels. Ask for at most {length} steps.")
    if steps == 1:
        return [length - 1]
    index = np.arange(steps)
    if spacing == "leading":  # ADM's "ddimN", and diffusers' default
        kept: np.ndarray = index * (length // steps)
    elif spacing == "quadratic":  # Song et al. (2021); the linear term keeps the timesteps distinct
        kept = index + (length - steps) * (index / (steps - 1)) ** 2
    else:  # ADM adds the stride repeatedly, which rounds differently from multiplying
        kept = np.cumsum(np.where(index > 0, (length - 1) / (steps - 1), 0))
    return [round(timestep) for timestep in kept[::-1].tolist()]
