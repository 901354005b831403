"""Hugging Face's hub. Its cache is asked first, so what was fetched once loads at once, whatever the network does."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from .files import hub_cache
from .weights import check_hashes, downloading

Loaded = TypeVar("Loaded")


def cached_file(repository: str, name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    with downloading(repository):
        found = try_to_load_from_cache(repository, name, hub_cache())
    return Path(found) if isinstance(found, str) else None


def hub_file(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    def fetch(offline: bool) -> Path:
        return Path(hf_hub_download(repository, name, cache_dir=hub_cache(), local_files_only=offline))

    return cached_first(repository, f"{repository} from Hugging Face", fetch)


def cached_first(source: str, what: str, load: Callable[[bool], Loaded]) -> Loaded:
    """`load(offline)` reads `what` from `source`, which is a folder or a hub id."""
    with downloading(what):
        if Path(source).is_dir():
            return load(True)
        with suppress(OSError, ValueError):  # how the libraries say that a file is not cached
            return load(True)
        with hashes_checked(source):
            return load(False)


@contextmanager
def hashes_checked(repository: str | None) -> Iterator[None]:
    """Wrap a library call that may fetch weights from `repository`."""
    start = time.time() - 2  # file systems round their times down
    try:
        yield
    finally:
        if repository:
            _check_weights(repository, start)


def file_names(source: str, offline: bool) -> list[str]:
    """Of a folder or a repository. Offline, a repository has only the files that are cached."""
    from huggingface_hub import model_info

    if not offline:
        return [file.rfilename for file in model_info(source).siblings or ()]
    stored = _stored_at(source)
    folder = Path(source) if Path(source).is_dir() else stored / "snapshots" / (stored / "refs/main").read_text()
    return [path.relative_to(folder).as_posix() for path in [*folder.glob("*"), *folder.glob("*/*")]]


def _stored_at(repository: str) -> Path:
    from huggingface_hub import constants

    return Path(hub_cache() or constants.HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))


def _check_weights(repository: str, since: float) -> None:
    """The library names a large file after its published SHA-256, but checks only its length."""
    files = _stored_at(repository).glob("snapshots/**/*")
    links = [file for file in files if file.suffix in (".safetensors", ".bin") and file.is_symlink() and file.exists()]
    names = {link.resolve(): link.readlink().name for link in links if link.stat().st_mtime >= since}
    check_hashes(
        "sha256", {file: name for file, name in names.items() if re.fullmatch("[0-9a-f]{64}", name)}, repository
    )
