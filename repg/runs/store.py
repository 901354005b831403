"""Writing a run's folder. An image's file exists only once it is whole, so the files themselves say what is left."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..imaging.pictures import save_png
from ..settings.record import RECORD, RUN_FORMAT, read_record
from ..settings.seeds import format_seeds, parse_seeds
from ..sources.run_folder import Run, finished_seeds, image_name, trace_path
from ..system.errors import RepgError
from ..system.files import atomic, write_text
from .description import distinguishing
from .exports import GRID_IMAGES, overview, write_npz
from .plan import Plan

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Batch:
    seeds: Sequence[int]
    images: np.ndarray
    traces: dict[int, np.ndarray]
    seconds: float
    sigmas: Sequence[float]
    outcome: dict[str, Any] | None  # what guidance did; its nearness is the batch's mean
    blanked: Sequence[int] = ()  # seeds whose images a safety checker blacked out


class RunStore:
    def __init__(self, folder: Path, plan: Plan) -> None:
        """Refuses a folder that holds anything but this plan's own run."""
        self.folder, self.plan = folder, plan
        self.finished = set(finished_seeds(folder))
        self.record: dict[str, Any] = {"format": RUN_FORMAT, **plan.record, "seeds": "", "seconds_per_image": None}
        self.text = {"format": RUN_FORMAT, **plan.record["settings"], "derived": plan.record["derived"]}
        if not (folder / RECORD).exists():
            if folder.is_file() or any(not path.name.startswith(".") for path in folder.glob("*")):
                raise RepgError(f"{folder} exists and is not a run. Choose a new or empty folder with -o.")
        elif (existing := read_record(folder)) and self.finished:
            self._check_same(existing)
            self.record = existing | plan.record

    @property
    def pending(self) -> list[int]:
        settled = self.finished | self.blanked
        return [seed for seed in self.plan.seeds if seed not in settled]

    @property
    def blanked(self) -> set[int]:
        return set(parse_seeds(self.record["blanked"])) if "blanked" in self.record else set()

    def begin(self) -> None:
        for leftover in [*self.folder.glob(".*.part"), *self.folder.glob("*/.*.part")]:
            leftover.unlink()
        self.record["seeds"] = format_seeds(self.finished.union(self.plan.seeds))
        self._write_record()
        if self.pending and (self.folder / "samples.npz").exists():  # it would no longer be the whole run
            (self.folder / "samples.npz").rename(self.folder / ".samples.npz.stale")

    def add(self, batch: Batch) -> None:
        plan = self.plan
        kept = {seed: image for seed, image in zip(batch.seeds, batch.images, strict=True) if seed not in batch.blanked}
        if batch.blanked:
            self.record["blanked"] = format_seeds(self.blanked.union(batch.blanked))
        for seed, image in kept.items():
            if seed in batch.traces:
                with atomic(trace_path(self.folder, seed)) as partial, partial.open("wb") as file:
                    np.save(file, batch.traces[seed])
            own = {"seed": seed} | ({"class": plan.classes[plan.label_of(seed)]} if plan.labels else {})
            text = self.text | own
            if plan.prompts:  # its own alone, so that the image can be drawn again with no file of prompts
                text = {name: value for name, value in text.items() if name != "prompts"}
                text["prompt"] = plan.prompt_of(seed)
            save_png(Image.fromarray(image), self.folder / image_name(seed), text)
        self.finished.update(kept)

        def running_mean(before: float | None, batch_mean: float) -> float:
            share = len(kept) / max(len(self.finished), 1)
            return batch_mean if before is None else before + (batch_mean - before) * share

        seconds = running_mean(self.record["seconds_per_image"], batch.seconds / len(batch.seeds))
        self.record |= {"seconds_per_image": seconds, "sigmas": [float(f"{sigma:.4g}") for sigma in batch.sigmas]}
        if batch.outcome:
            nearness = running_mean(self.record.get("outcome", {}).get("nearness"), batch.outcome["nearness"])
            self.record["outcome"] = batch.outcome | {"nearness": nearness}
        self._write_record()

    def finish(self, unguided: Run | None) -> Run:
        """Write the grid and npz of the whole folder, and return the images that the plan asked for."""
        seeds = self._unblanked_seeds()
        run, stale = Run(self.folder), self.folder / ".samples.npz.stale"
        pairs = sorted(set(seeds).intersection(unguided.seeds)) if unguided else []
        shown = [Run(unguided.folder, pairs), Run(self.folder, pairs)] if unguided and pairs else [run]
        save_png(overview(shown), run.grid, self.text | {"seeds": format_seeds(shown[-1].seeds[:GRID_IMAGES])})
        if (self.plan.settings.npz or stale.exists()) and not (self.folder / "samples.npz").exists():
            write_npz(run, self.folder / "samples.npz")
        stale.unlink(missing_ok=True)
        return Run(self.folder, seeds)

    def _unblanked_seeds(self) -> list[int]:
        blanked = self.blanked.intersection(self.plan.seeds)
        if len(blanked) == len(self.plan.seeds):
            raise RepgError("The model's safety checker blanked every image. Use another prompt or other seeds.")
        if blanked:
            text = "The model's safety checker blanked seeds %s of %s, so they are neither saved nor scored."
            log.warning(text, format_seeds(blanked), self.folder)
        return [seed for seed in self.plan.seeds if seed not in blanked]

    def _write_record(self) -> None:
        write_text(self.folder / RECORD, json.dumps(self.record, indent=1) + "\n")

    def _check_same(self, existing: dict[str, Any]) -> None:
        old, new = distinguishing(existing), distinguishing(self.record)
        changed = [name for name in new | old if old.get(name) != new.get(name)]
        if "recipe" in changed and existing["settings"].get("rule") == new.get("rule"):
            raise RepgError(
                f"{self.folder} was guided by an earlier recipe, which this repg no longer has, so more images would "
                "not match it. It still opens, scores and compares. Sample into another folder with -o."
            )
        if changed or any(existing[key] != self.record[key] for key in ("classes", "labels")):
            name = next((name for name in changed if name not in ("recipe", "bank")), "bank")
            how = f"{name} was {old.get(name)}, not {new.get(name)}" if changed else "its classes differ"
            raise RepgError(f"{self.folder} holds a run with other settings ({how}). Choose another folder with -o.")
