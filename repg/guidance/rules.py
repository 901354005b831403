"""The three step rules. Each turns the gradient of -loss into a shift of x0."""

from torch import Tensor


def eq10(gradient: Tensor, gamma: float) -> Tensor:
    """The paper as printed."""
    return gamma * gradient


def authors(gradient: Tensor, gamma: float, variance: Tensor | float, x0_weight: float) -> Tensor:
    """The released code, which adds variance * gamma * gradient to a mean of x0_weight * x0 + ..."""
    return variance * gamma * gradient / x0_weight


def relative(gradient: Tensor, strength: float, sigma: float) -> Tensor:
    """Ours: it moves the predicted noise by the fraction `strength`, whatever the encoder, model or sampler."""
    return strength * sigma * gradient / rms(gradient).clamp_min(1e-30)


def rms(values: Tensor) -> Tensor:
    """For each image. Scaled first, since the square of a tiny gradient would underflow."""
    peak = values.abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-30)
    return peak * (values / peak).square().mean((1, 2, 3), keepdim=True).sqrt()
