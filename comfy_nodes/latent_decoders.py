"""The guide's decoder, from ComfyUI's latent formats and VAEs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import comfy.sd
import torch
from torch import Tensor

from ..repg.guidance import PIXELS, Decoder
from ..repg.guidance.decoders import checkpoint_blocks, linear_decoder
from ..repg.guidance.fitted_decoder import fitted_decoder
from ..repg.system.errors import RepgError
from ..repg.system.files import digest
from ..repg.system.weights import weights_hash
from . import folders, host

DECODERS = ("auto", "fitted", "preview", "full")

DecoderFactory = Callable[[], AbstractContextManager[Decoder]]
"""Readies a decoder for one sampling run."""


def choose_decoder(latent_format: Any, vae: Any, name: str) -> DecoderFactory:
    if latent_format.latent_channels == 3 and getattr(latent_format, "spacial_downscale_ratio", 8) == 1:
        return lambda: nullcontext(PIXELS)
    if name == "preview" or (name == "auto" and vae is None):
        decoder = _preview(latent_format)
    elif vae is None:
        raise RepgError(f"The {name} decoder needs the model's VAE. Connect it, or choose the preview decoder.")
    elif vae.latent_channels != latent_format.latent_channels:
        raise RepgError(f"The VAE has {vae.latent_channels} channels, unlike the model. Connect the model's own VAE.")
    elif name == "full":
        return lambda: _full(latent_format, vae)
    else:
        decoder = _fitted(latent_format, vae)
    return lambda: nullcontext(decoder)


@torch.inference_mode(False)
def _preview(latent_format: Any) -> Decoder:
    """ComfyUI's own map from a latent cell to one colour."""
    if latent_format.latent_rgb_factors is None:
        raise RepgError(f"{type(latent_format).__name__} latents have no preview colours. Connect the model's VAE.")
    weight = torch.tensor(latent_format.latent_rgb_factors).T[..., None, None]
    colours = linear_decoder(weight, torch.tensor(latent_format.latent_rgb_factors_bias or [0.0] * 3))
    unpack = getattr(latent_format, "latent_rgb_factors_reshape", None)
    return Decoder(lambda latents: colours(unpack(latents))) if unpack else colours


def _fitted(latent_format: Any, vae: Any) -> Decoder:
    def encode(images: Tensor) -> Tensor:
        latents = latent_format.process_in(vae.encode(images.movedim(1, -1) / 2 + 0.5)).float()
        return latents[:, :, 0] if latents.ndim == 5 else latents

    small = (tensor for tensor in vae.get_sd().values() if tensor.ndim <= 1)
    identity = digest(weights_hash(small), type(latent_format).__name__, latent_format.scale_factor)
    with folders.kept_inside():
        return fitted_decoder(lambda: encode, vae.spacial_compression_encode(), identity, torch.device("cpu"))


@contextmanager
def _full(latent_format: Any, vae: Any) -> Iterator[Decoder]:
    """A private copy. The user's VAE holds inference tensors, and its `decode` tiles and clamps in place."""
    device, frame = host.hardware().device, [1] * (latent_format.latent_dimensions - 2)
    with torch.inference_mode(False):
        weights = {key: value.to("cpu", copy=True) for key, value in vae.get_sd().items()}
        network = comfy.sd.VAE(sd=weights, dtype=torch.float32).first_stage_model
        checkpoint_blocks(network)
        # process_out is affine, and may hold inference tensors, so only its two coefficients enter the graph.
        zeros = torch.zeros(1, latent_format.latent_channels, *frame, 1, 1)
        offset = latent_format.process_out(zeros).to(device, copy=True)
        scale = latent_format.process_out(zeros + 1).to(device) - offset

    def decode(latents: Tensor) -> Tensor:
        images = network.decode((latents[:, :, None] if frame else latents).float() * scale + offset)
        return images[:, :3, 0] if images.ndim == 5 else images[:, :3]

    with host.on_device(network, torch.float32):
        yield Decoder(decode, heavy=True)
