"""Noise schedules, as tables in float64, and the levels that a sampler keeps."""

from typing import Any

import numpy as np

from ..system.errors import RepgError

_KARRAS_RANGE, _KARRAS_RHO = (0.04, 25.0), 6  # at 32 cells a side; beyond these levels, steps are wasted


_FLOW_TIMESTEPS = 1000
# A flow starts at t = 1, where sigma is infinite. At this level t is within a millionth of that, and x is finite.
_PURE_NOISE = 1e6
_SDE_LAST_TIME = 0.04


def linear_schedule(length: int) -> np.ndarray:
    return np.cumprod(1 - np.linspace(1e-4, 0.02, length) * (1000 / length))


def cosine_schedule(length: int) -> np.ndarray:
    """Nichol and Dhariwal (2021), Eq. 17."""
    curve = np.cos((np.arange(length + 1) / length + 0.008) / 1.008 * np.pi / 2) ** 2
    return np.cumprod(np.maximum(curve[1:] / curve[:-1], 0.001))


def sigmas_of(alphas_cumprod: np.ndarray) -> np.ndarray:
    return np.sqrt((1 - alphas_cumprod) / alphas_cumprod)


def flow_time(sigma: float) -> float:
    """t in (1 - t) * x0 + t * noise."""
    return sigma / (1 + sigma)


def flow_table(shift: float) -> np.ndarray:
    """A flow model's rising levels, short of the infinite one. Shifting time (Esser et al., 2024) scales sigma."""
    times = np.arange(1, _FLOW_TIMESTEPS) / _FLOW_TIMESTEPS
    return shift * times / (1 - times)


def flow_sigmas(steps: int, shift: float, sde: bool) -> list[float]:
    """Even steps in time from pure noise, and then 0. SiT's SDE has a last step of fixed length, and no shift."""
    times = np.linspace(1, _SDE_LAST_TIME if sde else 1 / steps, steps)[1:]
    return [_PURE_NOISE, *((1 if sde else shift) * times / (1 - times)).tolist(), 0.0]


def sigma_table(levels: Any) -> np.ndarray:
    """A model's rising noise levels. A continuous model, which gives only its least and most, gets a thousand."""
    table = np.asarray(levels, np.float64)
    if table.ndim != 1 or len(table) < 2 or not (0 < table[0] < table[-1] < np.inf and (np.diff(table) >= 0).all()):
        raise RepgError("A model's sigmas must be finite, above 0 and rising, such as (0.002, 80).")
    return karras_sigmas(table[0], table[1], 1000, rho=7)[::-1] if len(table) == 2 else table


def timestep_at(table: np.ndarray, sigma: float) -> float:
    """Fractional, for a level between two of the table's."""
    return float(np.interp(np.log(sigma), np.log(table), np.arange(len(table))))


def karras_sigmas(least: float, most: float, steps: int, rho: float) -> np.ndarray:
    """Karras et al. (2022), Eq. 5."""
    return np.linspace(most ** (1 / rho), least ** (1 / rho), steps) ** rho


def sampling_sigmas(table: np.ndarray, steps: int, spacing: str, scale: float = 1) -> list[float]:
    """The level of each step, noisiest first, and then 0. An x `scale` times as wide needs as much more noise."""
    if spacing == "karras":
        least, most = np.clip(np.multiply(_KARRAS_RANGE, (1, scale)), table[0], table[-1])
        return [*karras_sigmas(least, most, steps, _KARRAS_RHO).tolist(), 0.0]
    return [*table[respace(len(table), steps, spacing)].tolist(), 0.0]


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
