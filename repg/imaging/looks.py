"""An image's look: its mean colour, and how its colours spread."""

import torch
from torch import Tensor

from .resizing import resize

_SIDE = 16  # so coarse that a blurred x0, a cheap decoder and a large photo all agree


def look_of(images: Tensor) -> Tensor:
    """(image, 4, 3): the mean, then the covariance."""
    pixels = resize(images, _SIDE, _SIDE).flatten(2)
    mean = pixels.mean(2, keepdim=True)
    return torch.cat([mean.mT, (pixels - mean) @ (pixels - mean).mT / _SIDE**2], 1)
