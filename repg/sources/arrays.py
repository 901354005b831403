"""Sources made of arrays: images, or the authors' ready-made features."""

import hashlib
import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ..system import limits
from ..system.errors import RepgError
from ..system.files import content_hash
from .base import ImageSet, Labels
from .containers import Array, open_arrays, reading
from .decoding import shrink, to_rgb

_DATA_KEYS = ("arr_0", "images", "image", "imgs", "x", "data", "samples", "features")
_LABEL_KEYS = ("labels", "label", "y", "targets", "target", "arr_2", "arr_1")
_CHANNEL_COUNTS = (1, 3, 4)


@dataclass
class FeatureSet:
    """Features that some encoder has already computed: `reps3.npz`."""

    name: str
    features: Array
    labels: Labels | None
    path: Path

    @property
    def fingerprint(self) -> str:
        return content_hash([self.path])


class ImageArray(ImageSet):
    """Images as NHWC, NCHW or NHW."""

    def __init__(
        self, array: Array, labels: Labels | None = None, path: Path | None = None, name: str = "images"
    ) -> None:
        self.array, self.labels, self.path = array, labels, path
        self.name = path.stem if path else name
        self._lock = threading.Lock()  # readers share one file position
        shape = array.shape if array.ndim == 4 else (*array.shape, 1)
        if len(shape) != 4 or 0 in shape or not {shape[1], shape[3]} & set(_CHANNEL_COUNTS):
            raise RepgError(f"{self.name} has shape {array.shape}. Store one or more images as NHWC or NCHW.")
        self._channels_first = shape[3] not in _CHANNEL_COUNTS
        pixels = math.prod(shape[2:] if self._channels_first else shape[1:3])
        limits.check(pixels, limits.PIXELS_PER_IMAGE, f"The pixel count of an image in {self.name}", "Shrink them.")
        self._black, self._white = self._value_range()

    def __len__(self) -> int:
        return int(self.array.shape[0])

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        with self._lock, reading(self.path or Path(self.name)):
            pixels = np.asarray(self.array[index])
        if pixels.dtype != np.uint8:
            scaled = (pixels.astype(np.float32) - self._black) * (255 / (self._white - self._black))
            pixels = scaled.round().clip(0, 255).astype(np.uint8)
        pixels = np.atleast_3d(pixels.transpose(1, 2, 0) if self._channels_first else pixels)
        return shrink(to_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)), at_least)

    def _content_hash(self) -> str:
        return (
            content_hash([self.path])
            if self.path
            else hashlib.sha256(np.ascontiguousarray(self.array).data).hexdigest() + str(self.array.shape)
        )

    def _value_range(self) -> tuple[float, float]:
        """The values of black and white, where the data allow only one reading."""
        if self.array.dtype == np.uint8:
            return 0, 255
        if self.array.dtype.kind not in "fiu":
            raise RepgError(f"{self.name} holds {self.array.dtype} values. Store images as uint8, 0 to 255.")
        rows = max(1, 2**22 // math.prod(self.array.shape[1:]))
        blocks = (np.asarray(self.array[start : start + rows]) for start in range(0, len(self), rows))
        extremes = np.array([(block.min(), block.max()) for block in blocks], dtype=np.float64)
        low, high = extremes.min(), extremes.max()
        if self.array.dtype.kind == "f":
            # Images in -1..1 have dark pixels, so negative values; those in 0..255 have bright ones.
            if low >= 0 and 0.5 < high <= 1:
                return 0, 1
            if -1 <= low < -0.5 and high <= 1:
                return -1, 1
        if low >= 0 and 32 < high <= 255:
            return 0, 255
        if self.array.dtype == np.uint16 and high > 4095:
            return 0, 65535
        raise RepgError(
            f"The {self.array.dtype} values of {self.name} run from {low:.3g} to {high:.3g}, so their range is "
            "ambiguous: it is not clearly 0..1, -1..1 or 0..255. Store the images as uint8."
        )


def open_array_file(path: Path) -> ImageArray | FeatureSet:
    arrays = open_arrays(path)
    with reading(path):
        key = _find(arrays, _DATA_KEYS) or _only_images(arrays, path)
        if "arr_2" in arrays and arrays[key].ndim == 2:  # SimSiam's file: predictor, projector, labels
            key = "arr_1"
        data, label_key = arrays[key], _find(arrays, _LABEL_KEYS)
        limits.check(data.shape[0], limits.IMAGES, f"The number of rows in {path.name}", "Use part of it.")
        labels = _read_labels(arrays[label_key], data.shape[0], path) if label_key else None
        return FeatureSet(path.stem, data, labels, path) if data.ndim == 2 else ImageArray(data, labels, path)


def stored_statistics(images: ImageSet) -> dict[str, np.ndarray]:
    """The whole-data-set means and covariances in one of ADM's reference batches."""
    if not isinstance(images, ImageArray) or images.path is None:
        return {}
    with reading(images.path):
        arrays = open_arrays(images.path)
        return {key: arrays[key][...] for key in ("mu", "sigma", "mu_s", "sigma_s") if key in list(arrays)}


def _find(arrays: Mapping[str, Array], wanted: tuple[str, ...]) -> str | None:
    keys = {key.lower(): key for key in arrays}
    return next((keys[key] for key in wanted if key in keys), None)


def _only_images(arrays: Mapping[str, Array], path: Path) -> str:
    candidates = [key for key in arrays if arrays[key].ndim == 4]
    if len(candidates) != 1:
        found = ", ".join(list(arrays)[:8]) or "nothing"
        raise RepgError(f"Cannot tell which array of {path} holds the images (it has {found}). Name it 'images'.")
    if len(arrays) > 1 and not _find(arrays, _LABEL_KEYS):
        raise RepgError(f"Cannot tell which array of {path} holds the labels. Name the two 'images' and 'labels'.")
    return candidates[0]


def _read_labels(array: Array, count: int, path: Path) -> Labels:
    values = np.asarray(array[...]).reshape(-1) if array.shape in ((count,), (count, 1)) else None
    if values is not None and values.dtype.kind in "SUO":
        return Labels.from_names([value.decode() if isinstance(value, bytes) else str(value) for value in values])
    if values is None or not np.all((values >= 0) & (values == np.round(values))):
        raise RepgError(f"The labels in {path} do not fit its {count} rows. Give each one name or whole number from 0.")
    numbers, indexes = np.unique(values.astype(np.int64), return_inverse=True)
    return Labels(Labels.from_names([str(number) for number in numbers]).classes, indexes)
