"""Comparing variants of one run, or finished runs, on the same seeds."""

import json
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..metrics.estimate import Estimate
from ..metrics.evaluation import Evaluator
from ..metrics.fit_checks import check_count
from ..runs.plan import Plan, make_plan
from ..runs.sampling_job import carry_out
from ..settings.evaluation import Evaluation
from ..settings.run import Settings
from ..settings.seeds import parse_seeds
from ..sources import ImageArray, Labels, Run, open_images
from ..sources.run_folder import TRACED_SEEDS, read_trace, trace_frames
from ..system import processes
from ..system.errors import RepgError
from ..system.files import StrPath, sole_writer, write_text
from ..system.progress import Progress, silent
from . import page, table
from .results import Comparison, Row
from .variants import list_variants


def compare(
    settings: Settings,
    vary: Sequence[str],
    output: StrPath,
    reference: StrPath | None = None,
    evaluation: Evaluation | None = None,
    progress: Progress = silent,
) -> Comparison:
    """Sample each variant of `settings`, such as "strength=0.1,0.2", beside an unguided baseline; then report."""
    variants = list_variants(settings, [vary] if isinstance(vary, str) else vary)
    real = None if reference is None else open_images(reference)
    if real:
        check_count(len(parse_seeds(settings.seeds)), "each variant")
    named: dict[str, tuple[str, Plan]] = {}
    for variant in variants:
        plan = make_plan(variant.settings, progress)
        named.setdefault(plan.identity, (variant.name, plan))
    if len(named) < 2:
        raise RepgError(
            "There is nothing to compare: every variant is the same unguided run. Give a strength, or --vary."
        )

    plans, models = [plan for _, plan in named.values()], _LastModel()
    evaluator = None
    if real:
        guides = [plan.description.get("encoder") for plan in plans]
        evaluator = Evaluator(real, evaluation or Evaluation(), guides, settings.device, progress)
        for plan in plans:
            evaluator.prepare(_image_size(plan), Labels(plan.classes, np.array(plan.labels)) if plan.labels else None)
    rows = []
    for name, plan in named.values():
        folder = _run_folder(Path(output), name, plan)
        rows.append(Row(name, carry_out(plan, folder, partial(models.load, plan), partial(_prefixed, progress, name))))
    del models
    return _report(rows, Path(output), evaluator, [])


def compare_runs(
    finished: Sequence[Run | StrPath],
    output: StrPath,
    reference: StrPath | None = None,
    evaluation: Evaluation | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Comparison:
    """Compare finished runs on the seeds that they share. The first is the baseline."""
    runs = [run if isinstance(run, Run) else Run(run) for run in finished]
    if len(runs) < 2:
        raise RepgError("A comparison needs two runs. Give another, or none to sample the variants.")
    seeds = sorted(set.intersection(*(set(run.seeds) for run in runs)))
    if not seeds:
        raise RepgError("The runs share no seed, so nothing can be paired. Sample them with the same --seeds.")
    sizes = {size for run in runs for size in run.sizes()}
    if len(sizes) > 1:
        raise RepgError("The runs' image sizes differ, so they cannot be paired. Compare runs of one size.")
    notes = [f"Only the {len(seeds):,} seeds that all runs share are used."] * any(
        len(run) > len(seeds) for run in runs
    )
    rows = [Row(run.name, Run(run.folder, seeds)) for run in runs]
    evaluator = None
    if reference is not None:
        guides = [run.settings.get("encoder") for run in runs]
        evaluator = Evaluator(open_images(reference), evaluation or Evaluation(), guides, device, progress)
        check_count(len(seeds), "each run")
        for row in rows:
            evaluator.prepare(sizes, row.run.labels)
    return _report(rows, Path(output), evaluator, notes)


def _report(rows: list[Row], output: Path, evaluator: Evaluator | None, notes: list[str]) -> Comparison:
    names = [row.name for row in rows]
    for place, row in enumerate(rows, 1):
        row.name += f" ({place})" * (names.count(row.name) > 1)  # files in different folders may share a name
    if evaluator:
        for row in rows:
            row.scores, row.incoherence = evaluator.score(row.run), _incoherence(row, evaluator)
        said = [row.scores.notes for row in rows if row.scores]
        for row, own in zip(rows, said, strict=True):
            notes += [note if all(note in others for others in said) else f"{row.name}: {note}" for note in own]
        judges = [f"; classes judged by {row.scores.judge}" for row in rows if row.scores and row.scores.judge]
        counts = f"{len(rows[0].run):,} images a variant against {len(evaluator.reference):,} real ones"
        notes = [f"{counts}, on {evaluator.network_name}{''.join(judges[:1])}.", table.LEGEND, *notes]
    comparison = Comparison(rows, evaluator.reference.name if evaluator else None, list(dict.fromkeys(notes)))
    processes.on_main(lambda: _write(comparison, output))
    return comparison


def _write(comparison: Comparison, output: Path) -> None:
    files = {
        "results.json": json.dumps(comparison.to_dict(), indent=2) + "\n",
        "results.csv": "\ufeff" + table.as_csv(comparison),  # Excel reads UTF-8 only after this mark
        "results.md": table.as_markdown(comparison),
        "results.tex": table.as_latex(comparison),
        "report.html": page.render(comparison),
    }
    with sole_writer(output):
        for name, text in files.items():
            write_text(output / name, text)


def _incoherence(row: Row, evaluator: Evaluator) -> dict[float, Estimate]:
    """Definition 4.1, as the distance between the predicted x0 at each traced step and the reference."""
    traces = [trace for seed in row.run.seeds[:TRACED_SEEDS] if (trace := read_trace(row.run.folder, seed)) is not None]
    if len(traces) < 4:
        return {}
    frames, steps = np.stack(traces, axis=1), row.run.settings.get("steps", 0)
    images = ImageArray(np.concatenate(list(frames)), name="predicted x0")
    kept = trace_frames(steps) if len(trace_frames(steps)) == len(frames) else range(len(frames))
    times = [(step + 1) / (kept[-1] + 1) for step in kept]
    return dict(zip(times, evaluator.kid_of_parts(images, len(frames)), strict=True))


def _run_folder(output: Path, name: str, plan: Plan) -> Path:
    """Any earlier comparison's run with these settings, whatever it was called there."""
    readable = re.sub(r"[^A-Za-z0-9.]+", "-", name).strip("-.")[:60]
    return processes.on_main(
        lambda: min(output.glob(f"*-{plan.identity}"), default=output / f"{readable}-{plan.identity}")
    )


def _image_size(plan: Plan) -> set[tuple[int, int]]:
    if plan.settings.resolution:
        width, height = map(int, plan.settings.resolution.split("x"))
        return {(width, height)}
    return {plan.model.image_size} if plan.model.image_size else set()


def _prefixed(progress: Progress, name: str, task: str, done: int, total: int) -> None:
    progress(f"{task} {name}", done, total)


class _LastModel:
    """Variants mostly share a model, which is then loaded once."""

    def __init__(self) -> None:
        self._kept: dict[object, Any] = {}

    def load(self, plan: Plan) -> Any:
        key = plan.model.identity, plan.settings.vae, plan.hardware
        if key not in self._kept:
            self._kept.clear()
            self._kept[key] = plan.model.load(plan.hardware)
        return self._kept[key]
