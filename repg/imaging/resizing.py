"""Differentiable resizing and cropping.

As two matrix products, it has a fast and deterministic backward pass on every device, which F.interpolate lacks.
"""

import torch
from torch import Tensor


def resize(images: Tensor, height: int, width: int) -> Tensor:
    """Bicubic and antialiased, with Pillow's kernel."""
    if images.shape[2:] == (height, width):
        return images
    whole = torch.arange(2.0, device=images.device)[None]
    return resize_windows(images, whole, whole, height, width)


def resize_windows(
    images: Tensor, down: Tensor, across: Tensor, height: int, width: int, softness: float = 1
) -> Tensor:
    """Resize a window of each image. `down` and `across` hold its (start, end) as fractions; falling ones mirror.

    `softness` is the kernel's least scale, in pixels of the image.
    """
    rows, columns = (
        _resampling(images.shape[2], height, down, softness),
        _resampling(images.shape[3], width, across, softness),
    )
    return rows.to(images.dtype) @ images @ columns.to(images.dtype).mT


def _resampling(old: int, new: int, windows: Tensor, softness: float) -> Tensor:
    """The (window, 1, new, old) matrices that resample one axis."""
    start, end = (windows * old).T[:, :, None, None, None]
    stride = (end - start) / new
    centres = (start + (torch.arange(new, device=windows.device)[:, None] + 0.5) * stride).clamp(0, old)
    distance = ((torch.arange(old, device=windows.device) + 0.5 - centres) / stride.abs().clamp_min(softness)).abs()
    near, far = (1.5 * distance - 2.5) * distance**2 + 1, -0.5 * (distance - 1) * (distance - 2) ** 2
    weights = torch.where(distance < 1, near, far) * (distance < 2)
    return weights / weights.sum(-1, keepdim=True)
