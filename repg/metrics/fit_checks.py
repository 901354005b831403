"""Whether samples and a reference can be compared, found out before any slow work."""

import numpy as np

from ..labels.classes import ClassList, are_numbers
from ..settings.seeds import parse_seeds
from ..sources import ImageSet, Labels, Run
from ..sources.run_folder import finished_seeds
from ..system.errors import RepgError
from .precision_recall import NEIGHBOURS


def check_count(count: int, name: str) -> None:
    if count <= NEIGHBOURS:
        raise RepgError(f"Too few images: {name} has {count}. Give at least {NEIGHBOURS + 1}.")


def check_sizes(sizes: set[tuple[int, int]], reference: ImageSet) -> None:
    """Resolution moves every score. Photos of mixed sizes have no one resolution, so they are let through."""
    real = reference.sizes()
    if len(sizes) == len(real) == 1 and sizes != real:
        (width, height), (real_width, real_height) = sizes.copy().pop(), real.pop()
        raise RepgError(
            f"Image sizes differ: the samples are {width}x{height} and the reference is {real_width}x{real_height}. "
            "Give a reference of the samples' size, or --resize-reference."
        )


def shortfalls(images: ImageSet, readable: ImageSet) -> list[str]:
    """A note for each way in which a set has fewer images than it seems to."""
    notes = []
    if isinstance(images, Run) and images.record.get("seeds"):
        finished = finished_seeds(images.folder)
        planned = {*parse_seeds(images.record["seeds"]), *finished}
        if len(images) == len(finished) < len(planned):
            notes.append(f"The run is unfinished, with {len(finished):,} of its {len(planned):,} images.")
    if len(readable) < len(images):
        notes.append(f"Left out as unreadable: {len(images) - len(readable):,} of {len(images):,} images.")
    return notes


def has_classes(reference: Labels | None) -> bool:
    return reference is not None and len(np.unique(reference.indexes)) > 1


def reference_classes(
    samples: Labels | None, reference: Labels | None, indexed: bool
) -> tuple[np.ndarray | None, str | None]:
    """For each class of the samples, its index in the reference; and a note on how that went.

    `indexed` says that the samples' class list is a model's whole list, which a reference's numbers may index.
    """
    if reference is None or not has_classes(reference):
        return None, "The reference has no class labels, so there are no class scores."
    if samples is None:
        return None, "The samples have no class labels, so there are no scores by class."
    names, real, note = samples.classes, reference.classes, None
    if are_numbers(names) != are_numbers(real):
        numbers, words = (names, real) if are_numbers(names) else (real, names)
        fits = len(numbers) == len(words) or (indexed and numbers is real)
        if not fits or max(map(int, numbers)) >= len(words):
            return (
                None,
                "One side's labels are numbers that do not fit the other's names, so there are no class scores.",
            )
        named = tuple(words[int(number)] for number in numbers)
        names, real = (named, real) if numbers is names else (names, named)
        note = f"Numeric labels were read as places in the other side's classes ({numbers[0]} is {named[0]})."
    known = ClassList(real, "the reference")
    matches = np.array([-1 if (match := known.match(name)) is None else match for name in names])
    if missing := [names[index] for index in np.unique(samples.indexes) if matches[index] < 0]:
        return None, f"The reference has no class {missing[0]!r}, so there are no class scores."
    return matches, note
