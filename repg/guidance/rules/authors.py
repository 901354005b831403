"""The paper's released code: posterior mean += variance * gamma * g, with g taken at the normalised image."""

from typing import Any

import torch
from torch import Tensor

from ...system.hardware import upload
from .base import Call
from .eq10 import Eq10


class Authors(Eq10):
    sampler = "ddpm"

    @classmethod
    def defaults(cls, aim: str) -> dict[str, Any]:
        return super().defaults(aim) | {"strength": 10.0}

    def shift(self, call: Call) -> Tensor:
        assert call.posterior
        x0 = call.x0 if call.posterior.conditional_x0 is None else call.posterior.conditional_x0
        normalised = upload(2 * torch.tensor(self.encoder.spec.std), x0.device)[:, None, None]
        return call.posterior.mean_shift * self.strength * self.gradient(x0, call, normalised)
