"""Choosing the device and precision, and moving networks there."""

import math
import os
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from .errors import RepgError, explained

Network = TypeVar("Network", bound=nn.Module)

_AMD_WITH_BFLOAT16 = ("gfx908", "gfx90a", "gfx94", "gfx95", "gfx11", "gfx12")  # CDNA, and RDNA from 3


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, device: str | None = None, precision: str | None = None, large: bool = False) -> "Hardware":
        """The best device and its fastest safe precision, unless they are given.

        A `large` model, such as a text-to-image pipeline, gets float16 on a GPU with no bfloat16, to halve its weights.
        """
        with explained(f"Device {device!r} is not available", "Use cpu, cuda, cuda:N or mps, or leave --device out."):
            chosen = torch.device(device or _best_device())
            if chosen.type == "cuda" and chosen.index is None:
                chosen = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % max(torch.cuda.device_count(), 1))
            torch.zeros(1, device=chosen).cpu()
        if precision not in (None, "float32", "bfloat16", "float16"):
            raise RepgError(f"There is no precision {precision!r}. Use float32, bfloat16 or float16.")
        return cls(chosen, getattr(torch, precision or default_precision(chosen, large)))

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

    @property
    def layout(self) -> torch.memory_format:
        """On MPS, channels-last gives BatchNorm wrong gradients (pytorch/pytorch#175189)."""
        return torch.contiguous_format if self.device.type == "mps" else torch.channels_last

    def free_bytes(self) -> float:
        """What the device can still hold. A CPU has nowhere to offload to, so it has no limit here."""
        if self.device.type == "cuda":
            kept_by_torch = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
            return torch.cuda.mem_get_info(self.device)[0] + kept_by_torch
        if self.device.type == "mps":
            return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
        return math.inf

    def place(self, network: Network) -> Network:
        """Freeze a network and lay it out for fast inference here."""
        is_video = any(weight.ndim == 5 for weight in network.parameters())  # channels-last is for 4 dimensions
        layout = torch.contiguous_format if is_video else self.layout
        # nn.Module's own method, since diffusers' override warns about every cast.
        nn.Module.to(network, self.device, self.dtype, memory_format=layout)  # type: ignore[call-overload]
        for layer in network.modules():
            if type(layer) is nn.GroupNorm and self.is_16_bit_cpu:
                layer.__class__ = _SteadyGroupNorm
        return network.eval().requires_grad_(False)

    def feed(self, images: Tensor) -> Tensor:
        """A batch of images or latents, as a placed network wants it."""
        return images.to(self.device, self.dtype, memory_format=self.layout)

    def batch_size(self, pixels: int) -> int:
        """How many images of this area to work on at once."""
        if self.device.type != "cuda":
            return max(1, min(16, 2**16 // pixels))  # more only overflows a CPU's cache
        bytes_per_pixel = 4096 * self.dtype.itemsize  # room for a UNet's or VAE's activations
        fitting = int(self.free_bytes()) // (2 * pixels * bytes_per_pixel)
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


def default_precision(device: torch.device, large: bool) -> str:
    if _has_bfloat16(device):
        return "bfloat16"
    return "float16" if large and device.type != "cpu" else "float32"


def _best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def _has_bfloat16(device: torch.device) -> bool:
    """Only where the hardware has it: emulation is slower than float32."""
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        # AMD's major version is that of its architecture: 9 or 10 on cards that have no bfloat16.
        return card.gcnArchName.startswith(_AMD_WITH_BFLOAT16) if torch.version.hip else card.major >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
