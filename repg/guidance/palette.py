"""Steering's colour: each image's mean colour is drawn from those of its class's real images.

The encoder's gradient would give a whole class one tint, so it is kept away from the mean colour, and this sets it.
"""

import torch
from torch import Tensor

from .decoders import Decoder

_HALF_TRUST = 20  # images; a few photos say little about the colours of their class


class Palette:
    def __init__(self, colours: Tensor, counts: Tensor, decoder: Decoder, device: torch.device) -> None:
        variances, axes = torch.linalg.eigh(colours[:, 1:])
        self.means = colours[:, 0].to(device)
        self.roots = ((axes * variances.clamp_min(0).sqrt()[:, None]) @ axes.mT).to(device)
        self.trust = (counts / (counts + _HALF_TRUST)).to(device)
        self.decoder, self.device = decoder, device
        self._directions: Tensor | None = None

    def pull(self, colours: Tensor, classes: Tensor, draws: Tensor, channels: int) -> Tensor:
        """The even change of x0 that takes each image's mean colour to the one drawn for it."""
        if self._directions is None:
            self._directions = self._colour_directions(channels)
        drawn = self.means[classes] + (self.roots[classes] * draws[:, None]).sum(2)
        change = self.trust[classes, None] * (drawn.clamp(-1, 1) - colours)
        return (change[:, :, None] * self._directions).sum(1)[:, :, None, None]

    @torch.no_grad()
    def _colour_directions(self, channels: int) -> Tensor:
        """(3, channels): the smallest even change of x0 that adds 1 to the image's mean red, green or blue."""
        probes = torch.cat([torch.zeros(1, channels), torch.eye(channels) / 2]).to(self.device)
        colours = torch.cat(
            [self.decoder(probe[None, :, None, None].repeat(1, 1, 8, 8)).mean((2, 3)) for probe in probes]
        )
        return torch.linalg.pinv(2 * (colours[1:] - colours[0]).cpu(), rtol=1e-2).to(self.device)
