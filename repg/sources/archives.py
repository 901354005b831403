"""Zip and tar files as sources. Members are read in memory, so their names reach no disk."""

import io
import logging
import posixpath
import threading
import zipfile
from collections.abc import Callable, Collection, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from ..system import limits
from ..system.errors import RepgError, explained
from ..system.files import content_hash, digest
from .file_kinds import IMAGES, TARS, has_suffix, is_clutter
from .image_files import ImageFiles
from .listing import Listing
from .tar_index import TarIndex

log = logging.getLogger(__name__)


class _Members(ImageFiles):
    """The images in some archives, or only those in the folder `inside`."""

    def __init__(
        self,
        name: str,
        root: Path,
        archives: Sequence[Path],
        members: Collection[str],
        read: Callable[[str], bytes],
        asked: str | None,
        inside: str,
    ) -> None:
        if inside:
            members = [member for member in members if _belongs(member, inside)]
            if not any(member.startswith(f"{inside}/") for member in members):
                raise RepgError(f"There is no folder {inside} in {root}. Check the path.")
        listing = Listing(root, members, read, asked)
        super().__init__(name, root, listing.images, listing.labels())
        self._archives, self._read, self._inside = archives, read, inside

    def _open(self, index: int) -> IO[bytes]:
        return io.BytesIO(self._read(self.paths[index]))

    def _content_hash(self) -> str:
        whole = content_hash(self._archives)
        return digest(whole, self._inside) if self._inside else whole


class ZippedImages(_Members):
    def __init__(self, path: Path, asked: str | None = None, inside: str = "") -> None:
        with explained(f"Could not open {path}", "Check that it is a whole zip file."):
            limits.check_archive(path)
            archive, lock = zipfile.ZipFile(path), threading.Lock()
        files = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
        named = [(name, member) for member in files if not is_clutter(name := _member_name(member))]
        members = dict(named)
        if len(members) < len(named):
            log.warning("%s repeats %d names. The last of each is read.", path, len(named) - len(members))

        def read(name: str) -> bytes:
            member = members[name]
            limits.check(member.file_size, limits.BYTES_PER_IMAGE, f"The size of {name} in bytes", "Remove it.")
            with lock, archive.open(member) as file:
                return file.read(member.file_size)  # bounded, whatever the compressed stream holds

        super().__init__(path.stem, path, [path], members, read, asked, inside)


class TarImages(_Members):
    """The tar at `root`; or, with `files`, the tars among those files of the folder `root`."""

    def __init__(
        self, name: str, root: Path, files: Sequence[str] = (), asked: str | None = None, inside: str = ""
    ) -> None:
        index, archives = TarIndex(), [] if files else [root]
        if not files:
            index.add(root)
        for file in files:
            if has_suffix(file, TARS):
                index.add(root / file, f"{file}/")
                archives.append(root / file)
            else:
                index.add_file(root / file, file)
        super().__init__(name, root, archives, index.members, index.read, asked, inside)


def _belongs(member: str, inside: str) -> bool:
    """The files above a folder may hold its labels."""
    is_above = f"/{inside}/".startswith(posixpath.join("/", posixpath.dirname(member), ""))
    return member.startswith(f"{inside}/") or (is_above and not has_suffix(member, IMAGES))


def _member_name(member: zipfile.ZipInfo) -> str:
    """macOS and `zip` write UTF-8 names without the flag that says so, and Windows may write backslashes."""
    name = member.filename
    if not member.flag_bits & 0x800:
        as_utf8 = name.encode("cp437").decode("utf-8", errors="replace")
        name = name if "\ufffd" in as_utf8 else as_utf8
    return PurePosixPath(name.replace("\\", "/")).as_posix().lstrip("/")
