"""Networks as denoisers. The kinds differ in how they are told the noise level, and in what they predict."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..system.hardware import Hardware
from .denoiser import Prediction, clip, edm_x0_weights, x0_weights
from .schedules import flow_time, timestep_at


class Scaling(NamedTuple):
    """At one noise level, x0 = from_input * fed + from_output * network(fed, timestep), where fed = signal * x."""

    timestep: float
    signal: float
    from_input: float
    from_output: float


@dataclass(eq=False)
class NetworkDenoiser(ABC):
    network: nn.Module  # a diffusers UNet or DiT
    hardware: Hardware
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
        count, scaling = max(len(x), self._least_batch), self.scaling(sigma)
        timesteps = torch.full((count,), scaling.timestep, device=x.device)
        scaled, labels = scaling.signal * x, None if labels is None else labels.expand(count)
        fed = self.hardware.feed(scaled.expand(count, -1, -1, -1))
        output = self._forward(fed, timesteps, labels, return_dict=False)[0][: len(x)]
        output = output.to(x.dtype, copy=True)  # a CUDA graph overwrites its output on the next call
        x0 = scaling.from_input * scaled + scaling.from_output * output[:, : x.shape[1]]
        return self.prediction(x0, output[:, x.shape[1] :])

    @abstractmethod
    def scaling(self, sigma: float) -> Scaling: ...

    def prediction(self, x0: Tensor, other_channels: Tensor) -> Prediction:
        """SiT's network has as many other channels as DiT's, but never trains them."""
        return Prediction(x0)


@dataclass(eq=False)
class DiscreteDenoiser(NetworkDenoiser):
    """Trained on a table of timesteps."""

    sigmas: np.ndarray  # at each timestep
    predicts: str = "epsilon"
    clips: bool = False
    timestep_scale: float = 1

    def scaling(self, sigma: float) -> Scaling:
        timestep, signal = timestep_at(self.sigmas, sigma) * self.timestep_scale, (1 + sigma**2) ** -0.5
        return Scaling(timestep, signal, *x0_weights(self.predicts, signal, signal * sigma))

    def prediction(self, x0: Tensor, other_channels: Tensor) -> Prediction:
        variance_mix = (other_channels + 1) / 2 if other_channels.numel() else None
        return Prediction(clip(x0) if self.clips else x0, variance_mix)


@dataclass(eq=False)
class FlowDenoiser(NetworkDenoiser):
    """Predicts the velocity along (1 - t) * x0 + t * noise."""

    timestep_scale: float = 1
    reversed_time: bool = False  # 0 is noise and 1 the image, as in SiT

    def scaling(self, sigma: float) -> Scaling:
        time, signal = flow_time(sigma), 1 / (1 + sigma)
        if self.reversed_time:
            return Scaling(signal * self.timestep_scale, signal, 1.0, time)
        return Scaling(time * self.timestep_scale, signal, 1.0, -time)


@dataclass(eq=False)
class EdmDenoiser(NetworkDenoiser):
    """Karras et al. (2022), Table 1."""

    sigma_data: float
    predicts: str

    def scaling(self, sigma: float) -> Scaling:
        signal = 1 / math.hypot(sigma, self.sigma_data)
        from_x, from_output = edm_x0_weights(self.predicts, sigma, self.sigma_data)
        return Scaling(math.log(sigma) / 4, signal, from_x / signal, from_output)
