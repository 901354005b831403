"""VAEs that take and give latents at the denoiser's scale."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..system.errors import RepgError
from ..system.files import digest
from ..system.hardware import Hardware
from ..system.weights import weights_hash
from .diffusers_files import load_network


class Vae:
    """A diffusers AutoencoderKL."""

    def __init__(self, network: Any) -> None:
        self.network, config = network, network.config
        self.channels: int = config.latent_channels
        self.factor: int = 2 ** (len(config.block_out_channels) - 1)
        mean, std = config.get("latents_mean") or config.get("shift_factor") or 0.0, config.get("latents_std") or 1.0
        self._offset = torch.tensor(mean).reshape(-1, 1, 1).to(network.device)
        self._scale = torch.tensor(std).reshape(-1, 1, 1).to(network.device) / config.scaling_factor

    @classmethod
    def load(cls, source: str, subfolder: str | None, hardware: Hardware) -> "Vae":
        return cls(hardware.wide_range.place(load_network("AutoencoderKL", source, subfolder)))

    @cached_property
    def identity(self) -> str:
        # The small tensors tell VAEs apart as well as all of them do, in a hundredth of the time.
        small = (tensor for tensor in self.network.parameters() if tensor.ndim == 1)
        return digest(weights_hash(small), self._offset.tolist(), self._scale.tolist())

    def factor_at(self, shape: Sequence[int]) -> int:
        return self.factor

    def decode(self, latents: Tensor) -> Tensor:
        """Differentiable, and not clamped."""
        raw = latents * self._scale.to(latents.device) + self._offset.to(latents.device)
        return self.network.decode(self._fed(raw)).sample.to(latents)

    def encode(self, images: Tensor) -> Tensor:
        raw = self.network.encode(self._fed(images)).latent_dist.mode().float()
        return (raw - self._offset.to(raw.device)) / self._scale.to(raw.device)

    def _fed(self, values: Tensor) -> Tensor:
        return Hardware(self.network.device, self.network.dtype).feed(values)


@dataclass(frozen=True)
class DecodeFunction:
    """A user's own differentiable function from latents to images in [-1, 1]."""

    decode: Callable[[Tensor], Tensor]

    @torch.no_grad()
    def factor_at(self, shape: Sequence[int]) -> int:
        return self.decode(torch.zeros(1, *shape, device=Hardware.choose().device)).shape[2] // shape[1]


def as_vae(given: Any) -> Vae | DecodeFunction | None:
    """From a hub id, a folder, a diffusers VAE or a function."""
    if given is None or isinstance(given, Vae | DecodeFunction):
        return given
    if isinstance(given, str | os.PathLike):
        return Vae.load(os.fspath(given), None, Hardware.choose())
    if type(given).__name__ == "AutoencoderKL":
        return Vae(given)
    if hasattr(given, "decode") or not callable(given):
        remedy = "Give an AutoencoderKL, or a function from latents to images."
        raise RepgError(f"repg cannot guide through {type(given).__name__}. {remedy}")
    return DecodeFunction(given)
