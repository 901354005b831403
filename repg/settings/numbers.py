"""Ranges and lists of numbers, as people type them."""

import math
import re
from typing import Any

from ..system.errors import RepgError


def parse_range(value: Any) -> tuple[float, float]:
    """ "0.1-8" or (0.1, 8)."""
    try:
        low, high = map(float, re.split(r"(?<![eE])-", value) if isinstance(value, str) else value)
        if not 0 <= low < high:
            raise ValueError
    except (TypeError, ValueError):
        raise RepgError(f"{value!r} is not a rising range of noise levels. Write it as 0.1-8.") from None
    return low, high


def range_text(value: Any) -> str:
    return "{}-{}".format(*parse_range(value))


def optional_range_text(value: Any) -> str | None:
    """ "none" lets --vary and --from take a range away."""
    return None if isinstance(value, str) and value == "none" else range_text(value)


def parse_weights(value: Any) -> list[float]:
    """ "2,1,1" or [2, 1, 1]."""
    try:
        weights = [float(part) for part in (value.split(",") if isinstance(value, str) else value)]
        if not (all(0 <= weight < math.inf for weight in weights) and any(weights)):
            raise ValueError
    except (TypeError, ValueError):
        raise RepgError(f"{value!r} is not a list of weights. Give one for each photo, such as 2,1,1.") from None
    return weights


def weights_text(value: Any) -> str:
    return ",".join(map(str, parse_weights(value)))
