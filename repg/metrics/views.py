"""A source of images seen in part, or at another size."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from ..encoders.features import cached_features
from ..sources import ImageSet, Labels, Run
from ..system.files import digest
from ..system.progress import Progress, silent
from .contrast import ContrastMeter


class Subset(ImageSet):
    def __init__(self, whole: ImageSet, indexes: Sequence[int]) -> None:
        self.whole, self.indexes, self.name = whole, list(indexes), whole.name
        self.labels = Labels(whole.labels.classes, whole.labels.indexes[self.indexes]) if whole.labels else None

    def __len__(self) -> int:
        return len(self.indexes)

    def describe(self, index: int) -> str:
        return self.whole.describe(self.indexes[index])

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        return self.whole.read(self.indexes[index], at_least)

    def _content_hash(self) -> str:
        return digest(self.whole.fingerprint, self.indexes)


class Resized(ImageSet):
    """Cropped at the centre to the shape of `size`, then resized with Pillow's bicubic filter."""

    def __init__(self, original: ImageSet, size: tuple[int, int]) -> None:
        self.original, self.size = original, size
        self.name, self.labels = original.name, original.labels

    def __len__(self) -> int:
        return len(self.original)

    def describe(self, index: int) -> str:
        return self.original.describe(index)

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        return ImageOps.fit(self.original.read(index), self.size, Image.Resampling.BICUBIC)

    def _content_hash(self) -> str:
        return digest(self.original.fingerprint, self.size)


def part_of(images: ImageSet, indexes: Sequence[int]) -> ImageSet:
    """The images at these rising indexes. A part of a run is still a run, and the whole keeps its cached features."""
    if len(indexes) == len(images):
        return images
    if isinstance(images, Run):
        return Run(images.folder, [images.seeds[index] for index in indexes])
    return Subset(images, indexes)


def readable_part(images: ImageSet, progress: Progress = silent) -> ImageSet:
    """Measuring contrast reads every image and is cached, so this costs a scored set nothing more."""

    def report(task: str, done: int, total: int) -> None:
        progress(f"Reading {images.name}", done, total)

    readable = cached_features(images, ContrastMeter(), progress=report).readable
    return part_of(images, np.flatnonzero(readable).tolist())
