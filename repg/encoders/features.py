"""Streaming a set of images through a network into an HDF5 cache.

A cache holds one group for each pair of images and network. A group is laid out in full before any feature is written,
so later writes touch no HDF5 metadata and a kill cannot corrupt the file. Rows are marked done after they are written.
A group's key includes how pixels are read, so a change there never hands back the features of other pixels.
"""

import glob
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

import h5py
import numpy as np
import torch
from torch import Tensor

from ..sources import ImageSet, UnreadableImage
from ..system import processes
from ..system.errors import RepgError, explained
from ..system.files import StrPath, atomic, cache_folder, check_format, digest, lock_for
from ..system.progress import Progress, silent

CACHE_FORMAT = 1
PIXEL_READING = 2  # raise it whenever the same file would give other pixels, and review `_carry_over`
_PENDING, _DONE, _UNREADABLE = 0, 1, 2

log = logging.getLogger(__name__)


class Extractor(Protocol):
    """A network that turns images into named rows of numbers."""

    batch_size: int
    widths: dict[str, int]

    @property
    def identity(self) -> str: ...

    def load(self, images: ImageSet, index: int) -> np.ndarray: ...

    def extract(self, pixels: list[np.ndarray]) -> dict[str, Tensor]: ...


@dataclass(frozen=True)
class CachedFeatures:
    path: Path
    key: str
    readable: np.ndarray  # for each image, whether it has features

    @contextmanager
    def open(self) -> Iterator[h5py.Group]:
        with _reading(self.path):
            file = h5py.File(self.path, "r", locking=False)
        with file:
            yield file[self.key]

    def read(self, name: str) -> Tensor:
        """The rows of the readable images."""
        with self.open() as group:
            rows = group[name][:]
        return torch.from_numpy(rows if self.readable.all() else rows[self.readable])


def cached_features(
    images: ImageSet, network: Extractor, cache: StrPath | None = None, progress: Progress = silent
) -> CachedFeatures:
    """Compute whichever features the cache lacks. Only the main process can read the result."""
    pair = processes.on_main(lambda: (images.fingerprint, network.identity))
    key, old_key = digest(*pair, PIXEL_READING), digest(*pair)
    path, old_path = (Path(cache or cache_folder("features") / f"{name}.h5") for name in (key, old_key))
    stored = processes.on_main(lambda: _stored_status(path, key))
    if stored is not None and (stored == _DONE).all():  # nothing to write, so a read-only cache will do
        return CachedFeatures(path, key, stored == _DONE)
    with ExitStack() as held:
        tables: dict[str, h5py.Dataset] = {}  # only the main process has them

        def open_group() -> np.ndarray:
            held.enter_context(lock_for(path))
            _lay_out(path, key, len(images), network.widths, partial(_carry_over, images, old_path, old_key))
            tables.update(held.enter_context(_writing(path, "r+"))[key].items())
            return tables["status"][:]

        status = processes.on_main(open_group)
        status[status == _UNREADABLE] = _PENDING  # tried again, so that each command names them
        step = processes.on_main(lambda: network.batch_size)
        batches = [range(start, min(start + step, len(images))) for start in range(0, len(images), step)]
        done, problems = int((status == _DONE).sum()), []
        for batch in _extract(images, network, [rows for rows in batches if not status[rows].all()]):
            rows = slice(batch.rows.start, batch.rows.stop)
            done += int((status[rows] == _PENDING).sum())
            status[rows] = [_UNREADABLE if row in batch.problems else _DONE for row in batch.rows]
            problems += [f"{images.describe(row)} ({problem})" for row, problem in batch.problems.items()]
            if tables:
                for name, values in (batch.outputs | {"status": status[rows]}).items():
                    tables[name][rows] = values
                    tables[name].flush()  # a full disk must fail here, before the rows are marked done
            progress(f"Encoding {images.name}", done, len(images))
    _report(images, problems)
    return CachedFeatures(path, key, status == _DONE)


def decoding_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 16))


@dataclass
class _Batch:
    rows: range
    outputs: dict[str, np.ndarray]
    problems: dict[int, str]


def _extract(images: ImageSet, network: Extractor, batches: list[range]) -> Iterator[_Batch]:
    """Threads decode this process's next batch while the network works on the present one."""
    mine = iter(batches[processes.rank() :: processes.count()])
    pool = decoding_threads()

    def start_next() -> list[Future[np.ndarray]]:
        return [pool.submit(network.load, images, row) for row in next(mine, range(0))]

    ahead = start_next()

    def work(rows: range) -> _Batch:
        nonlocal ahead
        loading, ahead = ahead, start_next()
        pixels, problems = {}, {}
        for place, future in enumerate(loading):
            try:
                pixels[place] = future.result()
            except UnreadableImage as problem:
                problems[rows[place]] = str(problem)
        outputs = {name: np.zeros((len(rows), width), np.float32) for name, width in network.widths.items()}
        with torch.no_grad():
            for name, values in network.extract(list(pixels.values())).items() if pixels else ():
                outputs[name][list(pixels)] = values.cpu().numpy()
        if not all(np.isfinite(values).all() for values in outputs.values()):
            raise RepgError(
                f"The features of {images.name} are not finite. Check the weights, or use --precision float32."
            )
        return _Batch(rows, outputs, problems)

    try:
        yield from processes.shared_map(work, batches)
    finally:
        pool.shutdown(cancel_futures=True)


def _reading(path: Path) -> AbstractContextManager[None]:
    return explained(
        f"{path} is not a whole feature cache", "Delete it if it is a damaged one, or give another --cache."
    )


@contextmanager
def _writing(path: Path, mode: str) -> Iterator[h5py.File]:
    """Through a Python file, since HDF5's own driver crashes the process after a write to a full disk."""
    with open(path, {"r+": "r+b", "w": "w+b"}[mode]) as stream, h5py.File(stream, mode) as file:
        yield file


def _stored_status(path: Path, key: str) -> np.ndarray | None:
    if not path.exists():
        return None
    with _reading(path), h5py.File(path, "r", locking=False) as file:
        check_format(file.attrs["repg_feature_cache"], CACHE_FORMAT, f"The feature cache {path}")
        return file[key]["status"][:] if key in file else None


def _lay_out(path: Path, key: str, count: int, widths: dict[str, int], fill: Callable[[h5py.Group], None]) -> None:
    if _stored_status(path, key) is not None:
        return
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.part"):
        leftover.unlink()
    with atomic(path) as unfinished:
        if path.exists():
            shutil.copyfile(path, unfinished)
        with _writing(unfinished, "r+" if path.exists() else "w") as file:
            file.attrs["repg_feature_cache"] = CACHE_FORMAT
            group = file.create_group(key)
            for name, width in widths.items():
                group.create_dataset(name, (count, width), "float32")[-1] = 0  # the first write allocates the whole
            group["status"] = np.zeros(count, np.uint8)
            fill(group)


def _carry_over(images: ImageSet, old_path: Path, old_key: str, group: h5py.Group) -> None:
    """Keep the rows that repg 0.1 computed from images that are still read the same, which takes only their headers."""
    if not old_path.exists():
        return
    with _reading(old_path), h5py.File(old_path, "r", locking=False) as file:
        if old_key not in file or set(file[old_key]) != set(group):
            return
        old = file[old_key]
        kept = [status == _DONE and images.is_plain(row) for row, status in enumerate(old["status"][:])]
        for name in set(group) - {"status"}:
            for start in range(0, len(images), 4096):
                group[name][start : start + 4096] = old[name][start : start + 4096]
        group["status"][:] = np.where(kept, _DONE, _PENDING)


def _report(images: ImageSet, problems: list[str]) -> None:
    if len(problems) == len(images):
        raise RepgError(f"No image in {images.name} could be read; the first is {problems[0]}. Check the files.")
    if problems:
        log.warning(
            "Skipped %d unreadable of %d images in %s: %s", len(problems), len(images), images.name, "; ".join(problems)
        )
