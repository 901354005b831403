"""An option is a dataclass field with its help text and bounds."""

import math
import os
from collections.abc import Iterable
from dataclasses import Field, dataclass, field, fields
from typing import Any, TypeVar

from ..system.errors import RepgError

Kind = TypeVar("Kind", bound="Options")


def option(kind: type, text: str, default: Any = None, **details: Any) -> Any:
    """The `details`:

    choices, or least and most: what it may be.
    many: it can be repeated. Numbers and paths become text, unless only_text is set.
    parse: turns text or a Python value into its one spelling.
    names: it may be a local file or a Python object, unless it is one of these names.
    identity=False: it does not tell runs apart, since it changes no image or only decides the bank or the labels.
    kept=False: a run's record leaves it out.
    """
    return field(default=default, metadata={"kind": kind, "help": text, **details})


@dataclass(frozen=True, kw_only=True)
class Options:
    """Text is converted, so that the command line, --vary and Python accept the same things."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            object.__setattr__(self, setting.name, _checked(setting, getattr(self, setting.name)))

    @classmethod
    def of(cls: type[Kind], **values: Any) -> Kind:
        """As the constructor, for names that a user typed."""
        known = [setting.name for setting in fields(cls)]
        if unknown := [name for name in values if name not in known]:
            raise RepgError(f"There is no option {unknown[0]!r}. Choose from: {', '.join(known)}.")
        return cls(**values)

    def values(self, kind: "type[Options] | None" = None) -> dict[str, Any]:
        """All the options, or those of a base class."""
        return {setting.name: getattr(self, setting.name) for setting in fields(kind or self)}


def flag_named(name: str) -> str:
    """The command line's spelling of a setting."""
    return "--class" if name == "classes" else f"--{name.replace('_', '-')}"


def as_texts(value: Any) -> tuple[str, ...]:
    """None, one value or several, as a repeatable option holds them."""
    return tuple(map(_as_text, _as_tuple(value)))


def _as_tuple(value: Any) -> tuple[Any, ...]:
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(value if several else [] if value is None else [value])


def _checked(setting: Field[Any], value: Any) -> Any:
    details, flag = setting.metadata, flag_named(setting.name)
    if details.get("many"):
        parts = _as_tuple(value)
        if details.get("only_text") and not all(isinstance(part, str) for part in parts):
            raise RepgError(f"{flag} cannot be {value!r}. Give text, or a list of texts.")
        return as_texts(parts)
    if value is None:
        return setting.default
    if "parse" in details:
        return details["parse"](value)
    if details["kind"] is not str:
        return _as_number(value, flag, **details)
    if not isinstance(value, str | os.PathLike):
        if "names" in details:
            return value
        raise RepgError(f"{flag} cannot be a {type(value).__name__}. Give text.")
    if value not in details.get("choices", [value]):
        raise RepgError(f"{flag} cannot be {value!r}. Use one of: {', '.join(details['choices'])}.")
    return _as_text(value)


def _as_text(value: object) -> str:
    """A path stays a path: Path("imagenet") is a folder, never the shipped bank of that name."""
    return os.path.join(os.curdir, value) if isinstance(value, os.PathLike) else str(value)


def _as_number(value: Any, flag: str, kind: type, least: float = 0, most: float = math.inf, **unused: Any) -> Any:
    try:
        value = {"true": True, "false": False}[str(value).lower()] if kind is bool else kind(str(value))
    except (KeyError, ValueError):
        expected = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise RepgError(f"{flag} cannot be {value!r}. Give {expected}.") from None
    if not least <= value <= most or value == math.inf:
        bounds = f"from {least} to {most:,}" if most < math.inf else f"of at least {least}"
        raise RepgError(f"{flag} cannot be {value}. Give a finite number {bounds}.")
    return value
