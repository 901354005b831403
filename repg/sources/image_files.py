"""Sources made of image files: a folder, a zip, or a table of paths."""

import io
import os
import threading
import unicodedata
import zipfile
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath

from PIL import Image

from ..system import limits
from ..system.errors import RepgError, explained, first_line
from ..system.files import content_hash
from .base import ImageSet, Labels, UnreadableImage
from .decoding import SUFFIXES, decode


class ImageFiles(ImageSet):
    """Files at the given paths below `root`."""

    def __init__(self, name: str, root: Path, paths: Sequence[str], labels: Labels | None) -> None:
        self.name, self.root, self.paths, self.labels = name, root, paths, labels

    def __len__(self) -> int:
        return len(self.paths)

    def describe(self, index: int) -> str:
        return self.paths[index]

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        try:
            with open(self.root / self.paths[index], "rb") as file:
                return decode(file, self.paths[index], at_least)
        except OSError as error:
            raise UnreadableImage(error.strerror) from error

    def _content_hash(self) -> str:
        paths = (os.path.join(self.root, path) for path in self.paths)
        return content_hash([path if os.access(path, os.R_OK) else os.devnull for path in paths])


class ZippedImages(ImageFiles):
    """Members of the zip at `root`. They are read in memory and never unpacked, so their names reach no disk."""

    def __init__(self, path: Path) -> None:
        with explained(f"Could not open {path}", "Check that it is a whole zip file."):
            limits.check_archive(path)
            self._archive = zipfile.ZipFile(path)
        members = {_member_name(member): member for member in self._archive.infolist()}
        paths, labels = _arrange([name for name in members if is_image_name(name)], path)
        self._lock = threading.Lock()
        self._members = [members[name] for name in paths]
        super().__init__(path.stem, path, paths, labels)

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        member = self._members[index]
        limits.check(member.file_size, limits.BYTES_PER_IMAGE, f"The size of {member.filename} in bytes", "Remove it.")
        try:
            with self._lock, self._archive.open(member) as file:
                data = file.read(member.file_size)  # bounded, whatever the compressed stream holds
        except Exception as error:
            raise UnreadableImage(first_line(error)) from error
        return decode(io.BytesIO(data), member.filename, at_least)

    def _content_hash(self) -> str:
        return content_hash([self.root])


def open_folder(folder: Path) -> ImageFiles:
    return ImageFiles(
        Path(os.path.abspath(folder)).name, folder, *_arrange(list(_walk(folder, "", frozenset())), folder)
    )


def is_image_name(path: str) -> bool:
    *folders, name = path.split("/")
    return os.path.splitext(name)[1].lower() in SUFFIXES and not any(map(_is_clutter, [*folders, name]))


def _is_clutter(name: str) -> bool:
    return (name.startswith(".") and name not in (".", "..")) or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    """Relative paths of the images below `folder`, following links unless they lead back up."""
    if (real := folder.resolve()) in ancestors:
        return
    with explained(f"Could not list {folder}", "Check its permissions."):
        entries = [entry for entry in os.scandir(folder) if not _is_clutter(entry.name)]
    for entry in entries:
        if entry.is_dir():
            yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", ancestors | {real})
        elif is_image_name(entry.name) and (entry.is_file() or entry.is_symlink()):
            yield prefix + entry.name


def _member_name(member: zipfile.ZipInfo) -> str:
    """macOS and `zip` write UTF-8 names without the flag that says so, and Windows may write backslashes."""
    name = member.filename
    if not member.flag_bits & 0x800:
        as_utf8 = name.encode("cp437").decode("utf-8", errors="replace")
        name = name if "\ufffd" in as_utf8 else as_utf8
    return PurePosixPath(name.replace("\\", "/")).as_posix().lstrip("/")


def _arrange(paths: list[str], source: Path) -> tuple[list[str], Labels | None]:
    """Sort the paths, and read classes from the first level of folders at which they differ."""
    if not paths:
        raise RepgError(f"There are no images in {source}. Put JPEG, PNG or WebP files there, or in class folders.")
    paths.sort(key=_composed)
    folders = [_composed(path).split("/")[:-1] for path in paths]
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*set(map(tuple, folders)), strict=False))
    depth = len(list(shared))
    if all(len(parts) == depth for parts in folders):
        return paths, Labels.from_names([folders[0][-1]] * len(paths)) if depth else None
    for path, parts in zip(paths, folders, strict=True):
        if len(parts) == depth:
            raise RepgError(f"{source} has class folders, but {path} is in none. Move it into one, or out of the way.")
    return paths, Labels.from_names([parts[depth] for parts in folders])


def _composed(text: str) -> str:
    """macOS stores accents apart from their letters, and Linux allows names that are not text at all."""
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode())
