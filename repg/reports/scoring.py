"""From rows of images to a comparison with its scores."""

from collections.abc import Sequence

from ..metrics.evaluation import Evaluator
from ..metrics.fit_checks import check_count
from ..system.errors import RepgError
from ..system.progress import Progress
from .pairing import align
from .results import Comparison
from .rows import Row
from .traces import incoherence


def score_comparison(given: list[Row], evaluator: Evaluator | None, progress: Progress) -> Comparison:
    if evaluator:
        prepare_rows(given, evaluator)
    rows, notes = align(given, progress)
    if evaluator is None:
        return Comparison(rows, None, notes)
    baseline = rows[0]
    for row in rows:
        has_twin = row is not baseline and row.is_paired_with(baseline)
        row.scores = evaluator.score(row.images, baseline.images if has_twin else None)
        if row.run and evaluator.reference.images:
            row.incoherence = incoherence(row.run, evaluator.scorers[0])
    return Comparison(rows, evaluator.reference.name, notes + _merged_notes(rows))


def prepare_rows(rows: list[Row], evaluator: Evaluator) -> None:
    check_one_size([row.sizes for row in rows])
    for row in rows:
        check_count(len(row.images), row.name)
    for row in rows:
        evaluator.prepare(row.sizes, row.images.labels, indexed=bool(row.run), as_row=True)


def check_one_size(sizes_by_row: Sequence[set[tuple[int, int]]]) -> None:
    """Photos of mixed sizes have no one resolution, so they are let through."""
    sizes = sorted({size for sizes in sizes_by_row if len(sizes) == 1 for size in sizes})
    if len(sizes) > 1:
        listed = " and ".join(f"{width}x{height}" for width, height in sizes[:2])
        raise RepgError(f"The rows' image sizes differ ({listed}), which moves every score. Compare rows of one size.")


def _merged_notes(rows: list[Row]) -> list[str]:
    """Each once, after the names of its rows unless it holds for all."""
    owners: dict[str, list[str]] = {}
    for row in rows:
        for note in row.scores.notes if row.scores else ():
            owners.setdefault(note, []).append(row.name)
    return [note if len(names) == len(rows) else f"{'; '.join(names)}: {note}" for note, names in owners.items()]
