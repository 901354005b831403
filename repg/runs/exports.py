"""The files that show a whole run at once: its grid, and its npz."""

import math
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ..imaging.pictures import grid
from ..sources import Run
from ..system.errors import explained
from ..system.files import atomic

GRID_IMAGES = 100
_GRID_TILE, _LEAST_TILE = 256, 96


def overview(runs: Sequence[Run]) -> Image.Image:
    """Each run's first images, side by side, with a column for each class where that fits."""
    sides = [[_tile(run, index) for index in range(min(len(run), GRID_IMAGES))] for run in runs]
    count, classes = len(sides[0]), len(runs[-1].record["labels"])
    columns = classes if 4 <= classes <= 10 and count >= 2 * classes else math.ceil(count**0.5)
    blank, rows = np.full_like(sides[0][0], 255), []
    for start in range(0, count, columns):
        parts = [side[start : start + columns] for side in sides]
        padded = [tile for part in parts[:-1] for tile in part + [blank] * (columns + 1 - len(part))]
        rows.append(padded + parts[-1])
    return grid(rows)


def _tile(run: Run, index: int) -> np.ndarray:
    tile = _read(run, index)
    tile.thumbnail((_GRID_TILE, _GRID_TILE))
    zoom = max(1, _LEAST_TILE // max(tile.size))
    return np.asarray(tile).repeat(zoom, 0).repeat(zoom, 1)


def write_npz(run: Run, path: Path) -> None:
    """ADM's format, written an image at a time: np.savez would need all of them in memory."""
    header = {"descr": "|u1", "fortran_order": False, "shape": (len(run), *np.asarray(_read(run, 0)).shape)}
    with atomic(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        with archive.open("arr_0.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, header)
            for index in range(len(run)):
                member.write(_read(run, index).tobytes())
        if run.labels:
            with archive.open("arr_1.npy", "w") as member:
                np.save(member, run.labels.indexes)


def _read(run: Run, index: int) -> Image.Image:
    with explained(f"{run.folder / run.paths[index]} is damaged", "Delete it and run the command again."):
        return run.read(index)
