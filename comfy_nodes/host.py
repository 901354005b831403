"""Living inside ComfyUI: its images, its progress bar, its device and its inference mode."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from comfy import model_management
from comfy.utils import ProgressBar
from torch import Tensor, nn

from ..repg.imaging.pictures import to_uint8
from ..repg.system.hardware import Hardware
from ..repg.system.progress import Progress


def hardware() -> Hardware:
    return Hardware.choose(str(model_management.get_torch_device()))


def pixels_of(images: Tensor) -> np.ndarray:
    """An IMAGE batch as uint8 NHWC. Transparency is shown on white, as it is for files."""
    if images.shape[-1] == 4:
        images = torch.lerp(torch.ones_like(images[..., :3]), images[..., :3], images[..., 3:])
    return to_uint8(images.movedim(-1, 1) * 2 - 1)


def mask_pixels(masks: Tensor) -> np.ndarray:
    """A MASK, or a batch of them, as pictures."""
    return pixels_of(masks.reshape(-1, *masks.shape[-2:], 1))


def progress() -> Progress:
    bar = ProgressBar(1)

    def report(task: str, done: int, total: int) -> None:
        model_management.throw_exception_if_processing_interrupted()
        bar.update_absolute(done, total)

    return report


@contextmanager
def on_device(network: nn.Module, dtype: torch.dtype | None = None) -> Iterator[None]:
    """Keep a network on the compute device only while it works, so that it holds no VRAM between runs."""
    _move(network, hardware().device, dtype or hardware().dtype)
    try:
        yield
    finally:
        _move(network, torch.device("cpu"), None)


@torch.inference_mode(False)
def _move(network: nn.Module, device: torch.device, dtype: torch.dtype | None) -> None:
    """Always into fresh tensors: any move or cast made in inference mode leaves weights that autograd refuses."""
    for module in network.modules():
        for name, tensor in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
            fresh = tensor.data.to(device, dtype if tensor.is_floating_point() else None, copy=True)
            setattr(
                module, name, nn.Parameter(fresh, requires_grad=False) if isinstance(tensor, nn.Parameter) else fresh
            )
