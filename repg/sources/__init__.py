"""The one reader behind every command that takes images."""

import copy
from pathlib import Path

from ..labels.classes import read_class_names
from ..system import limits
from ..system.errors import RepgError
from ..system.files import StrPath
from . import containers
from .arrays import FeatureSet, ImageArray, open_array_file
from .base import ImageSet, Labels, UnreadableImage
from .image_files import ImageFiles, ZippedImages, is_image_name, open_folder
from .label_table import open_table
from .run_folder import RECORD, Run

__all__ = [
    "FeatureSet",
    "ImageArray",
    "ImageFiles",
    "ImageSet",
    "Labels",
    "Run",
    "UnreadableImage",
    "open_images",
    "open_source",
]


def open_source(source: StrPath | ImageSet | FeatureSet, class_names: str | None = None) -> ImageSet | FeatureSet:
    """Open images or ready-made features. `class_names` gives names to numeric labels."""
    opened = source if isinstance(source, ImageSet | FeatureSet) else _open_path(Path(source).expanduser())
    if class_names is None:
        return opened
    if opened.labels is None:
        raise RepgError(f"{opened.name} has no labels to name. Leave out --class-names.")
    named = copy.copy(opened)
    named.labels = opened.labels.renamed(read_class_names(class_names))
    return named


def open_images(source: StrPath | ImageSet) -> ImageSet:
    opened = open_source(source)
    if isinstance(opened, FeatureSet):
        raise RepgError(f"{source} holds a table of features, not images. Store images as NHWC or NCHW.")
    limits.check(len(opened), limits.IMAGES, f"The number of images in {opened.name}", "Use part of it.")
    return opened


def _open_path(path: Path) -> ImageSet | FeatureSet:
    suffix = path.suffix.lower()
    if path.is_dir():
        return Run(path) if (path / RECORD).exists() else open_folder(path)
    if not path.is_file():
        raise RepgError(f"There is no file or folder {path}. Check the path.")
    if suffix == ".zip":
        return ZippedImages(path)
    if suffix in containers.SUFFIXES:
        return open_array_file(path)
    if suffix in (".csv", ".tsv", ".txt"):
        return open_table(path)
    if is_image_name(path.name):
        return ImageFiles(path.stem, path.parent, [path.name], None)
    raise RepgError(f"Cannot read images from {path}. Give a folder, or a .zip, .npz, .npy, .h5 or .csv file.")
