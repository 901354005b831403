"""How labels are spelt, compared and ordered."""

import re
import unicodedata
from collections.abc import Iterable


def composed(text: str) -> str:
    """macOS stores accents apart from their letters, and Linux allows names that are not text at all."""
    return text if text.isascii() else unicodedata.normalize("NFC", text.encode(errors="replace").decode())


def tidy(label: str) -> str:
    """With single spaces, and without the ".0" that spreadsheets give to whole numbers."""
    return re.sub(r"^([0-9]+)[.,]0+$", r"\1", " ".join(composed(label).split()))


def fold(name: str) -> str:
    """The same for all the ways to type a name."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())


def are_numbers(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"[0-9]{1,9}", name) for name in names)


def in_order(names: set[str]) -> tuple[str, ...]:
    """The order of a source's classes, the same on every file system: numeric, or else by code point."""
    return tuple(sorted(sorted(names), key=int) if are_numbers(names) else sorted(names))
