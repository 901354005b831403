"""A frozen image encoder with its preprocessing, the same for building banks and for guiding."""

import math
import random
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ..errors import RepgError
from ..files import digest
from ..hardware import Hardware, upload
from ..resizing import resize
from ..sources import ImageSet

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
        self.batch_size = hardware.batch_size(self.size**2 // 4)
        with torch.no_grad():
            _, self.width = self(torch.zeros(1, 3, self.size, self.size, device=hardware.device)).shape
        self.widths = {"features": self.width, "colour": 3}

    @property
    def hardware(self) -> Hardware:
        """Read from the weights, since a host such as ComfyUI may move them."""
        weight = next(self.network.parameters())
        return Hardware(weight.device, weight.dtype)

    def forward(self, images: Tensor) -> Tensor:
        pixels = self._resize(images) / 2 + 0.5
        mean, std = upload(torch.tensor([self.spec.mean, self.spec.std]), images.device)[..., None, None]
        return self.network(self.hardware.feed((pixels - mean) / std)).float()

    def _resize(self, images: Tensor) -> Tensor:
        """Squeeze and never crop, so that guidance reaches the whole of a wide image."""
        return resize(images, self.size, self.size)

    # The rest makes this a features.Extractor.

    @property
    def identity(self) -> str:
        return digest(asdict(self.spec) | {"own_weights": None}, self.hardware.precision)

    def load(self, images: ImageSet, index: int) -> np.ndarray:
        if self.spec.random_crop:
            return np.asarray(_random_crop(images.read(index), self.size))
        image = images.read(index, at_least=3 * self.size // 2)
        if min(image.size) > self.size:  # the same kernel as `_resize`, but on a worker thread and in 8 bits
            image = image.resize((self.size, self.size), Image.Resampling.BICUBIC)
        return np.asarray(image)

    def extract(self, pixels: list[np.ndarray]) -> dict[str, Tensor]:
        groups = [np.stack(pixels)] if len({image.shape for image in pixels}) == 1 else [p[None].copy() for p in pixels]
        uploaded = (upload(torch.from_numpy(group), self.hardware.device).permute(0, 3, 1, 2) for group in groups)
        images = torch.cat([self._resize(group / 127.5 - 1) for group in uploaded])
        return {"features": self(images), "colour": (images.mean((2, 3)) + 1) * 127.5}


def _random_crop(image: Image.Image, size: int) -> Image.Image:
    """The authors' random scale, crop and flip, seeded by the pixels so that a build can be repeated."""
    chance = random.Random(zlib.crc32(image.tobytes()))
    short_side = chance.randint(size, math.ceil(size / 0.8))
    while min(image.size) >= 2 * short_side:
        image = image.resize((image.width // 2, image.height // 2), Image.Resampling.BOX)
    scale = short_side / min(image.size)
    image = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BICUBIC)
    left, top = chance.randint(0, image.width - size), chance.randint(0, image.height - size)
    image = image.crop((left, top, left + size, top + size))
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if chance.random() < 0.5 else image
