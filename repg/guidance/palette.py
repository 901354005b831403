"""Colour and contrast, taken from real images.

The encoder's gradient would give a whole class one tint and too much contrast, so it is kept away from both, and this
sets them.
"""

import math

import torch
from einops import einsum
from torch import Tensor

from ..banks.bank import Bank
from ..imaging.looks import look_of
from .decoders import ColourAxes
from .targets import Targets

_HALF_TRUST = 20  # images; a few photos say little about the colours of their class
_HIDDEN_VARIANCE = 0.015  # of lightness, that x0 still lacks for each unit of sigma
_FLOOR = 1e-3  # a variance; it keeps a flat or grey image from being stretched without end
_CLEAR_FROM = 2.0  # the noise level below which x0 shows its contrast


class Palette:
    def __init__(self, bank: Bank, source: str, device: torch.device) -> None:
        """An image takes the colours of its prototype's own "photo" or of its "class", or only that "contrast"."""
        assert bank.colours is not None
        from_photo = source == "photo"
        own = from_photo and bank.looks is not None
        colours, trust = bank.colours[bank.labels], (bank.counts / (bank.counts + _HALF_TRUST))[bank.labels]
        self.means = (bank.looks if own and bank.looks is not None else colours)[:, 0].to(device)
        self.roots = (_root(colours[:, 1:]) * (not own)).to(device)
        self.trust = (torch.ones_like(trust) if from_photo else trust * (source == "class")).to(device)
        self.spreads = None if bank.looks is None else bank.looks[:, 1:].to(device)
        self.from_photo, self.rate = from_photo, 1.0 if from_photo else 0.5

    def move(
        self, x0: Tensor, images: Tensor, targets: Targets, axes: ColourAxes, level: float, kept: float, pace: float
    ) -> Tensor:
        """`level` is the noise level at 32 cells, and `pace` the step's length."""
        chosen, look, share = targets.prototypes, look_of(images).float(), 1 - math.exp(-self.rate * pace)
        drawn = self.means[chosen] + (self.roots[chosen] * targets.colour[:, None]).sum(2)
        tint = self.trust[chosen, None] * (drawn.clamp(-1, 1) - look[:, 0])
        move = (tint @ axes.directions)[:, :, None, None].expand_as(x0)
        if self.spreads is None or level * kept > _CLEAR_FROM:
            return share * move
        eye = torch.eye(3, device=x0.device)
        wanted = self.spreads[chosen] + _FLOOR * eye
        found = look[:, 1:] + _FLOOR * eye + _HIDDEN_VARIANCE * level * (0.85 + 0.15 * eye)
        contrast = (_deviation(wanted) / _deviation(found)).log().clamp(-0.5, 0.5)[:, None, None]
        centred = (x0 - x0.mean((2, 3), keepdim=True)).float()
        move = move + contrast[..., None] * centred
        if self.from_photo:  # also how each channel follows the others: red paint, not just a red tint
            turn = _colour_flow(wanted, found * (2 * contrast).exp())
            move = move + einsum(axes.directions, turn, axes.colours, centred, "i c, n i j, j d, n d h w -> n c h w")
        return share * move


def _deviation(covariance: Tensor) -> Tensor:
    return covariance.diagonal(dim1=1, dim2=2).sqrt().mean(1)


def _colour_flow(wanted: Tensor, found: Tensor) -> Tensor:
    """A, such that colours + A @ colours have about the wanted covariance. It is bounded however far apart they are."""
    return (wanted - found) @ torch.linalg.inv_ex(wanted + found).inverse


def _root(covariances: Tensor) -> Tensor:
    variances, axes = torch.linalg.eigh(covariances)
    return (axes * variances.clamp_min(0).sqrt()[:, None]) @ axes.mT
