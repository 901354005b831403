"""An encoder, applied to a source of images for the feature cache."""

import math
import random
import zlib
from dataclasses import asdict

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..sources import ImageSet
from ..system.files import digest
from ..system.hardware import upload
from .encoder import Encoder


class EncoderExtractor:
    """A features.Extractor of each image's features and mean colour."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder, self.batch_size = encoder, encoder.batch_size
        self.widths = {"features": encoder.width, "colour": 3}

    @property
    def identity(self) -> str:
        return digest(asdict(self.encoder.spec) | {"own_weights": None}, self.encoder.hardware.precision)

    def load(self, images: ImageSet, index: int) -> np.ndarray:
        size = self.encoder.size
        if self.encoder.spec.random_crop:
            return np.asarray(_random_crop(images.read(index), size))
        image = images.read(index, at_least=3 * size // 2)
        if min(image.size) > size:  # the encoder's own kernel, but on a worker thread and in 8 bits
            image = image.resize((size, size), Image.Resampling.BICUBIC)
        return np.asarray(image)

    def extract(self, pixels: list[np.ndarray]) -> dict[str, Tensor]:
        images = self.as_batch(pixels)
        return {"features": self.encoder(images), "colour": (images.mean((2, 3)) + 1) * 127.5}

    def as_batch(self, pixels: list[np.ndarray]) -> Tensor:
        """Images of any sizes, at the encoder's size and in [-1, 1]."""
        groups = [np.stack(pixels)] if len({image.shape for image in pixels}) == 1 else [p[None].copy() for p in pixels]
        device = self.encoder.hardware.device
        uploaded = (upload(torch.from_numpy(group), device).permute(0, 3, 1, 2) for group in groups)
        return torch.cat([self.encoder.resized(group / 127.5 - 1) for group in uploaded])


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
