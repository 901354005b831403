"""Classifier-free guidance (Ho and Salimans, 2022), as wrappers of a denoiser.

x0 is linear in the predicted noise, so mixing one is mixing the other.
"""

import torch
from torch import Tensor

from .denoiser import Denoiser, Prediction, clip


def null_label_cfg(denoise: Denoiser, null_label: int, scale: float, channels: int | None = None) -> Denoiser:
    """One network, both passes in one batch. DiT's published scores mix only the first three `channels`."""

    def guided(x: Tensor, sigma: float, labels: Tensor | None) -> Prediction:
        assert labels is not None
        both = denoise(torch.cat([x, x]), sigma, torch.cat([labels, torch.full_like(labels, null_label)]))
        conditional, unconditional = both.x0.chunk(2)
        x0 = conditional.clone()
        x0[:, :channels] = torch.lerp(unconditional, conditional, scale)[:, :channels]
        return Prediction(x0, None if both.variance_mix is None else both.variance_mix[: len(x)])

    return guided


def two_network_cfg(conditional: Denoiser, unconditional: Denoiser, scale: float) -> Denoiser:
    """ADM-CLSFree as the RepG authors run it, with scale = 1 + w."""

    def guided(x: Tensor, sigma: float, labels: Tensor | None) -> Prediction:
        told, untold = conditional(x, sigma, labels), unconditional(x, sigma, None)
        return Prediction(clip(torch.lerp(untold.x0, told.x0, scale)), told.variance_mix, told.x0)

    return guided
