"""Where each member of some tar files lies, so that any of them can be read without the others."""

import logging
import posixpath
import shutil
import tarfile
import tempfile
import threading
import weakref
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..system import limits
from ..system.errors import explained
from ..system.files import cache_folder
from .file_kinds import IMAGES, TABLES, TARS, has_suffix, is_clutter

_READ_LATER = (*IMAGES, *TABLES, ".cls", ".parquet")

log = logging.getLogger(__name__)


class _Span(NamedTuple):
    file: Path | None  # None for the scratch file
    start: int
    size: int


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a damaged header for the archive's end, and reads an extended one whatever its size."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # the block of zeros that ends a whole archive
                raise
            raise tarfile.ReadError("it is damaged or cut short") from error

    def _proc_member(self, archive: tarfile.TarFile) -> Any:  # the hook that tarfile's source offers to subclasses
        if self.type in (b"L", b"K", b"x", b"g", b"X"):
            limits.check(self.size, limits.BYTES_PER_TAR_HEADER, "The size of a tar header", "Pack the files again.")
        return super()._proc_member(archive)  # type: ignore[misc]


class TarIndex:
    """A tar inside a tar is a folder. What is compressed is streamed once to a scratch file that has no name."""

    def __init__(self) -> None:
        self.members: dict[str, _Span | None] = {}  # None for what cannot or need not be read
        self._lock = threading.Lock()
        self._unpacked = self._headers = 0

    def add(self, path: Path, prefix: str = "") -> None:
        self._unpacked = 0
        with explained(f"Could not read {path}", "Check that it is a whole tar file."), path.open("rb") as file:
            self._add_members(file, path, prefix, start=0, nested=False)

    def add_file(self, path: Path, name: str) -> None:
        """A file beside the tars, which may label their images."""
        self.members[name] = _Span(path, 0, path.stat().st_size) if path.is_file() else None

    def read(self, name: str) -> bytes:
        if (span := self.members[name]) is None:
            raise OSError("it links to a file outside the archive")
        limits.check(span.size, limits.BYTES_PER_IMAGE, f"The size of {name} in bytes", "Remove it.")
        if span.file is None:
            with self._lock:
                self._scratch.seek(span.start)
                return self._scratch.read(span.size)
        with span.file.open("rb") as file:  # not held open, since a data set may have thousands of shards
            file.seek(span.start)
            return file.read(span.size)

    def _add_members(self, file: IO[bytes], path: Path, prefix: str, start: int | None, nested: bool) -> None:
        """`start` is where `file` begins in `path`, if it lies there as it is."""
        links, replaced = {}, []
        with tarfile.open(fileobj=file, tarinfo=_StrictHeader) as archive:
            start = start if archive.fileobj is file else None
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # tarfile would keep every header
                self._count(member, path)
                name = prefix + posixpath.normpath(member.name).lstrip("/")
                if member.isdir() or is_clutter(name):
                    continue
                if name in self.members:
                    replaced.append(name)
                offset = None if start is None or member.issparse() else start + member.offset_data
                if member.islnk() or member.issym():
                    folder = posixpath.dirname(name) if member.issym() else prefix
                    links[name] = posixpath.normpath(posixpath.join(folder, member.linkname))
                elif not member.isfile() or not (content := archive.extractfile(member)):
                    continue
                elif has_suffix(name, TARS) and not nested:
                    self._add_members(content, path, f"{name}/", offset, nested=True)
                elif not has_suffix(name, _READ_LATER):
                    self.members[name] = None
                else:
                    self.members[name] = self._copy(content) if offset is None else _Span(path, offset, member.size)
            if archive.fileobj and archive.fileobj.read(2**20).strip(b"\0"):
                raise ValueError("more follows its end, as when tar files are joined with cat")
        self.members |= {name: self.members.get(target) for name, target in links.items()}
        if replaced:
            log.warning("%s repeats %d names, such as %s. The last of each is read.", path, len(replaced), replaced[0])

    def _count(self, member: tarfile.TarInfo, path: Path) -> None:
        self._headers += 1
        self._unpacked += member.size + member.offset_data - member.offset
        limits.check_expansion(self._unpacked, path)
        limits.check(self._headers, 4 * limits.IMAGES, "The number of files in the archives", "Use part of them.")

    def _copy(self, content: IO[bytes]) -> _Span:
        start = self._scratch.seek(0, 2)
        shutil.copyfileobj(content, self._scratch)
        return _Span(None, start, self._scratch.tell() - start)

    @cached_property
    def _scratch(self) -> IO[bytes]:
        scratch = tempfile.TemporaryFile(dir=cache_folder("scratch"))  # noqa: SIM115  # /tmp is often in memory
        weakref.finalize(self, scratch.close)
        return scratch
