"""A frozen image encoder with its preprocessing, the same for building banks and for guiding."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from ..imaging.resizing import resize
from ..system.errors import RepgError
from ..system.hardware import Hardware, upload
from .convolved_linear import convolve_linear_layers

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class EncoderSpec:
    """All that decides an image's features. Banks store it."""

    name: str
    size: int | None = None  # this and the hash may be unknown for features that were computed elsewhere
    weights_hash: str | None = None
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    random_crop: bool = False
    own_weights: bool = False  # from the user's file, not the ones that `name` downloads

    def check_fits(self, bank: "EncoderSpec") -> None:
        """Features from two encoders cannot be compared, even when their widths agree."""
        for key in ("name", "size", "weights_hash", "mean", "std") if bank.weights_hash else ("name", "size"):
            if getattr(bank, key) not in (None, getattr(self, key)):
                raise RepgError(
                    f"The bank does not fit the encoder: its {key.replace('_', ' ')} is {getattr(bank, key)}, and the "
                    f"encoder's is {getattr(self, key)}. Use the encoder that built the bank, or rebuild it."
                )


@dataclass
class Backbone:
    """What each family of encoders loads."""

    network: nn.Module
    size: int
    weights_hash: str
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    random_crop: bool = False
    embed_text: Callable[[list[str]], Tensor] | None = None


class Encoder(nn.Module):
    """Maps images in [-1, 1], of any size, to features. Differentiable."""

    def __init__(self, spec: EncoderSpec, backbone: Backbone, hardware: Hardware) -> None:
        super().__init__()
        self.spec, self.size, self.embed_text = spec, backbone.size, backbone.embed_text
        self.network = hardware.place(backbone.network)
        if hardware.device.type == "cpu":
            convolve_linear_layers(self.network)
        self.anchor: Tensor
        self.register_buffer("anchor", torch.zeros(0, device=hardware.device, dtype=hardware.dtype), persistent=False)
        self.batch_size = hardware.batch_size(self.size**2 // 4)
        with torch.no_grad():
            _, self.width = self(torch.zeros(1, 3, self.size, self.size, device=hardware.device)).shape

    @property
    def hardware(self) -> Hardware:
        """Read from a tensor, since a host such as ComfyUI may move it."""
        return Hardware(self.anchor.device, self.anchor.dtype)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self._normalised(images)).float()

    def with_texture(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """Also the mean of a vision transformer's patch tokens, which tells more of how the whole image looks."""
        network: Any = self.network
        if not hasattr(network, "num_prefix_tokens"):
            return self(images), None
        tokens = network.forward_features(self._normalised(images))
        return network.forward_head(tokens).float(), tokens[:, network.num_prefix_tokens :].float().mean(1)

    def _normalised(self, images: Tensor) -> Tensor:
        pixels = self.resized(images) / 2 + 0.5
        mean, std = _statistics(tuple(self.spec.mean), tuple(self.spec.std), images.device)
        return self.hardware.feed((pixels - mean) / std)

    def resized(self, images: Tensor) -> Tensor:
        """Squeeze and never crop, so that guidance reaches the whole of a wide image."""
        return resize(images, self.size, self.size)


@cache
@torch.inference_mode(False)
def _statistics(mean: tuple[float, ...], std: tuple[float, ...], device: torch.device) -> Tensor:
    return upload(torch.tensor([mean, std]), device)[..., None, None]
