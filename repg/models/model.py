"""What every diffusion model looks like to the sampler."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..system.hardware import Hardware
from .vae import Vae


@dataclass(frozen=True)
class Prediction:
    x0: Tensor
    variance_mix: Tensor | None = None  # learned: 0 is the posterior's variance and 1 is beta
    conditional_x0: Tensor | None = None  # before two-network CFG, where the authors take their gradient


Denoiser = Callable[[Tensor, int, Tensor | None], Prediction]
"""Maps (x, timestep, labels) to a prediction."""


@dataclass
class Model:
    """A loaded network. Calling it denoises."""

    network: nn.Module  # a diffusers UNet or DiT
    hardware: Hardware
    alphas_cumprod: np.ndarray
    shape: tuple[int, int, int]
    predicts: str = "epsilon"
    clips: bool = False
    null_label: int | None = None
    timestep_scale: float = 1
    vae: Vae | None = None
    _forward: Callable[..., Any] = field(init=False, repr=False)
    _least_batch: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self._forward = self.hardware.place(self.network)
        # One head of one image takes another path through torch's CPU attention, and would round unlike in a batch.
        single_head = any(getattr(layer, "heads", None) == 1 for layer in self.network.modules())
        self._least_batch = 2 if single_head and self.hardware.is_16_bit_cpu else 1

    @property
    def pixels(self) -> int:
        """The area of a finished image."""
        return self.shape[1] * self.shape[2] * (self.vae.factor if self.vae else 1) ** 2

    def compile(self) -> None:
        """Fuse kernels and, on CUDA, replay each call as one graph."""
        self._forward = torch.compile(self.network, mode="reduce-overhead", dynamic=False)

    def __call__(self, x: Tensor, timestep: int, labels: Tensor | None) -> Prediction:
        count = max(len(x), self._least_batch)
        timesteps = torch.full((count,), timestep * self.timestep_scale, device=x.device)
        fed, labels = self.hardware.feed(x.expand(count, -1, -1, -1)), None if labels is None else labels.expand(count)
        output = self._forward(fed, timesteps, labels, return_dict=False)[0][: len(x)]
        output = output.to(x.dtype, copy=True)  # a CUDA graph overwrites its output on the next call
        predicted, variance = output[:, : x.shape[1]], output[:, x.shape[1] :]
        abar = float(self.alphas_cumprod[timestep])
        x0 = predicted_x0(self.predicts, x, predicted, signal=abar**0.5, noise=(1 - abar) ** 0.5)
        return Prediction(clip(x0) if self.clips else x0, (variance + 1) / 2 if variance.numel() else None)


def x0_weights(predicts: str, signal: float, noise: float) -> tuple[float, float]:
    """(a, b) such that x0 = a * x + b * output, where x = signal * x0 + noise * epsilon."""
    if predicts == "epsilon":
        return 1 / signal, -noise / signal
    return {"v_prediction": (signal, -noise), "flow_prediction": (1.0, -noise), "sample": (0.0, 1.0)}[predicts]


def predicted_x0(predicts: str, x: Tensor, output: Tensor, signal: float, noise: float) -> Tensor:
    from_x, from_output = x0_weights(predicts, signal, noise)
    return from_x * x + from_output * output


def clip(x0: Tensor) -> Tensor:
    """Clamp to the range of images, but turn infinities into NaN so that an overflow is not hidden."""
    return x0.clamp(-1, 1) + 0 * x0


@dataclass(frozen=True)
class ModelCard:
    """What is known of a model before its weights are loaded."""

    name: str  # for people, so never a path
    identity: str  # the name of a published model, or the hash of local files
    latent: bool
    classes: tuple[str, ...]  # empty if unconditional
    load: Callable[[Hardware], Any]  # gives a Model, or a diffusers pipeline if it takes prompts
    takes_prompts: bool = False
    bank: str | None = None
    steps: int | None = 50
    image_size: tuple[int, int] | None = None  # (width, height)
    cfg: float | None = 1
