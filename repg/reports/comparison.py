"""Comparing variants of one run, finished runs, or any tool's images."""

import gc
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..metrics.evaluation import Evaluator
from ..metrics.fit_checks import check_count
from ..runs.loading import load_for, loading_key
from ..runs.plan import Plan, make_plan
from ..runs.sampling_job import carry_out
from ..settings.evaluation import Evaluation
from ..settings.run import Settings
from ..settings.seeds import parse_seeds
from ..sources import Images, ImageSet, Labels, open_images
from ..system import processes
from ..system.errors import RepgError
from ..system.files import StrPath
from ..system.progress import Progress, silent
from .names import numbered_where_equal, short_names
from .nearness import add_nearness
from .output import write_report
from .results import Comparison
from .rows import Row
from .scoring import check_one_size, prepare_rows, score_comparison
from .variants import NamedRows, Source, list_named_rows, list_variants


def compare(
    settings: Settings,
    vary: Sequence[str] | NamedRows,
    output: StrPath,
    reference: Images | None = None,
    evaluation: Evaluation | None = None,
    progress: Progress = silent,
) -> Comparison:
    """Sample each variant of `settings` beside an unguided baseline; then report.

    `vary` is a list such as ["strength=0.1,0.2"], or names each row: {"gentle": {"strength": 0.1}, "theirs":
    {"source": "samples.npz"}}.
    """
    entries = _plan_rows(settings, vary, progress)
    plans = [entry for _, entry in entries if isinstance(entry, Plan)]
    given = [Row(name, entry) for name, entry in entries if not isinstance(entry, Plan)]
    evaluator = None
    if reference is not None:
        guides = [plan.description.get("encoder") for plan in plans] + [row.settings.get("encoder") for row in given]
        evaluator = Evaluator(reference, evaluation or Evaluation(), guides, settings.device, progress)
        check_one_size([*map(_image_size, plans), *(row.sizes for row in given)])
        prepare_rows(given, evaluator)
        for plan in plans:
            check_count(len(parse_seeds(plan.settings.seeds)), "each variant")
            labels = Labels(plan.classes, np.array(plan.labels)) if plan.labels else None
            evaluator.prepare(_image_size(plan), labels, indexed=True, as_row=True)
    return _report(_sample_rows(entries, Path(output), progress), Path(output), evaluator, progress, plans)


def compare_runs(
    finished: Sequence[Images] | Mapping[str, Images],
    output: StrPath,
    reference: Images | None = None,
    evaluation: Evaluation | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Comparison:
    """Compare finished runs, or any sources of images. The first is the baseline. A mapping names the rows."""
    sources = list(finished.values() if isinstance(finished, Mapping) else finished)
    if len(sources) < 2:
        raise RepgError("A comparison needs two runs or sources. Give another, or none to sample the variants.")
    sets = [open_images(source) for source in sources]
    names = list(map(str, finished)) if isinstance(finished, Mapping) else _source_names(sources, sets)
    rows = [Row(name, images) for name, images in zip(numbered_where_equal(names), sets, strict=True)]
    evaluator = None
    if reference is not None:
        guides = [row.settings.get("encoder") for row in rows]
        evaluator = Evaluator(reference, evaluation or Evaluation(), guides, device, progress)
    return _report(rows, Path(output), evaluator, progress)


def _report(
    rows: list[Row], output: Path, evaluator: Evaluator | None, progress: Progress, plans: Sequence[Plan] = ()
) -> Comparison:
    comparison = score_comparison(rows, evaluator, progress)
    if evaluator is None:
        add_nearness(comparison, plans, progress)
    processes.on_main(lambda: write_report(comparison, output))
    return comparison


def _plan_rows(
    settings: Settings, vary: Sequence[str] | NamedRows, progress: Progress
) -> list[tuple[str, Plan | ImageSet]]:
    """Each row's name, and its plan or its images. Variants that would draw the same images are one row."""
    planner = _Planner(progress)
    if isinstance(vary, Mapping):
        listed = list_named_rows(settings, vary, planner.identity)
    else:
        listed = [*list_variants(settings, [vary] if isinstance(vary, str) else vary, planner.identity)]
    entries: dict[object, tuple[str, Plan | ImageSet]] = {}
    for place, row in enumerate(listed):
        if isinstance(row, Source):
            entries[place] = row.name, open_images(row.images)
        else:
            plan = planner.plan(row.settings)
            entries.setdefault(plan.identity, (row.name, plan))
    if len(entries) < 2:
        raise RepgError("There is nothing to compare: all the rows are one. Give a strength, --vary or another row.")
    names = numbered_where_equal([name for name, _ in entries.values()])
    return [(name, entry) for name, (_, entry) in zip(names, entries.values(), strict=True)]


def _sample_rows(entries: list[tuple[str, Plan | ImageSet]], output: Path, progress: Progress) -> list[Row]:
    models = _LastModel()

    def sampled(name: str, plan: Plan) -> ImageSet:
        folder = _run_folder(output, name, plan)
        return carry_out(plan, folder, partial(models.load, plan), partial(_prefixed, progress, name))

    return [Row(name, sampled(name, entry) if isinstance(entry, Plan) else entry) for name, entry in entries]


def _source_names(sources: Sequence[object], sets: Sequence[ImageSet]) -> list[str]:
    """Their own names; or, for files that share one, the ends of their paths."""
    names = [images.name for images in sets]
    paths = [
        os.path.abspath(source) if isinstance(source, str | os.PathLike) and names.count(name) > 1 else name
        for source, name in zip(sources, names, strict=True)
    ]
    return short_names(paths)


def _run_folder(output: Path, name: str, plan: Plan) -> Path:
    """Any earlier comparison's run with these settings, whatever it was called there."""
    readable = re.sub(r"[^A-Za-z0-9.]+", "-", name).strip("-.")[:60]
    return processes.on_main(
        lambda: min(output.glob(f"*-{plan.identity}"), default=output / f"{readable}-{plan.identity}")
    )


def _image_size(plan: Plan) -> set[tuple[int, int]]:
    size = plan.settings.image_size or plan.model.image_size
    return {size} if size else set()


def _prefixed(progress: Progress, name: str, task: str, done: int, total: int) -> None:
    progress(f"{task} {name}", done, total)


class _Planner:
    """Naming rows asks for some plans several times, and making one may mean building a bank."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._plans: dict[object, Plan] = {}

    def plan(self, settings: Settings) -> Plan:
        values = [getattr(settings, field.name) for field in fields(settings)]
        key = tuple(value if isinstance(value, str | int | float | tuple) else id(value) for value in values)
        if key not in self._plans:
            self._plans[key] = make_plan(settings, self._progress)
        return self._plans[key]

    def identity(self, settings: Settings) -> str:
        return self.plan(settings).identity


class _LastModel:
    """Variants mostly share a model, which is then loaded once."""

    def __init__(self) -> None:
        self._kept: dict[object, Any] = {}

    def load(self, plan: Plan) -> Any:
        key = loading_key(plan)
        if key not in self._kept:
            self._kept.clear()
            gc.collect()  # hooks tie a pipeline into cycles, which would keep its weights on the device
            self._kept[key] = load_for(plan)
        return self._kept[key]
