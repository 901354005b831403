"""VAEs that take and give latents at the denoiser's scale."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..system.errors import RepgError
from ..system.files import digest
from ..system.hardware import Hardware
from ..system.weights import weights_hash
from .diffusers_files import load_network

VAE_KINDS = ("AutoencoderKL", "AutoencoderTiny", "AutoencoderKLFlux2", "AutoencoderKLQwenImage")


class Vae:
    """A diffusers autoencoder of one of the `VAE_KINDS`."""

    def __init__(self, network: Any) -> None:
        self.network, config = network, network.config
        self._takes_video = "z_dim" in config  # Qwen-Image's, to which an image is one frame
        self.channels: int = config.z_dim if self._takes_video else config.latent_channels
        self.factor: int = 2 ** (len(config.dim_mult if self._takes_video else config.block_out_channels) - 1)
        if "batch_norm_eps" in config:  # Flux.2's has statistics for each place in a patch
            self._patch = config.patch_size[0]
            mean, std = network.bn.running_mean, (network.bn.running_var + config.batch_norm_eps).sqrt()
        else:
            self._patch = 1
            mean = torch.tensor(config.get("latents_mean") or config.get("shift_factor") or 0.0)
            std = torch.tensor(config.get("latents_std") or 1.0) / config.get("scaling_factor", 1)
        device = "cpu" if self._is_offloaded else network.device
        self._offset, self._scale = (values.reshape(-1, 1, 1).to(device, torch.float32) for values in (mean, std))

    @classmethod
    def load(cls, source: str, subfolder: str | None, hardware: Hardware) -> "Vae":
        return cls(hardware.wide_range.place(load_network("AutoencoderKL", source, subfolder)))

    @cached_property
    def identity(self) -> str:
        # The small tensors tell VAEs apart as well as all of them do, in a hundredth of the time.
        small = (tensor for tensor in self._weights().values() if tensor.ndim == 1)
        return digest(weights_hash(small), self._offset.tolist(), self._scale.tolist())

    def copy_to(self, hardware: Hardware) -> "Vae":
        """A plain copy, however this one is offloaded, fused or compiled. It may be a user's, and must not change."""
        with torch.device("meta"):
            network = type(self.network).from_config(self.network.config)
        weights = self._weights()
        network.load_state_dict({key: weights[key].clone() for key in network.state_dict()}, assign=True)
        return Vae(hardware.place(network))

    def factor_at(self, shape: Sequence[int], device: torch.device) -> int:
        return self.factor

    def decode(self, latents: Tensor) -> Tensor:
        """Differentiable, and not clamped."""
        patches = F.pixel_unshuffle(latents, self._patch)
        patches = patches * self._scale.to(latents.device) + self._offset.to(latents.device)
        raw = self._fed(F.pixel_shuffle(patches, self._patch))
        if self._takes_video:  # its own decode clamps, and keeps a cache of frames that checkpointing cannot replay
            return self.network.decoder(self.network.post_quant_conv(raw))[:, :, 0].to(latents)
        return self.network.decode(raw).sample.to(latents)

    def encode(self, images: Tensor) -> Tensor:
        encoded = self.network.encode(self._fed(images))[0]
        raw = (encoded if isinstance(encoded, Tensor) else encoded.mode()).float()
        patches = F.pixel_unshuffle(raw[:, :, 0] if self._takes_video else raw, self._patch)
        return F.pixel_shuffle((patches - self._offset.to(raw.device)) / self._scale.to(raw.device), self._patch)

    @property
    def _is_offloaded(self) -> bool:
        """Layer by layer: accelerate's hooks then hold the weights, and the network only their shapes."""
        return hasattr(self.network, "_hf_hook") and any(weight.is_meta for weight in self.network.parameters())

    def _weights(self) -> dict[str, Tensor]:
        weights = self.network.state_dict()
        if self._is_offloaded:
            from accelerate.utils.modeling import get_state_dict_offloaded_model

            weights |= get_state_dict_offloaded_model(self.network)
        return {key.replace("_orig_mod.", ""): value for key, value in weights.items()}  # torch.compile's wrapper

    def _fed(self, values: Tensor) -> Tensor:
        fed = Hardware(self.network.device, self.network.dtype).feed(values)
        return fed[:, :, None] if self._takes_video else fed


@dataclass(frozen=True)
class DecodeFunction:
    """A user's own differentiable function from latents to images in [-1, 1]."""

    decode: Callable[[Tensor], Tensor]

    @torch.no_grad()
    def factor_at(self, shape: Sequence[int], device: torch.device) -> int:
        return self.decode(torch.zeros(1, *shape, device=device)).shape[2] // shape[1]


def as_vae(given: Any) -> Vae | DecodeFunction | None:
    """From a hub id, a folder, a diffusers VAE or a function."""
    if given is None or isinstance(given, Vae | DecodeFunction):
        return given
    if isinstance(given, str | os.PathLike):
        return Vae.load(os.fspath(given), None, Hardware.choose())
    given = getattr(given, "_orig_mod", given)  # inside torch.compile's wrapper
    if type(given).__name__ in VAE_KINDS:
        return Vae(given)
    if hasattr(given, "decode") or not callable(given):
        remedy = f"Give as `vae` a function from latents to images, or one of: {', '.join(VAE_KINDS)}."
        raise RepgError(f"repg cannot guide through {type(given).__name__}. {remedy}")
    return DecodeFunction(given)
