"""Lists of seeds, as people type them."""

import operator
import re
from collections.abc import Iterable
from typing import Any

from ..system import limits
from ..system.errors import RepgError, explained


def parse_seeds(text: str) -> list[int]:
    """ "0-3,7" gives [0, 1, 2, 3, 7]."""
    ranges = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,20})\s*(?:-\s*([0-9]{1,20})\s*)?", part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise RepgError(f"{part!r} is not a seed or a rising range of seeds. Write them as 0-15 or 1,5,10-12.")
        limits.check(int(match[2] or match[1]), limits.LARGEST_SEED, "A seed", "Use smaller seeds.")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    limits.check(sum(map(len, ranges)), limits.SEEDS, "The number of seeds", "Split the run.")
    return sorted({seed for seeds in ranges for seed in seeds})


def seeds_text(value: Any) -> str:
    """Text, a seed or several seeds, as checked text."""
    if not isinstance(value, str):
        with explained(f"--seeds cannot be {value!r}", "Give whole numbers."):
            value = format_seeds(map(operator.index, value if isinstance(value, Iterable) else [value]))
    parse_seeds(value)
    return str(value)


def format_seeds(seeds: Iterable[int]) -> str:
    """The inverse of parse_seeds."""
    spans: list[list[int]] = []
    for seed in sorted(set(seeds)):
        if spans and seed == spans[-1][1] + 1:
            spans[-1][1] = seed
        else:
            spans.append([seed, seed])
    return ",".join(f"{first}-{last}" if last > first else str(first) for first, last in spans)
