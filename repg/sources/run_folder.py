"""A run's folder, as a source: the layout of its files, and its images with their classes."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..system.errors import RepgError, explained
from ..system.files import StrPath, check_format
from .base import Labels
from .image_files import ImageFiles

RUN_FORMAT = 1
RECORD = "run.json"
TRACED_SEEDS = 16


def image_name(seed: int) -> str:
    return f"images/{seed:06d}.png"


def finished_seeds(folder: Path) -> list[int]:
    names = os.listdir(folder / "images") if (folder / "images").is_dir() else []
    return sorted(int(name[:-4]) for name in names if re.fullmatch(r"[0-9]{6,10}\.png", name))


def read_record(folder: Path) -> dict[str, Any]:
    with explained(f"{folder} is not a readable run", "Give a folder that `repg sample` wrote."):
        record: dict[str, Any] = json.loads((folder / RECORD).read_text(encoding="utf-8"))
        check_format(record["format"], RUN_FORMAT, f"The run {folder}")
        if missing := {"settings", "classes", "labels", "seconds_per_image"} - set(record):
            raise ValueError(f"{RECORD} has no {missing.pop()}")
    return record


class Run(ImageFiles):
    """The finished images of a run, in order of seed; or only those of `seeds`."""

    def __init__(self, folder: StrPath, seeds: Sequence[int] | None = None) -> None:
        self.folder = Path(folder)
        self.record = read_record(self.folder)
        self.seeds = finished_seeds(self.folder) if seeds is None else sorted(seeds)
        if not self.seeds:
            raise RepgError(f"The run {folder} has no images yet. Run its `repg sample` command again.")
        cycle = self.record["labels"]
        labels = (
            Labels(tuple(self.record["classes"]), np.array(cycle)[np.array(self.seeds) % len(cycle)]) if cycle else None
        )
        super().__init__(
            Path(os.path.abspath(folder)).name, self.folder, [image_name(seed) for seed in self.seeds], labels
        )

    @property
    def settings(self) -> dict[str, Any]:
        """Everything that decided the images."""
        return dict(self.record["settings"])

    @property
    def grid(self) -> Path:
        return self.folder / "grid.png"


def trace_path(folder: Path, seed: int) -> Path:
    """Where a seed's predicted x0 over time is kept, as uint8 (frame, height, width, 3)."""
    return folder / "traces" / f"{seed:06d}.npy"


def trace_frames(steps: int) -> list[int]:
    """The steps that a trace keeps."""
    return sorted({round(place) for place in np.linspace(0, steps - 1, 8)})


def read_trace(folder: Path, seed: int) -> np.ndarray | None:
    path = trace_path(folder, seed)
    with explained(f"{path} is damaged", "Delete it."):
        return np.load(path) if path.exists() else None
