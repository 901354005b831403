"""Choosing the device and precision, and moving networks there."""

import os
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from .errors import RepgError, explained

Network = TypeVar("Network", bound=nn.Module)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, device: str | None = None, precision: str | None = None) -> "Hardware":
        """The best device and its fastest safe precision, unless they are given."""
        with explained(f"Device {device!r} is not available", "Use cpu, cuda, cuda:N or mps, or leave --device out."):
            chosen = torch.device(device or _best_device())
            if chosen.type == "cuda" and chosen.index is None:
                chosen = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % max(torch.cuda.device_count(), 1))
            torch.zeros(1, device=chosen).cpu()
        if precision not in (None, "float32", "bfloat16", "float16"):
            raise RepgError(f"There is no precision {precision!r}. Use float32, bfloat16 or float16.")
        return cls(chosen, getattr(torch, precision or ("bfloat16" if _has_bfloat16(chosen) else "float32")))

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def is_16_bit_cpu(self) -> bool:
        return self.device.type == "cpu" and self.dtype != torch.float32

    @property
    def wide_range(self) -> "Hardware":
        """For gradients and VAEs, whose values fall outside float16's range."""
        return Hardware(self.device, torch.float32) if self.dtype == torch.float16 else self

    def place(self, network: Network) -> Network:
        """Freeze a network and lay it out for fast inference here."""
        # nn.Module's own method, since diffusers' override warns about every cast.
        nn.Module.to(network, self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for layer in network.modules():
            if type(layer) is nn.GroupNorm and self.is_16_bit_cpu:
                layer.__class__ = _SteadyGroupNorm
        return network.eval().requires_grad_(False)

    def feed(self, images: Tensor) -> Tensor:
        """A batch of images or latents, as a placed network wants it."""
        return images.to(self.device, self.dtype, memory_format=torch.channels_last)

    def batch_size(self, pixels: int) -> int:
        """How many images of this area to work on at once."""
        if self.device.type != "cuda":
            return max(1, min(16, 2**16 // pixels))  # more only overflows a CPU's cache
        bytes_per_pixel = 4096 * self.dtype.itemsize  # room for a UNet's or VAE's activations
        fitting = torch.cuda.mem_get_info(self.device)[0] // (2 * pixels * bytes_per_pixel)
        return min(256, 1 << max(fitting.bit_length() - 1, 0))


class _SteadyGroupNorm(nn.GroupNorm):
    """Gives an image the same bits in any batch.

    On a CPU, torch sums a large channels-last map in an order that depends on the batch size and thread count. In 16
    bits, guidance grows that rounding into a visibly different picture.
    """

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim != 4 or input.shape[2] * input.shape[3] < 1024:
            return super().forward(input)
        return super().forward(input.contiguous()).contiguous(memory_format=torch.channels_last)


def upload(values: Tensor, device: torch.device) -> Tensor:
    """Copy from the CPU without making it wait for the GPU."""
    return values.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else values.to(device)


def _best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def _has_bfloat16(device: torch.device) -> bool:
    """Only where the hardware has it: emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
