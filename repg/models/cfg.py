"""Classifier-free guidance (Ho and Salimans, 2022) and its variants, as wrappers of a denoiser.

x0 is linear in the predicted noise and in the velocity, so mixing one is mixing the others.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from .denoiser import Denoiser, Prediction, clip

Mix = Callable[[Tensor, Tensor], Tensor]
"""Maps (the x0 to move away from, the model's own x0) to the guided x0."""

_IMAGE = (1, 2, 3)


def linear_mix(scale: float) -> Mix:
    return lambda weak, strong: torch.lerp(weak, strong, scale)


def projected_mix(scale: float, eta: float, norm: float | None, momentum: float) -> Mix:
    """APG (Sadat et al., 2025). It remembers its earlier calls, so each batch needs a new one."""
    running: Tensor | float = 0.0

    def mix(weak: Tensor, strong: Tensor) -> Tensor:
        nonlocal running
        running = update = strong - weak + momentum * running
        if norm:
            update = update * (norm / torch.linalg.vector_norm(update, dim=_IMAGE, keepdim=True)).clamp(max=1)
        direction = F.normalize(strong.flatten(1)).view(strong.shape)
        parallel = (update * direction).sum(_IMAGE, keepdim=True) * direction
        return strong + (scale - 1) * (update - (1 - eta) * parallel)

    return mix


def first_channels(mix: Mix, channels: int) -> Mix:
    """DiT's and SiT's own code mixes only three."""
    return lambda weak, strong: torch.cat([mix(weak, strong)[:, :channels], strong[:, channels:]], 1)


def null_label_cfg(denoise: Denoiser, null_label: int, mix: Mix) -> Denoiser:
    """One network, both passes in one batch."""

    def guided(x: Tensor, sigma: float, labels: Tensor | None) -> Prediction:
        assert labels is not None
        both = denoise(torch.cat([x, x]), sigma, torch.cat([labels, torch.full_like(labels, null_label)]))
        conditional, unconditional = both.x0.chunk(2)
        variance_mix = None if both.variance_mix is None else both.variance_mix[: len(x)]
        return Prediction(mix(unconditional, conditional), variance_mix)

    return guided


def two_network_cfg(conditional: Denoiser, unconditional: Denoiser, mix: Mix) -> Denoiser:
    """ADM-CLSFree as the RepG authors run it, with scale = 1 + w."""

    def guided(x: Tensor, sigma: float, labels: Tensor | None) -> Prediction:
        told, untold = conditional(x, sigma, labels), unconditional(x, sigma, None)
        return Prediction(clip(mix(untold.x0, told.x0)), told.variance_mix, told.x0)

    return guided


def autoguidance(denoise: Denoiser, weaker: Denoiser, mix: Mix) -> Denoiser:
    """Karras et al. (2024): away from a smaller or less trained model that is told the same class."""

    def guided(x: Tensor, sigma: float, labels: Tensor | None) -> Prediction:
        strong, weak = denoise(x, sigma, labels), weaker(x, sigma, labels)
        return Prediction(mix(weak.x0, strong.x0), strong.variance_mix)

    return guided


def in_interval(guided: Denoiser, plain: Denoiser, low: float, high: float) -> Denoiser:
    """Kynkäänniemi et al. (2024): at other noise levels there is no guidance, and no second pass."""
    return lambda x, sigma, labels: (guided if low <= sigma <= high else plain)(x, sigma, labels)
