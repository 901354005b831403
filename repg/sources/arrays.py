"""Sources made of arrays: images, or the authors' ready-made features."""

import hashlib
import math
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ..system import limits
from ..system.errors import RepgError
from ..system.files import content_hash
from .base import ImageSet, Labels
from .containers import Array, open_arrays, reading
from .decoding import LARGEST_14_BIT, alpha_of, shrink, to_rgb

CHANNEL_COUNTS = (1, 3, 4)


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
    """Images as NHWC, NCHW or NHW, or one as HWC."""

    def __init__(
        self, array: Array, labels: Labels | None = None, path: Path | None = None, name: str = "images"
    ) -> None:
        if array.ndim == 3 and labels is None and array.shape[2] in CHANNEL_COUNTS:
            array = np.asarray(array[...])[None]  # one image, since none is so narrow
        self.array, self.labels, self.path = array, labels, path
        self.name = path.stem if path else name
        self._lock = threading.Lock()  # readers share one file position
        self._channels_first = self._has_channels_first()
        pixels = math.prod(array.shape[2:] if self._channels_first else array.shape[1:3])
        limits.check(pixels, limits.PIXELS_PER_IMAGE, f"The pixel count of an image in {self.name}", "Shrink them.")
        self._black, self._white = self._value_range()

    def __len__(self) -> int:
        return int(self.array.shape[0])

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        return shrink(to_rgb(self._image(index)), at_least)

    def read_mask(self, index: int) -> Image.Image | None:
        return alpha_of(self._image(index))

    def _image(self, index: int) -> Image.Image:
        with self._lock, reading(self.path or Path(self.name)):
            pixels = np.asarray(self.array[index])
        if pixels.dtype != np.uint8:
            scaled = (pixels.astype(np.float32) - self._black) * (255 / (self._white - self._black))
            pixels = scaled.round().clip(0, 255).astype(np.uint8)
        pixels = np.atleast_3d(pixels.transpose(1, 2, 0) if self._channels_first else pixels)
        return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)

    def _content_hash(self) -> str:
        return (
            content_hash([self.path])
            if self.path
            else hashlib.sha256(np.ascontiguousarray(self.array).data).hexdigest() + str(self.array.shape)
        )

    def _has_channels_first(self) -> bool:
        """Exactly one axis may be short enough to be the channels."""
        shape = tuple(self.array.shape)
        short = [axis for axis, length in enumerate(shape) if axis and length in CHANNEL_COUNTS]
        if len(shape) not in (3, 4) or 0 in shape or (len(shape) == 4 and not {1, 3} & set(short)):
            raise RepgError(f"{self.name} has shape {shape}. Store one or more images as NHWC or NCHW.")
        could_be_planes = len(shape) == 3 and shape[0] in (3, 4) and self.labels is None
        if could_be_planes or len(short) > len(shape) - 3:
            raise RepgError(
                f"{self.name} has shape {shape}, so its axis order is ambiguous: the channels could be on more than "
                "one axis. Store the images as NHWC, at least 5 pixels a side."
            )
        return short == [1]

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
        if self.array.dtype == np.uint16 and high > LARGEST_14_BIT:
            return 0, 65535
        raise RepgError(
            f"The {self.array.dtype} values of {self.name} run from {low:.3g} to {high:.3g}, so their range is "
            "ambiguous: it is not clearly 0..1, -1..1 or 0..255. Store the images as uint8."
        )


def stored_statistics(images: ImageSet) -> dict[str, np.ndarray]:
    """The whole-data-set means and covariances in one of ADM's reference batches."""
    if not isinstance(images, ImageArray) or images.path is None:
        return {}
    with reading(images.path):
        arrays = open_arrays(images.path)
        return {key: arrays[key][...] for key in ("mu", "sigma", "mu_s", "sigma_s") if key in list(arrays)}
