"""From --vary to the list of settings that a comparison samples."""

import csv
import difflib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import PurePath

from ..settings.run import Settings
from ..system import limits
from ..system.errors import RepgError

_ALIASES = {"bank": "prototypes", "selection": "select", "gamma": "strength", "h": "temperature", "class": "classes"}
_FIXED = {
    "seeds",
    "classes",
    "class_names",
    "device",
    "batch",
    "compile",
    "npz",
}  # pairing needs them, or they are moot


@dataclass(frozen=True)
class Variant:
    name: str
    settings: Settings


def parse_vary(text: str) -> tuple[str, list[str]]:
    """ "k=1,5" gives ("k", ["1", "5"]). A value with a comma goes in double quotes."""
    typed, _, listed = text.partition("=")
    name = typed.strip().lstrip("-").lower().replace("-", "_")
    name, options = _ALIASES.get(name, name), [field.name for field in fields(Settings) if field.name not in _FIXED]
    if name in _FIXED:
        raise RepgError(f"{typed.strip()} cannot be varied: all variants share it. Run one comparison for each value.")
    if name not in options:
        near = difflib.get_close_matches(name, options, n=3) or ["strength", "rule", "loss", "k", "steps"]
        raise RepgError(f"--vary knows no option {typed!r}. Try {' or '.join(near)}, as in --vary strength=0.1,0.2.")
    values = [value.strip() for value in next(csv.reader([" ".join(listed.splitlines())], skipinitialspace=True), [])]
    if not values or not all(values):
        raise RepgError(f"--vary {text!r} has an empty value. Write it as {name}=A,B.")
    return name, list(dict.fromkeys(values))


def list_variants(base: Settings, vary: Sequence[str]) -> list[Variant]:
    """The unguided baseline, then every combination of the varied values; with `control`, each has a random twin."""
    parsed = [parse_vary(text) for text in vary]
    axes = dict(parsed)
    if len(axes) < len(parsed):
        raise RepgError("One option is varied twice. Give all its values in one --vary.")
    limits.check(math.prod(map(len, axes.values())), limits.VARIANTS, "The number of variants", "Vary less at once.")
    variants = []
    for values in itertools.product(*axes.values()):
        changes = dict(zip(axes, values, strict=True))
        name = ", ".join(
            f"{key}={value if key == 'prompt' else PurePath(value).name}" for key, value in changes.items()
        )
        variants.append(Variant(name or "guided", replace(base, **{"control": False} | changes)))  # type: ignore[arg-type]
    controls = [
        Variant(f"random control, {v.name}" if axes else "random control", replace(v.settings, control=True))
        for v in variants
        if base.control and v.settings.strength != 0
    ]
    baseline = replace(
        variants[0].settings, strength=0, control=False, classifier_guidance="none" if base.classifier else None
    )
    return [Variant("unguided", baseline), *variants, *controls]
