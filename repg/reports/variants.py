"""From --vary, or named rows, to the list of what a comparison samples or reads."""

import csv
import difflib
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from ..settings.run import Settings
from ..system import limits
from ..system.errors import RepgError
from .names import value_names

NamedRows = Mapping[str, Mapping[str, Any]]
"""For each row's name, the settings that it changes; or else its `source` of images."""

Identify = Callable[[Settings], object]
"""Gives equal values for settings that draw the same images."""

_ALIASES = {"bank": "prototypes", "selection": "select", "gamma": "strength", "h": "temperature", "class": "classes"}
# Pairing needs these to be shared, or they do not change the images.
_FIXED = {"seeds", "classes", "class_names", "device", "offload", "batch", "compile", "npz", "beside_unguided"}


@dataclass(frozen=True)
class Variant:
    name: str
    settings: Settings


@dataclass(frozen=True)
class Source:
    name: str
    images: Any


def list_variants(base: Settings, vary: Sequence[str], identify: Identify = repr) -> list[Variant]:
    """The unguided baseline, then every combination of the varied values; with `control`, each has a random twin."""
    parsed = [parse_vary(text) for text in vary]
    axes = dict(parsed)
    if len(axes) < len(parsed):
        raise RepgError("One option is varied twice. Give all its values in one --vary.")
    limits.check(math.prod(map(len, axes.values())), limits.VARIANTS, "The number of variants", "Vary less at once.")
    labels = {option: dict(zip(values, value_names(option, values), strict=True)) for option, values in axes.items()}
    # The baseline has no classifier guidance, so that sets a row apart even when it is not varied.
    shared = []
    if base.classifier_methods and "classifier_guidance" not in axes:
        shared = [f"classifier_guidance={base.classifier_guidance}"]
    variants = []
    for values in itertools.product(*axes.values()):
        changes = dict(zip(axes, values, strict=True))
        settings = _changed(base, changes)
        parts = [f"{option}={labels[option][value]}" for option, value in changes.items()]
        if _is_unguided(settings):
            name = _unguided_name(settings, axes, identify)
        else:
            name = ", ".join((parts or ["guided"] * (settings.strength != 0)) + shared)
        variants.append(Variant(name, settings))
    baseline = _unguided(variants[0].settings)
    controls = _controls(variants) if base.control else []
    return [Variant(_unguided_name(baseline, axes, identify), baseline), *variants, *controls]


def list_named_rows(base: Settings, rows: NamedRows, identify: Identify) -> list[Variant | Source]:
    """The rows in their order. If the first is guided, its unguided twin goes before it as the baseline."""
    if not rows:
        raise RepgError("There are no rows to compare. Name at least one.")
    limits.check(len(rows), limits.VARIANTS, "The number of rows", "Compare fewer at once.")
    listed = [_named_row(base, str(name), changes) for name, changes in rows.items()]
    variants = [row for row in listed if isinstance(row, Variant)]
    identities = [identify(variant.settings) for variant in variants]
    for variant, identity in zip(variants, identities, strict=True):
        if (first := variants[identities.index(identity)]) is not variant:
            raise RepgError(f"The rows {first.name!r} and {variant.name!r} draw the same images. Change or remove one.")
    listed += _controls(variants) if base.control else []
    if isinstance(listed[0], Source) or _is_unguided(listed[0].settings):
        return listed
    baseline = _unguided(listed[0].settings)
    if (identity := identify(baseline)) in identities:  # the user has named it further down
        own = variants[identities.index(identity)]
        return [own, *(row for row in listed if row is not own)]
    changed = dict.fromkeys(option_named(key) for changes in rows.values() for key in changes if key != "source")
    axes = {option: [getattr(variant.settings, option) for variant in variants] for option in changed}
    return [Variant(_unguided_name(baseline, axes, identify), baseline), *listed]


def parse_vary(text: str) -> tuple[str, list[str]]:
    """ "k=1,5" gives ("k", ["1", "5"]). A value with a comma goes in double quotes."""
    typed, _, listed = text.partition("=")
    name = option_named(typed)
    values = [value.strip() for value in next(csv.reader([" ".join(listed.splitlines())], skipinitialspace=True), [])]
    if not values or not all(values):
        raise RepgError(f"--vary {text!r} has an empty value. Write it as {name}=A,B.")
    return name, list(dict.fromkeys(values))


def option_named(typed: str) -> str:
    """The field of Settings that a user means, if rows may differ in it."""
    name = typed.strip().lstrip("-").lower().replace("-", "_")
    name, options = _ALIASES.get(name, name), [field.name for field in fields(Settings) if field.name not in _FIXED]
    if name in _FIXED:
        raise RepgError(f"{typed.strip()} cannot be varied: all variants share it. Run one comparison for each value.")
    if name not in options:
        near = difflib.get_close_matches(name, options, n=3) or ["strength", "rule", "loss", "k", "steps"]
        raise RepgError(f"There is no option {typed!r} to vary. Try {' or '.join(near)}.")
    return name


def _named_row(base: Settings, name: str, changes: Mapping[str, Any]) -> Variant | Source:
    if not name.strip() or not isinstance(changes, Mapping):
        raise RepgError(f"{name!r} is not a row. Give each row a name, and under it its options or its source.")
    if "source" in changes:
        if len(changes) > 1:
            raise RepgError(f"The row {name!r} has a source, which cannot be sampled differently. Remove its options.")
        return Source(name, changes["source"])
    try:
        return Variant(name, _changed(base, {option_named(key): value for key, value in changes.items()}))
    except RepgError as error:
        raise RepgError(f"In the row {name!r}: {error}") from error


def _changed(base: Settings, changes: Mapping[str, Any]) -> Settings:
    cleared: dict[str, Any] = {"control": False}
    for alternatives in ({"pixel", "latent"}, {"prompt", "prompts"}):
        if changes.keys() & alternatives:
            cleared |= dict.fromkeys(alternatives)
    return replace(base, **cleared | dict(changes))


def _controls(variants: list[Variant]) -> list[Variant]:
    return [
        Variant("random control" + f", {v.name}" * (v.name != "guided"), replace(v.settings, control=True))
        for v in variants
        if v.settings.strength != 0
    ]


def _is_unguided(settings: Settings) -> bool:
    return settings.strength == 0 and not settings.classifier_methods


def _unguided(settings: Settings) -> Settings:
    return replace(
        settings, strength=0, control=False, classifier_guidance="none" if settings.classifier_guidance else None
    )


def _unguided_name(settings: Settings, axes: Mapping[str, Sequence[Any]], identify: Identify) -> str:
    """With each varied option that still changes the images when nothing guides, such as CFG."""

    def changes_images(option: str, value: object) -> bool:
        try:
            return identify(_unguided(_changed(settings, {option: value}))) != identity
        except RepgError:  # the value suits only another row's model
            return True

    def as_typed(option: str) -> object:
        """So that this row spells the value as the guided rows do."""
        own, texts = getattr(settings, option), [value for value in axes[option] if isinstance(value, str)]
        return next((text for text in texts if getattr(_changed(settings, {option: text}), option) == own), own)

    identity, parts = identify(_unguided(settings)), ["unguided"]
    for option, values in axes.items():
        if any(changes_images(option, value) for value in values):
            parts.append(f"{option}={value_names(option, [as_typed(option), *values])[0]}")
    return ", ".join(parts)
