"""Atomic writes, locks, content hashes and where caches live."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import RepgError, is_disk_full

StrPath = str | os.PathLike[str]

_home: ContextVar[Path | None] = ContextVar("home", default=None)
_REMEMBER_HASHES_ABOVE = 64 * 2**20


@contextmanager
def stored_under(folder: Path) -> Iterator[None]:
    """Keep all caches and downloads in `folder`, for a host application with folders of its own."""
    token = _home.set(folder)
    try:
        yield
    finally:
        _home.reset(token)


def cache_folder(name: str) -> Path:
    folder = _cache_root() / name
    with suppress(OSError):  # a read-only cache stops only a job that writes to it
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def cache_problem(error: OSError) -> str | None:
    """The line for an error that says that the cache cannot be written."""
    if is_disk_full(error) or not Path(str(error.filename)).is_relative_to(_cache_root()):
        return None
    return f"The cache {_cache_root()} cannot be written ({error.strerror}). Set REPG_CACHE to a folder that can."


@contextmanager
def cache_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if problem := cache_problem(error):
            raise RepgError(problem) from error
        raise


def _cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "repg"
    return Path(_home.get() or os.environ.get("REPG_CACHE") or default)


def hub_cache() -> str | None:
    """Where Hugging Face downloads go. None is that library's own cache, shared with other programs."""
    return str(cache_folder("hub")) if _home.get() else None


@contextmanager
def atomic(path: StrPath) -> Iterator[Path]:
    """Yield a hidden file to write. It becomes `path` only once it is whole and on the disk."""
    path = Path(path)
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    with cache_explained():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: StrPath, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


@contextmanager
def lock_for(path: Path, timeout: float = -1) -> Iterator[None]:
    """A lock on `path` that the system releases if its holder is killed."""
    lock = path.with_name(f".{path.name}.lock")
    with cache_explained():
        path.parent.mkdir(parents=True, exist_ok=True)
        held = FileLock(lock).acquire(timeout)
    with held:
        yield


@contextmanager
def sole_writer(output: Path, lock: Path | None = None) -> Iterator[None]:
    """Refuse at once if another command is writing `output`.

    By default the lock is kept out of the user's folders, unless the cache is read-only.
    """
    if lock is None:
        locks = cache_folder("locks")
        lock = locks / digest(output.resolve()) if os.access(locks, os.W_OK) else output.resolve()
    with ExitStack() as held:
        try:
            held.enter_context(lock_for(lock, timeout=0))
        except Timeout:
            remedy = "Wait for it, or choose another output."
            raise RepgError(f"Another repg command is writing {output}. {remedy}") from None
        yield


def digest(*parts: object) -> str:
    """A short hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def content_hash(paths: Sequence[StrPath]) -> str:
    """Hash the files' bytes. For large inputs the answer is remembered until any of the files is touched."""
    stamps, size = hashlib.sha256(), 0
    for path in paths:
        stat = os.stat(path)
        size += stat.st_size
        stamps.update(repr((os.fspath(path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    memo = cache_folder("hashes") / stamps.hexdigest() if size > _REMEMBER_HASHES_ABOVE else None
    if memo and memo.exists():
        return memo.read_text()
    total = hashlib.sha256()
    for path in paths:
        with open(path, "rb") as file:
            while block := file.read(2**20):
                total.update(block)
            total.update(file.tell().to_bytes(8, "little"))
    if memo and os.access(memo.parent, os.W_OK):
        write_text(memo, total.hexdigest()[:16])
    return total.hexdigest()[:16]


def path_hash(path: Path) -> str:
    """A hash of a file or folder, which may change under its name."""
    beside = [path.with_suffix(".json")] if path.is_file() and path.suffix != ".json" else []  # a checkpoint's settings
    inside = (file for file in sorted(path.rglob("*")) if not any(p[0] == "." for p in file.relative_to(path).parts))
    return content_hash([file for file in [path, *beside, *inside] if file.is_file() and os.access(file, os.R_OK)])


def check_format(found: object, newest: int, what: str) -> None:
    if found not in range(1, newest + 1):
        raise RepgError(f"{what} has format version {found}, and this repg reads up to {newest}. Upgrade repg.")
