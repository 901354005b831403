"""Names for rows: short, free of local paths, and different from one another."""

import os
from collections.abc import Sequence
from pathlib import PurePath


def short_names(paths: Sequence[str]) -> list[str]:
    """The end of each path, with as many of its folders as it takes to tell it from the others."""
    parts = [tuple(part for part in PurePath(path).parts if part != PurePath(path).anchor) for path in paths]

    def shortest(own: tuple[str, ...]) -> str:
        depth = 1
        while depth < len(own) and any(other != own and other[-depth:] == own[-depth:] for other in parts):
            depth += 1
        return "/".join(own[-depth:])

    return [shortest(own) or path for own, path in zip(parts, paths, strict=True)]


def value_names(option: str, values: Sequence[object]) -> list[str]:
    """For the values that an option takes in several rows."""
    texts = [_as_text(value) for value in values]
    return texts if "prompt" in option else short_names(texts)


def numbered_where_equal(names: Sequence[str]) -> list[str]:
    return [f"{name} ({place})" if names.count(name) > 1 else name for place, name in enumerate(names, 1)]


def _as_text(value: object) -> str:
    if value is None:
        return "default"
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, str | int | os.PathLike):
        return str(value)
    if isinstance(value, tuple | list):
        return "+".join(map(_as_text, value)) or "none"
    return getattr(value, "__name__", type(value).__name__)
