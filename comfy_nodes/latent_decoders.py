"""The guide's decoder, from ComfyUI's latent formats and VAEs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import comfy.sd
import folder_paths
import torch
from comfy.taesd.taesd import TAESD
from torch import Tensor, nn

from ..repg.guidance import PIXELS, Decoder
from ..repg.guidance.decoders import checkpoint_blocks, linear_decoder
from ..repg.guidance.distilled_decoder import distilled_if_it_fits
from ..repg.guidance.fitted_decoder import fitted_decoder
from ..repg.system.errors import RepgError, explained
from ..repg.system.files import digest
from ..repg.system.weights import weights_hash
from . import host

DECODERS = ("auto", "fitted", "preview", "full", "taesd")

DecoderFactory = Callable[[], AbstractContextManager[Decoder]]
"""Readies a decoder for one sampling run."""


def choose_decoder(latent_format: Any, vae: Any, name: str) -> DecoderFactory:
    if latent_format.latent_channels == 3 and getattr(latent_format, "spacial_downscale_ratio", 8) == 1:
        return lambda: nullcontext(PIXELS)
    if name == "taesd":
        return partial(_taesd, _load_taesd(latent_format))
    if name == "preview" or (name == "auto" and vae is None):
        decoder = _preview(latent_format)
    elif vae is None:
        raise RepgError(f"The {name} decoder needs the model's VAE. Connect it, or choose the preview decoder.")
    elif vae.latent_channels != latent_format.latent_channels:
        raise RepgError(f"The VAE has {vae.latent_channels} channels, unlike the model. Connect the model's own VAE.")
    elif name == "full":
        return lambda: _full(latent_format, vae)
    else:
        fitted = _fitted(latent_format, vae)
        decoder = fitted if name == "fitted" else distilled_if_it_fits(fitted, latent_format.latent_channels)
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
    return fitted_decoder(lambda: encode, vae.spacial_compression_encode(), identity, torch.device("cpu"))


@torch.inference_mode(False)
def _load_taesd(latent_format: Any) -> nn.Module:
    """The file that ComfyUI's own TAESD previews read."""
    name = latent_format.taesd_decoder_name or ""
    if not name.endswith("_decoder"):  # the others are for video, and work in another way
        raise RepgError(f"{type(latent_format).__name__} latents have no TAESD for images. Choose the auto decoder.")
    files = [file for file in folder_paths.get_filename_list("vae_approx") if file.startswith(name)]
    if not files:
        raise RepgError(
            f"There is no {name} file in ComfyUI's models/vae_approx folder. Put it there, or choose the auto decoder."
        )
    with explained(f"Could not load {files[0]} from models/vae_approx", "Get it again, or choose the auto decoder."):
        path = folder_paths.get_full_path_or_raise("vae_approx", files[0])
        return TAESD(None, path, latent_format.latent_channels).taesd_decoder


@contextmanager
def _taesd(network: nn.Module) -> Iterator[Decoder]:
    """It takes x0 as the sampler holds it, and gives colours from 0 to 1."""
    with host.on_device(network, torch.float32):
        yield Decoder(lambda latents: network(latents.float()) * 2 - 1, heavy=True)


@contextmanager
def _full(latent_format: Any, vae: Any) -> Iterator[Decoder]:
    """A private copy. The user's VAE holds inference tensors, and its `decode` tiles and clamps in place."""
    device, frame = host.hardware().device, [1] * (latent_format.latent_dimensions - 2)
    with torch.inference_mode(False):
        weights = {key: value.to("cpu", copy=True) for key, value in vae.get_sd().items()}
        metadata = {"tae_latent_channels": vae.latent_channels}  # Flux.2's TAESD cannot be told by its weights
        network = comfy.sd.VAE(sd=weights, dtype=torch.float32, metadata=metadata).first_stage_model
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
