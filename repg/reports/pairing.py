"""Choosing which of each row's images are compared."""

import numpy as np

from ..metrics.fit_checks import shortfalls
from ..metrics.views import part_of, readable_part
from ..sources import ImageSet, Run
from ..system.progress import Progress
from .rows import Row


def align(rows: list[Row], progress: Progress) -> tuple[list[Row], list[str]]:
    """The rows cut to readable images, to shared seeds where they have them, and to one count; and notes on that.

    The count matters because FID, recall and coverage all improve with more images.
    """
    readable = [readable_part(row.images, progress) for row in rows]
    notes = [
        f"{row.name}: {note}" for row, part in zip(rows, readable, strict=True) for note in shortfalls(row.images, part)
    ]
    paired = _on_shared_seeds(readable)
    count = min(map(len, paired))
    if any(len(part) > count for part in readable):
        notes.append(f"Each row is cut to {count:,} images, so that their scores can be compared.")
    aligned = [Row(row.name, _cut(part, count)) for row, part in zip(rows, paired, strict=True)]
    if unpaired := [row.name for row in aligned[1:] if not row.is_paired_with(aligned[0])]:
        notes.append(f"Not known to share the first row's seeds, so compared without pairing: {'; '.join(unpaired)}.")
    return aligned, notes


def _on_shared_seeds(sets: list[ImageSet]) -> list[ImageSet]:
    """A run that has few seeds in common with the others stays whole, since pairing would cost more than it gains."""
    runs = [images for images in sets if isinstance(images, Run)]
    shared = set(runs[0].seeds) if runs else set()
    for run in runs:
        common = shared.intersection(run.seeds)
        if 2 * len(common) >= min(len(shared), len(run)):
            shared = common

    def narrowed(images: ImageSet) -> ImageSet:
        if not isinstance(images, Run) or not shared.issubset(images.seeds):
            return images
        return part_of(images, [index for index, seed in enumerate(images.seeds) if seed in shared])

    return [narrowed(images) for images in sets]


def _cut(images: ImageSet, count: int) -> ImageSet:
    """A run's classes take turns, so its first images will do. Other sources are often sorted by class."""
    if isinstance(images, Run):
        return part_of(images, range(count))
    return part_of(images, sorted(np.random.default_rng(0).permutation(len(images))[:count].tolist()))
