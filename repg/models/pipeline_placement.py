"""Putting a text-to-image pipeline on a device that may be too small for it."""

import logging
from collections.abc import Sequence
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn

from ..system.hardware import Hardware

# Bytes beside the weights, for one image of 1024 pixels: guidance and decoding, or guidance and denoising alone.
_ROOM_TO_DECODE, _ROOM_TO_DENOISE = 5e9, 2e9

log = logging.getLogger(__name__)


def choose_offload(part_sizes: Sequence[int], free_bytes: float) -> str:
    """The fastest way that fits: all the weights on the device, one network at a time, or one layer at a time."""
    if sum(part_sizes) + _ROOM_TO_DECODE <= free_bytes:
        return "none"
    return "model" if max(part_sizes) + _ROOM_TO_DENOISE <= free_bytes else "sequential"


def weight_bytes(network: nn.Module) -> int:
    return sum(weight.nbytes for weight in network.parameters())


def place_pipeline(pipeline: Any, hardware: Hardware, offload: str | None = None) -> Any:
    """`pipeline` is on the CPU, and already has the hardware's precision."""
    if offload is None:
        sizes = [weight_bytes(part) for part in pipeline.components.values() if isinstance(part, nn.Module)]
        free_bytes = hardware.free_bytes()
        if (offload := choose_offload(sizes, free_bytes)) != "none":
            text = "The weights take %.1f GB and the device has %.1f GB free: going on with --offload %s."
            log.info(text, sum(sizes) / 1e9, free_bytes / 1e9, offload)
    if hardware.dtype == torch.float16 and hasattr(pipeline, "vae") and pipeline.vae.config.get("force_upcast", True):
        _decode_in_float32(pipeline.vae)
    if offload == "model":
        pipeline.enable_model_cpu_offload(device=hardware.device)
    elif offload == "sequential":
        pipeline.enable_sequential_cpu_offload(device=hardware.device)
    else:
        pipeline.to(hardware.device)
    return pipeline


def _decode_in_float32(vae: Any) -> None:
    """SDXL's pipelines do this themselves. The others let a VAE overflow float16, and give black images."""
    decode = vae.decode

    @wraps(decode)
    def widened(latents: Tensor, *args: Any, **kwargs: Any) -> Any:
        dtype = vae.dtype
        try:
            nn.Module.to(vae, torch.float32)
            return decode(latents.float(), *args, **kwargs)
        finally:
            nn.Module.to(vae, dtype)

    vae.decode = widened
