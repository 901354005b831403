"""The arrays of a .npz, .npy or HDF5 file, read a few rows at a time whatever their size."""

import math
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from ..system import limits
from ..system.errors import explained

Array = Any  # has shape, ndim and dtype, and slices like a NumPy array


class StoredArray:
    """An array in .npy layout at some offset of a file. Unlike a memory map, it keeps no rows that it has read."""

    def __init__(self, file: IO[bytes]) -> None:
        version = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        self.shape, fortran_order, self.dtype = read_header(file)
        self.ndim = len(self.shape)
        self._file, self._offset = file, file.tell()
        self._order: Any = "F" if fortran_order else "C"
        if not self.dtype.hasobject and file.seek(0, 2) < self._offset + math.prod(self.shape) * self.dtype.itemsize:
            raise ValueError("it is cut short")

    def __getitem__(self, rows: Any) -> np.ndarray:
        if self.dtype.hasobject:
            raise ValueError("it holds pickled objects, which repg never loads")
        return np.array(np.memmap(self._file, self.dtype, "r", self._offset, self.shape, self._order)[rows])


class NpzArrays(Mapping[str, Array]):
    """NumPy would load each member whole, and ADM's batches run to 10 GB."""

    def __init__(self, path: Path) -> None:
        limits.check_archive(path)
        self._path, self._archive = path, zipfile.ZipFile(path)
        self._members = {m.filename[:-4]: m for m in self._archive.infolist() if m.filename.endswith(".npy")}
        self._opened: dict[str, StoredArray] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, key: str) -> StoredArray:
        if key not in self._opened:
            self._opened[key] = StoredArray(self._seekable(self._members[key]))
        return self._opened[key]

    def _seekable(self, member: zipfile.ZipInfo) -> IO[bytes]:
        if member.compress_type != zipfile.ZIP_STORED:
            unpacked = tempfile.TemporaryFile()  # noqa: SIM115
            shutil.copyfileobj(self._archive.open(member), unpacked)
            unpacked.seek(0)
            return unpacked
        file = self._path.open("rb")
        file.seek(member.header_offset + 26)  # the local header ends in the lengths of a name and an extra field
        file.seek(sum(struct.unpack("<HH", file.read(4))), 1)
        return file


def reading(path: Path) -> AbstractContextManager[None]:
    return explained(f"Could not read {path}", "Check that it is a whole NumPy or HDF5 file of plain arrays.")


def open_arrays(path: Path) -> Mapping[str, Array]:
    with reading(path):
        if path.suffix.lower() == ".npz":
            return NpzArrays(path)
        if path.suffix.lower() == ".npy":
            return {"arr_0": StoredArray(path.open("rb"))}
        file, arrays = h5py.File(path, "r", locking=False), {}

        def keep(name: str, item: object) -> None:
            # External and virtual data sets could make a stranger's file read any other on this machine.
            if isinstance(item, h5py.Dataset) and not item.external and not item.is_virtual:
                arrays[name] = item

        file.visititems(keep)
        return arrays
