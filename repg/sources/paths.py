"""From what a user typed to the source that it names."""

import glob
import os
from pathlib import Path

from ..settings.record import RECORD
from ..system.errors import RepgError
from ..system.files import StrPath
from .archives import TarImages, ZippedImages
from .array_files import open_array_file
from .arrays import FeatureSet
from .base import ImageSet
from .file_kinds import ARRAYS, IMAGES, TABLES, TARS, has_suffix, is_clutter, refuse_pickles, stem
from .folders import open_files, open_folder
from .image_files import ImageFiles
from .label_table import open_table
from .parquet import ParquetImages
from .run_folder import Run


def names_source(source: StrPath) -> bool:
    """Whether there is something for `open_path` to open, though perhaps no file of just that name."""
    path, _ = _split_column(source)
    return os.path.exists(path) or bool(_archive_above(path) or _matches(path)[1])


def open_path(source: StrPath) -> ImageSet | FeatureSet:
    """A file, a folder, a folder inside an archive, or a pattern with *. `::NAME` after it chooses the labels."""
    if not os.fspath(source):
        raise RepgError("The path of the images is empty. Give a file or folder.")
    path, asked = _split_column(source)
    if os.path.isdir(path):
        return Run(path) if os.path.exists(path / RECORD) else open_folder(path, asked)
    if os.path.isfile(path):
        return _open_file(path, asked)
    if archive := _archive_above(path):
        return _open_file(archive, asked, path.relative_to(archive).as_posix())
    folder, names = _matches(path)
    if not names:
        raise RepgError(f"There is no file or folder {path}. Check the path.")
    return open_files(folder, names, asked)


def _open_file(path: Path, asked: str | None, inside: str = "") -> ImageSet | FeatureSet:
    if has_suffix(path.name, ".zip"):
        return ZippedImages(path, asked, inside)
    if has_suffix(path.name, TARS):
        return TarImages(stem(path.name), path, asked=asked, inside=inside)
    if has_suffix(path.name, ARRAYS):
        return open_array_file(path, asked)
    if has_suffix(path.name, TABLES) or path.name == "metadata.parquet":
        return open_table(path, asked)
    if has_suffix(path.name, ".parquet"):
        return ParquetImages(path.stem, path.parent, [path.name], asked)
    if has_suffix(path.name, IMAGES):
        return ImageFiles(path.stem, path.parent, [path.name], None)
    refuse_pickles(path, [path.as_posix()])
    raise RepgError(
        f"Cannot read images from {path}. Give a folder, an image, or a .zip, .tar, .parquet, .npz, .h5 or .csv file."
    )


def _split_column(source: StrPath) -> tuple[Path, str | None]:
    whole = os.path.expanduser(os.fsdecode(source))
    path, _, asked = whole.rpartition("::")
    return (Path(path), asked) if path and asked and not os.path.exists(whole) else (Path(whole), None)


def _archive_above(path: Path) -> Path | None:
    return next((p for p in path.parents if has_suffix(p.name, (".zip", *TARS)) and os.path.isfile(p)), None)


def _matches(pattern: Path) -> tuple[Path, list[str]]:
    """The folder before the first *, and the files below it that match."""
    if "*" not in str(pattern):
        return pattern, []
    folder = next(parent for parent in pattern.parents if "*" not in str(parent))
    names = glob.glob(str(pattern.relative_to(folder)), root_dir=folder, recursive=True)
    files = (Path(name).as_posix() for name in names if os.path.isfile(folder / name))
    return folder, [file for file in files if not is_clutter(file)]
