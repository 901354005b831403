"""An image's layout: its coarse arrangement of light and colour, as the lowest terms of its cosine transform."""

import math

import torch
from einops import rearrange
from torch import Tensor

SIDE = 32  # the transform is orthonormal at this size, and scaled so that an image has one layout at any other
_TERMS = 8  # down and across
WIDTH = 3 * _TERMS**2


def layout_of(images: Tensor) -> Tensor:
    """(image, WIDTH). A grey image counts as three equal channels."""
    down, across = (_cosines(side, images) * SIDE / side for side in images.shape[2:])
    return (down @ images @ across.T).expand(-1, 3, -1, -1).flatten(1)


def picture_of(layouts: Tensor, height: int, width: int) -> Tensor:
    """The smoothest images that have these layouts."""
    terms = rearrange(layouts, "n (c h w) -> n c h w", h=_TERMS, w=_TERMS)
    return _cosines(height, terms).T @ terms @ _cosines(width, terms)


def _cosines(side: int, like: Tensor) -> Tensor:
    term, place = (torch.arange(count, device=like.device, dtype=like.dtype) for count in (_TERMS, side))
    size = ((2 - (term == 0).to(term)) / SIDE).sqrt() * (term < side)
    return size[:, None] * torch.cos(math.pi * term[:, None] * (place + 0.5) / side)
