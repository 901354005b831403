"""An option is a dataclass field with its help text and bounds."""

import math
import os
from dataclasses import Field, field
from typing import Any

from ..system.errors import RepgError
from .seeds import format_seeds


def option(kind: type, text: str, default: Any = None, **details: Any) -> Any:
    """`details`: choices, least and most (for numbers), many (if repeatable)."""
    return field(default=default, metadata={"kind": kind, "help": text, **details})


def flag_named(name: str) -> str:
    """The command line's spelling of a setting."""
    return "--class" if name == "classes" else f"--{name.replace('_', '-')}"


def checked(setting: Field[Any], value: Any) -> Any:
    """The value as its field's type. Text is converted, so that --vary and Python accept the same things."""
    details, kind, flag = setting.metadata, setting.metadata["kind"], flag_named(setting.name)
    if details.get("many"):
        return tuple(map(str, [value] if isinstance(value, str | int) else value or ()))
    if setting.name == "seeds" and not isinstance(value, str):
        return format_seeds([value] if isinstance(value, int) else value)
    if value is None or kind is str:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if value is not None and value not in details.get("choices", [value]):
            raise RepgError(f"{flag} cannot be {value!r}. Use one of: {', '.join(details['choices'])}.")
        return value
    try:
        value = {"true": True, "false": False}[str(value).lower()] if kind is bool else kind(str(value))
    except (KeyError, ValueError):
        expected = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise RepgError(f"{flag} cannot be {value!r}. Give {expected}.") from None
    least, most = details.get("least", 0), details.get("most", math.inf)
    if not least <= value <= most or value == math.inf:
        bounds = f"from {least} to {most:,}" if most < math.inf else f"of at least {least}"
        raise RepgError(f"{flag} cannot be {value}. Give a finite number {bounds}.")
    return value
