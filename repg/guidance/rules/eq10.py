"""The paper as printed: x0 += gamma * g, on raw features."""

from typing import Any

import torch
from torch import Tensor

from ...banks.space import Space
from ...encoders import Encoder
from ...settings.guidance import Guidance
from .. import shaping
from ..decoders import Decoder
from ..objective import Objective
from ..schedule import EVERYWHERE, Range
from .base import Call, Rule
from .recipes import RECIPES


class Eq10(Rule):
    revision = 1

    def __init__(self, wanted: Guidance, encoder: Encoder, decoder: Decoder) -> None:
        super().__init__(wanted, encoder, decoder)
        self.objective = Objective(wanted, Space.plain(encoder.width), encoder.hardware.device)

    @classmethod
    def defaults(cls, aim: str) -> dict[str, Any]:
        return {"strength": 1.0, "temperature": 1.0}

    def window(self, scale: float) -> Range:
        """Every step, unless the user names an aim."""
        return RECIPES[self.wanted.aim].window_at(scale) if self.wanted.aim else EVERYWHERE

    def shift(self, call: Call) -> Tensor:
        return self.strength * self.gradient(call.x0, call)

    @torch.enable_grad()
    def gradient(self, x0: Tensor, call: Call, pixel_scale: Tensor | float = 1) -> Tensor:
        """Of -loss. `pixel_scale` multiplies it where it passes from the encoder to the image."""
        x0 = x0.detach().to(self.objective.dtype, copy=True).requires_grad_()
        images = self.decoder(x0).to(x0.dtype)
        images.register_hook(lambda gradient: gradient * pixel_scale)
        unit, chosen = self.objective.embed(self.encoder(images)), call.targets.prototypes
        if chosen is None:
            _, chosen = self.objective.nearest(unit, call.targets)
        (gradient,) = torch.autograd.grad(-self.objective.losses(unit, chosen).sum(), x0)
        return shaping.random_like(gradient, call.targets.seeds, call.sigma) if self.wanted.control else gradient
