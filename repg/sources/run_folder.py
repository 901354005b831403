"""A run's folder, as a source: the layout of its files, and its images with their classes."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..settings.record import command_line, flattened, read_record
from ..settings.seeds import format_seeds
from ..system.errors import RepgError, explained
from ..system.files import StrPath
from .base import Labels
from .image_files import ImageFiles

TRACED_SEEDS = 16


def image_name(seed: int) -> str:
    return f"images/{seed:06d}.png"


def finished_seeds(folder: Path) -> list[int]:
    names = os.listdir(folder / "images") if (folder / "images").is_dir() else []
    return sorted(int(name[:-4]) for name in names if re.fullmatch(r"[0-9]{6,10}\.png", name))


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
            Labels(
                tuple(self.record["classes"]), np.array(cycle)[np.array(self.seeds) % len(cycle)], "the run's record"
            )
            if cycle
            else None
        )
        super().__init__(
            Path(os.path.abspath(folder)).name, self.folder, [image_name(seed) for seed in self.seeds], labels
        )

    @property
    def settings(self) -> dict[str, Any]:
        """Everything that decided the images."""
        return flattened(self.record)

    @property
    def command(self) -> str:
        """The command line that draws these images again."""
        return command_line(self.record["settings"] | {"seeds": format_seeds(self.seeds)})

    @property
    def sigmas(self) -> list[float]:
        """The noise level of each step, where the run recorded them."""
        return list(self.record.get("sigmas", ()))

    @property
    def outcome(self) -> str | None:
        """What guidance did, in words."""
        if not (facts := self.record.get("outcome")):
            return None
        real = "" if facts["real_nearness"] is None else f", where real images have {facts['real_nearness']:.2f}"
        return (
            f"Aim: {facts['aim']}. Target: {facts['target']}. "
            f"Guided {facts['guided_steps']} of {facts['steps']} steps.\n"
            f"Nearness to the bank, in the guiding encoder's own view: {facts['nearness']:.2f}{real}."
        )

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
