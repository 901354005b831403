"""A folder as a source: of image files, or else of the tar or parquet files that hold them."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..labels.spreadsheets import read_file
from ..system import limits
from ..system.errors import RepgError, explained
from .archives import TarImages
from .file_kinds import IMAGES, TARS, has_suffix, is_clutter, report_passed_over, stem
from .image_files import ImageFiles
from .listing import Listing
from .parquet import ParquetImages


def open_folder(folder: Path, asked: str | None = None) -> ImageFiles:
    return open_files(folder, list(_walk(folder, "", frozenset())), asked)


def open_files(folder: Path, names: list[str], asked: str | None) -> ImageFiles:
    """These files of the folder, as one source."""
    name = Path(os.path.abspath(folder)).name
    if images := [file for file in names if has_suffix(file, IMAGES)]:
        _refuse_previews(folder, images, names)
    else:
        if any(has_suffix(file, TARS) for file in names):
            return TarImages(name, folder, sorted(names), asked)
        if tables := sorted(file for file in names if has_suffix(file, ".parquet")):
            report_passed_over(folder, names, tables)
            return ParquetImages(name, folder, tables, asked)
    listing = Listing(folder, names, lambda file: read_file(folder / file, limits.BYTES_PER_TABLE), asked)
    return ImageFiles(name, folder, listing.images, listing.labels())


def _refuse_previews(folder: Path, images: list[str], names: list[str]) -> None:
    """A few pictures beside a packed data set are more likely its previews than what the user means."""

    def size(files: list[str]) -> int:
        return sum(os.path.getsize(folder / file) for file in files if os.path.exists(folder / file))

    packed = sorted(file for file in names if has_suffix(file, (*TARS, ".parquet")) and not file.endswith(".pth.tar"))
    if packed and size(packed) > max(2**20, 10 * size(images)):
        choices = (f"'{folder}/**/*{file[len(stem(file)) :]}'" for file in (packed[0], images[0]))
        raise RepgError(f"{folder} holds both {packed[0]} and loose images. Give {' or '.join(choices)}.")


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    """Relative paths of the files below `folder`, following links unless they lead back up."""
    if (real := folder.resolve()) in ancestors:
        return
    with explained(f"Could not list {folder}", "Check its permissions."):
        entries = [entry for entry in os.scandir(folder) if not is_clutter(entry.name)]
    for entry in entries:
        if entry.is_dir():
            yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", ancestors | {real})
        elif entry.is_file() or (has_suffix(entry.name, (*IMAGES, *TARS, ".parquet")) and entry.is_symlink()):
            yield prefix + entry.name
