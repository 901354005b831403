"""Writing a run's folder. An image's file exists only once it is whole, so the files themselves say what is left."""

import json
import math
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..imaging.pictures import grid, save_png
from ..settings.seeds import format_seeds
from ..sources.run_folder import RECORD, RUN_FORMAT, Run, finished_seeds, image_name, read_record, trace_path
from ..system.errors import RepgError, explained
from ..system.files import atomic, write_text
from .plan import Plan

_GRID_IMAGES, _GRID_TILE, _LEAST_TILE = 100, 256, 96


@dataclass(frozen=True)
class Batch:
    seeds: Sequence[int]
    images: np.ndarray
    traces: dict[int, np.ndarray]
    seconds: float


class RunStore:
    def __init__(self, folder: Path, plan: Plan) -> None:
        """Refuses a folder that holds anything but this plan's own run."""
        self.folder, self.plan = folder, plan
        self.finished = set(finished_seeds(folder))
        self.record: dict[str, Any] = {
            "format": RUN_FORMAT,
            "settings": plan.description,
            "seeds": "",
            "seconds_per_image": None,
            "classes": list(plan.classes),
            "labels": plan.labels,
        }
        if not (folder / RECORD).exists():
            if folder.is_file() or any(not path.name.startswith(".") for path in folder.glob("*")):
                raise RepgError(f"{folder} exists and is not a run. Choose a new or empty folder with -o.")
        elif (existing := read_record(folder)) and self.finished:
            self._check_same(existing)
            self.record = existing

    @property
    def pending(self) -> list[int]:
        return [seed for seed in self.plan.seeds if seed not in self.finished]

    def begin(self) -> None:
        for leftover in [*self.folder.glob(".*.part"), *self.folder.glob("*/.*.part")]:
            leftover.unlink()
        self.record["seeds"] = format_seeds(self.finished.union(self.plan.seeds))
        self._write_record()
        if self.pending and (self.folder / "samples.npz").exists():  # it would no longer be the whole run
            (self.folder / "samples.npz").rename(self.folder / ".samples.npz.stale")

    def add(self, batch: Batch) -> None:
        labels = self.plan.labels
        for seed, image in zip(batch.seeds, batch.images, strict=True):
            if seed in batch.traces:
                with atomic(trace_path(self.folder, seed)) as partial, partial.open("wb") as file:
                    np.save(file, batch.traces[seed])
            own = {"seed": seed} | ({"class": self.plan.classes[labels[seed % len(labels)]]} if labels else {})
            save_png(Image.fromarray(image), self.folder / image_name(seed), self.plan.description | own)
        seconds = (self.record["seconds_per_image"] or 0) * len(self.finished) + batch.seconds
        self.finished.update(batch.seeds)
        self.record["seconds_per_image"] = seconds / len(self.finished)
        self._write_record()

    def finish(self) -> Run:
        """Write the grid and npz of the whole folder, and return the images that the plan asked for."""
        run, stale = Run(self.folder), self.folder / ".samples.npz.stale"
        save_png(_overview(run), run.grid, self.plan.description)
        if (self.plan.settings.npz or stale.exists()) and not (self.folder / "samples.npz").exists():
            write_npz(run, self.folder / "samples.npz")
        stale.unlink(missing_ok=True)
        return Run(self.folder, self.plan.seeds)

    def _write_record(self) -> None:
        write_text(self.folder / RECORD, json.dumps(self.record, indent=1) + "\n")

    def _check_same(self, existing: dict[str, Any]) -> None:
        old, new = existing["settings"], self.plan.description
        changed = [key for key in new | old if key != "model" and old.get(key) != new.get(key)]  # files may be renamed
        if changed or any(existing[key] != self.record[key] for key in ("classes", "labels")):
            how = (
                f"{changed[0]} was {old.get(changed[0])}, not {new.get(changed[0])}"
                if changed
                else "its classes differ"
            )
            raise RepgError(f"{self.folder} holds a run with other settings ({how}). Choose another folder with -o.")


def _overview(run: Run) -> Image.Image:
    """The first images, with a column for each class where that fits."""
    tiles = []
    for index in range(min(len(run), _GRID_IMAGES)):
        tile = _read(run, index)
        tile.thumbnail((_GRID_TILE, _GRID_TILE))
        zoom = max(1, _LEAST_TILE // max(tile.size))
        tiles.append(np.asarray(tile).repeat(zoom, 0).repeat(zoom, 1))
    classes = len(run.record["labels"])
    columns = classes if 4 <= classes <= 10 and len(tiles) >= 2 * classes else math.ceil(len(tiles) ** 0.5)
    return grid([tiles[start : start + columns] for start in range(0, len(tiles), columns)])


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
