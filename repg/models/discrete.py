"""Networks that were trained on a table of timesteps, as denoisers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..system.hardware import Hardware
from .denoiser import Prediction, clip, predicted_x0
from .schedules import timestep_at


@dataclass(eq=False)
class DiscreteDenoiser:
    network: nn.Module  # a diffusers UNet or DiT
    hardware: Hardware
    sigmas: np.ndarray  # at each timestep
    predicts: str = "epsilon"
    clips: bool = False
    timestep_scale: float = 1
    _forward: Callable[..., Any] = field(init=False, repr=False)
    _least_batch: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self._forward = self.hardware.place(self.network)
        # One head of one image takes another path through torch's CPU attention, and would round unlike in a batch.
        single_head = any(getattr(layer, "heads", None) == 1 for layer in self.network.modules())
        self._least_batch = 2 if single_head and self.hardware.is_16_bit_cpu else 1

    def compile(self) -> None:
        """Fuse kernels and, on CUDA, replay each call as one graph."""
        self._forward = torch.compile(self.network, mode="reduce-overhead", dynamic=False)

    def __call__(self, x: Tensor, sigma: float, labels: Tensor | None) -> Prediction:
        count, signal = max(len(x), self._least_batch), (1 + sigma**2) ** -0.5
        timesteps = torch.full((count,), timestep_at(self.sigmas, sigma) * self.timestep_scale, device=x.device)
        scaled, labels = signal * x, None if labels is None else labels.expand(count)
        fed = self.hardware.feed(scaled.expand(count, -1, -1, -1))
        output = self._forward(fed, timesteps, labels, return_dict=False)[0][: len(x)]
        output = output.to(x.dtype, copy=True)  # a CUDA graph overwrites its output on the next call
        predicted, variance = output[:, : x.shape[1]], output[:, x.shape[1] :]
        x0 = predicted_x0(self.predicts, scaled, predicted, signal, signal * sigma)
        return Prediction(clip(x0) if self.clips else x0, (variance + 1) / 2 if variance.numel() else None)
