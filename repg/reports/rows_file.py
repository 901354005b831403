"""A TOML file with a table for each row of a comparison."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import tomlkit

from ..settings.run import Settings
from ..system.errors import RepgError, explained
from ..system.files import StrPath
from .variants import NamedRows, option_named

_REPEATABLE = {field.name for field in fields(Settings) if field.metadata.get("many")}


def read_rows(path: StrPath) -> NamedRows:
    with explained(f"Could not read {path}", 'Give a TOML file with a table for each row, such as ["CFG 2"].'):
        tables = tomlkit.parse(Path(path).expanduser().read_text(encoding="utf-8-sig")).unwrap()
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise RepgError(f'In {path}, {name} is in no row. Put it under a name in brackets, such as ["CFG 2"].')
    return {name: {key: _as_typed(name, key, value) for key, value in table.items()} for name, table in tables.items()}


def _as_typed(row: str, key: str, value: Any) -> str | list[str]:
    """As on the command line, so that the settings check it in the same way."""
    if isinstance(value, dict):
        raise RepgError(f'The row {row!r} has a table inside it. If its name has a dot, quote it: ["{row}.{key}"].')
    if not isinstance(value, list):
        return str(value)
    if key != "source" and option_named(key) not in _REPEATABLE:
        raise RepgError(f"The row {row!r} has a list for {key}. Give each value a row of its own.")
    return [str(item) for item in value]
