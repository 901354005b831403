"""What turns a gradient that only fools the encoder into one that changes the picture."""

import math
import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..imaging.resizing import resize_windows
from ..system.hardware import upload
from .spectrum import rms

_ZOOM, _SHIFT = 0.2, 1 / 16  # at most, as fractions of a side
_SOFTNESS = 1.3  # an encoder that sees single pixels enlarged asks for speckle


def generators(seeds: Sequence[int], sigma: float) -> list[np.random.Generator]:
    """Randomness for each image at this noise level. It needs no step counter and leaves the sampler's noise alone."""
    level = zlib.crc32(f"{sigma:.3e}".encode())  # rounded, so that devices agree
    return [np.random.default_rng([seed, level]) for seed in seeds]


def random_views(images: Tensor, size: int, randomness: Sequence[np.random.Generator], detail: int | None) -> Tensor:
    """Zoom, shift and mirror each image, so that a pattern tuned to one patch grid cannot build up.

    Each is as soft as if it were at most `detail` pixels a side.
    """
    softness = _SOFTNESS * max(1, max(images.shape[2:]) / (detail or math.inf))
    zoom, mirror, y, x = upload(
        torch.from_numpy(np.stack([g.random(4, np.float32) for g in randomness])), images.device
    ).T
    half = (1 - _ZOOM * zoom) / 2
    y, x, turned = 0.5 + _SHIFT * (2 * y - 1), 0.5 + _SHIFT * (2 * x - 1), torch.where(mirror < 0.5, -half, half)
    return resize_windows(
        images, torch.stack([y - half, y + half], 1), torch.stack([x - turned, x + turned], 1), size, size, softness
    )


def mute_colour(gradient: Tensor, kept: float) -> Tensor:
    """Encoders respond to colour as much as to shape, but real images vary far less in it."""
    return torch.lerp(gradient.mean(1, keepdim=True).expand_as(gradient), gradient, kept)


def random_like(gradient: Tensor, seeds: Sequence[int], sigma: float) -> Tensor:
    """The control: noise of the gradient's size."""
    noise = np.stack([g.standard_normal(gradient.shape[1:], np.float32) for g in generators(seeds, sigma)])
    return rms(gradient) * upload(torch.from_numpy(noise), gradient.device)
