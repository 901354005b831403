"""Reading label tables and class lists as spreadsheets and Windows save them."""

import csv
import io
from contextlib import AbstractContextManager
from pathlib import Path

from ..system import limits
from ..system.errors import explained

DELIMITERS = ",;\t|"

Rows = list[tuple[int, list[str]]]
"""The line number and the trimmed cells of each row that is not blank."""


def read_file(path: Path, limit: int) -> bytes:
    with explained(f"Could not read {path}", "Check the path."):
        limits.check(
            path.stat().st_size, limit, f"The size of {path.name} in bytes", "Check that it is the right file."
        )
        return path.read_bytes()


def as_text(data: bytes, where: str) -> str:
    with _reading(where):
        if b"\0" in data:
            raise ValueError("it is not UTF-8 text")
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()


def split_rows(text: str, where: str, delimiter: str | None = None) -> Rows:
    with _reading(where):
        reader = csv.reader(io.StringIO(text), delimiter=delimiter or _delimiter(text), skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [(line, cells) for line, cells in rows if any(cells)]


def _reading(where: str) -> AbstractContextManager[None]:
    return explained(f"Could not read {where}", "Save the file as UTF-8 (in Excel: CSV UTF-8).")


def _delimiter(text: str) -> str:
    """The delimiter that splits the most lines. csv.Sniffer is misled by titles and by letters common to all paths."""
    lines = text[:65536].splitlines()

    def lines_split(mark: str) -> int:
        return sum(len(cells) > 1 for cells in csv.reader(lines, delimiter=mark))

    return max("\t;,|", key=lines_split)  # in a tie, the commas are likelier to be part of the names
