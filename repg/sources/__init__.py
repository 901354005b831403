"""The one reader behind every command that takes images."""

import copy
import os
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from PIL import Image

from ..system import limits
from ..system.errors import RepgError, explained
from ..system.files import StrPath
from .arrays import CHANNEL_COUNTS, FeatureSet, ImageArray
from .base import ImageSet, Labels, UnreadableImage
from .image_files import ImageFiles
from .in_memory import Joined, OneImage
from .paths import names_source, open_path
from .run_folder import Run

__all__ = [
    "FeatureSet",
    "ImageArray",
    "ImageFiles",
    "ImageSet",
    "Images",
    "Labels",
    "Run",
    "UnreadableImage",
    "names_source",
    "open_images",
    "open_source",
]


@runtime_checkable
class _Tensor(Protocol):
    """Torch's, without the seconds that importing it takes."""

    def detach(self) -> Any: ...


_Part: TypeAlias = StrPath | ImageSet | Image.Image | np.ndarray | _Tensor
Images: TypeAlias = _Part | Sequence[_Part]
"""A path, a run or other ImageSet, a PIL image, an array or tensor of images, or a list or tuple of any of those."""


def open_source(source: Images | FeatureSet, class_names: str | None = None) -> ImageSet | FeatureSet:
    """Open images or ready-made features. `class_names` gives names to numeric labels."""
    opened = _open_list(source) if isinstance(source, list | tuple) else _open_one(source)
    if class_names is None:
        return opened
    if not isinstance(class_names, str | os.PathLike):
        raise RepgError("The class names must be in a file. Give its path, or cifar10 or imagenet.")
    if opened.labels is None:
        raise RepgError(f"{opened.name} has no labels to name. Leave out --class-names.")
    named = copy.copy(opened)
    named.labels = opened.labels.renamed(class_names)
    return named


def open_images(source: Images | FeatureSet) -> ImageSet:
    opened = _images_only(open_source(source))
    limits.check(len(opened), limits.IMAGES, f"The number of images in {opened.name}", "Use part of it.")
    return opened


def _open_one(source: object, listed: bool = False) -> ImageSet | FeatureSet:
    if isinstance(source, ImageSet | FeatureSet):
        return source
    if isinstance(source, str | os.PathLike):
        return open_path(source)
    if isinstance(source, Image.Image):
        return OneImage(source)
    if isinstance(source, np.ndarray | _Tensor):
        # Three planes could be three grey images, but not in torch, nor as one item among others.
        return ImageArray(_batch(source) if listed or isinstance(source, _Tensor) else source)
    raise RepgError(
        f"Cannot take images from a value of type {type(source).__name__}. Give a path, a run, a PIL image, an array "
        "or tensor, or a flat list of those."
    )


def _open_list(items: Sequence[object]) -> ImageSet | FeatureSet:
    if not items:
        raise RepgError("The list of images is empty. Give at least one.")
    batches = [_batch(item) for item in items if isinstance(item, np.ndarray | _Tensor)]
    if (
        len(batches) == len(items)
        and len({(batch.shape[1:], batch.dtype) for batch in batches}) == 1
        and batches[0].ndim
    ):
        return ImageArray(np.concatenate(batches))  # one range for all: a bright image in -1..1 would pass for 0..1
    parts = [_open_one(item, listed=True) for item in items]
    return parts[0] if len(parts) == 1 else Joined([_images_only(part) for part in parts])


def _batch(values: np.ndarray | _Tensor) -> np.ndarray:
    """As a NumPy array, in which a lone image has an axis for the batch."""
    if not isinstance(values, np.ndarray):
        with explained("Could not read the tensor of images", "Give a dense tensor of uint8 or floats."):
            tensor = values.detach().cpu()
            values = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    array = np.asarray(values)
    if array.ndim == 2:
        return array[None]
    return array[None] if array.ndim == 3 and {array.shape[0], array.shape[2]} & set(CHANNEL_COUNTS) else array


def _images_only(opened: ImageSet | FeatureSet) -> ImageSet:
    if isinstance(opened, FeatureSet):
        raise RepgError(f"{opened.name} holds a table of features, not images. Store images as NHWC or NCHW.")
    return opened
