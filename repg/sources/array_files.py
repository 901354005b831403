"""Which arrays of a NumPy or HDF5 file are the images or features, and which the labels."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..labels.columns import NO_LABELS, as_cell, choose_column, mentions_labels, worth_reading
from ..system import limits
from ..system.errors import RepgError
from .arrays import FeatureSet, ImageArray
from .base import Labels
from .containers import Array, open_arrays, reading

_IMAGE_KEYS = ("images", "image", "imgs")
_DATA_KEYS = ("arr_0", *_IMAGE_KEYS, "x", "data", "samples", "features")
_LABEL_KEYS = ("labels", "label", "y", "targets", "target", "arr_2", "arr_1")
_STATISTICS = ("mu", "sigma", "mu_s", "sigma_s")

log = logging.getLogger(__name__)


def open_array_file(path: Path, asked: str | None = None) -> ImageArray | FeatureSet:
    arrays = open_arrays(path)
    with reading(path):
        key = _find(arrays, _DATA_KEYS) or _only_images(arrays, path)
        if "arr_2" in list(arrays) and arrays[key].ndim == 2:  # SimSiam's file: predictor, projector, labels
            key = "arr_1"
        data = arrays[key]
        limits.check(data.shape[0], limits.IMAGES, f"The number of rows in {path.name}", "Use part of it.")
        others = [other for other in arrays if other not in (key, *_STATISTICS)]
        label_key = _label_key(arrays, others, data.shape[0], path, asked)
        labels = _read_labels(arrays[label_key], label_key, data.shape[0], path) if label_key else None
        if data.ndim == 2:
            _refuse_flat_images(data, key, path)
            return FeatureSet(path.stem, data, labels, path)
        if unread := [other for other in others if arrays[other].ndim == 4]:
            log.warning("Read %r of %s, and not %s, which may hold more images.", key, path, ", ".join(unread))
        return ImageArray(data, labels, path)


def _find(arrays: Mapping[str, Array], wanted: tuple[str, ...]) -> str | None:
    keys = {key.lower(): key for key in arrays}
    return next((keys[key] for key in wanted if key in keys), None)


def _only_images(arrays: Mapping[str, Array], path: Path) -> str:
    candidates = [key for key in arrays if arrays[key].ndim == 4]
    if len(candidates) != 1:
        found = ", ".join(list(arrays)[:8]) or "nothing"
        raise RepgError(f"Cannot tell which array of {path} holds the images (it has {found}). Name it 'images'.")
    return candidates[0]


def _label_key(arrays: Mapping[str, Array], others: list[str], count: int, path: Path, asked: str | None) -> str | None:
    if asked == NO_LABELS:
        return None
    if asked in others:
        return asked
    if not asked and (usual := _find(arrays, _LABEL_KEYS)):
        return usual
    columns = {}
    for key in worth_reading(others, asked):
        if (values := _one_a_row(arrays[key], count, one_hot=mentions_labels(key))) is not None:
            columns[key] = list(map(as_cell, values.tolist()))
    misfits = [key for key in others if mentions_labels(key) and arrays[key].ndim and arrays[key].dtype.kind in "iu"]
    return choose_column(columns, str(path), asked) or next(iter(misfits), None)  # a misfit is refused when it is read


def _one_a_row(array: Array, count: int, one_hot: bool = True) -> np.ndarray | None:
    if array.shape in ((count,), (count, 1), (1, count)):
        return np.asarray(array[...]).reshape(-1)
    if not (one_hot and array.ndim == 2 and array.shape[0] == count and array.shape[1] <= limits.CLASSES):
        return None
    labels = []
    for start in range(0, count, 256):
        rows = np.asarray(array[start : start + 256])
        if not (np.isin(rows, (0, 1)).all() and (rows.sum(1) == 1).all()):
            return None
        labels.append(rows.argmax(1))
    return np.concatenate(labels)


def _read_labels(array: Array, key: str, count: int, path: Path) -> Labels:
    values, origin = _one_a_row(array, count), f"the array {key!r}"
    if values is not None and values.dtype.kind in "SUO":
        return Labels.from_names([v.decode() if isinstance(v, bytes) else str(v) for v in values], origin)
    if values is None or not np.all((values >= 0) & (values == np.round(values.astype(np.float64)))):
        raise RepgError(
            f"The labels in {path} ({key}) do not fit its {count} rows. Give each one name or whole number from 0, or "
            f"add ::{NO_LABELS} to the path."
        )
    numbers, indexes = np.unique(values.astype(np.int64), return_inverse=True)
    return Labels(Labels.from_names([str(number) for number in numbers]).classes, indexes, origin)


def _refuse_flat_images(data: Array, key: str, path: Path) -> None:
    """Rows of pixels are not features, and nothing says whether they run in planes or pixel by pixel."""
    width = data.shape[1]
    squares = [(c, side) for c in (3, 1) if c * (side := math.isqrt(width // c)) ** 2 == width and side >= 28]
    sample = np.asarray(data[:16], np.float64)
    scalings = (sample, sample * 255, (sample + 1) * 127.5)
    has_8_bit_levels = any(np.allclose(levels, levels.round().clip(0, 255), atol=1e-3) for levels in scalings)
    if data.dtype.kind in "iu" or key.lower() in _IMAGE_KEYS or (squares and has_8_bit_levels):
        example = ", as reshape(-1, {0}, {1}, {1}) does for planes of colour".format(*squares[0]) if squares else ""
        raise RepgError(
            f"{path} holds flat rows of {width:,} pixel values, whose axis order is ambiguous. Reshape them to NCHW or "
            f"NHWC{example}."
        )
