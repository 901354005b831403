"""Shaping a step by frequency, so that it changes what the picture shows and not how harsh it is."""

import math

import torch
from einops import einsum
from torch import Tensor

_NATURAL_POWER = 0.013  # images have about this power / frequency^2, in cycles a pixel, at any size
_FIRST_BAND = 1.5  # cycles an image; each later band is an octave


def rms(values: Tensor) -> Tensor:
    """For each image. Scaled first, since the square of a tiny gradient would underflow."""
    peak = values.abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-30)
    return peak * (values / peak).square().mean((1, 2, 3), keepdim=True).sqrt()


def low_pass(gradient: Tensor, sigma: float, exponent: float) -> Tensor:
    """Favour the frequencies that rise above the noise at this level. The mean goes: it would tint the image."""
    frequency = _frequencies(gradient)
    return _filtered(gradient, (1 + (sigma * frequency) ** 2 / _NATURAL_POWER) ** -exponent * (frequency > 0))


def unit_direction(gradient: Tensor, scale: float) -> Tensor:
    """No stronger than unit noise: neither as a whole, nor in the coarse part that a 32-cell image would hold."""
    size = rms(gradient)
    if scale > 1:
        size = torch.maximum(size, scale * rms(_filtered(gradient, _frequencies(gradient) <= 0.5 / scale)))
    return gradient / size.clamp_min(1e-30)


def keep_power(x: Tensor, move: Tensor, lightness: Tensor) -> Tensor:
    """The move, changed so that x keeps its power in each octave, in lightness and in colour.

    Power that a step adds is never taken out again by a deterministic sampler, and ends as a burnt picture.
    """
    side = math.sqrt(x.shape[2] * x.shape[3])
    cycles = _frequencies(x) * side
    octaves = torch.arange(max(1, math.ceil(math.log2(side / _FIRST_BAND))), device=x.device)
    octave = (cycles / _FIRST_BAND).log2().ceil().clamp(0, len(octaves) - 1)
    bands = ((octave == octaves[:, None, None]) & (cycles > 0)).to(x.dtype)
    before, after = (torch.fft.fft2(_split(values, lightness.to(x.dtype))) for values in (x, x + move))

    def power(spectrum: Tensor) -> Tensor:
        return einsum(spectrum.abs().square(), bands, "part n c h w, band h w -> part n band").clamp_min(1e-20)

    change = einsum((power(before) / power(after)).sqrt() - 1, bands, "part n band, band h w -> part n h w")
    return move + torch.fft.ifft2((after * change[:, :, None]).sum(0)).real


def _split(values: Tensor, axis: Tensor) -> Tensor:
    """Stacked: the part along a unit direction among the channels, and the rest."""
    along = axis[:, None, None] * (values * axis[:, None, None]).sum(1, keepdim=True)
    return torch.stack([along, values - along])


def _frequencies(like: Tensor) -> Tensor:
    """In cycles a cell."""
    down, across = (torch.fft.fftfreq(side, device=like.device, dtype=like.dtype) for side in like.shape[2:])
    return torch.hypot(down[:, None], across)


def _filtered(values: Tensor, gain: Tensor) -> Tensor:
    return torch.fft.ifft2(torch.fft.fft2(values.contiguous()) * gain).real
