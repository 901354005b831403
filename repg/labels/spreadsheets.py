"""Reading label tables and class lists as spreadsheets and Windows save them."""

import csv
import io
from pathlib import Path

from ..system.errors import explained

_DELIMITERS = ",;\t|"


def read_rows(path: Path, columns: bool = True) -> list[tuple[int, list[str]]]:
    """(line number, trimmed cells) for each row that is not blank. Without `columns`, a line is one cell."""
    with explained(f"Could not read {path}", "Check the path, and save the file as UTF-8 (in Excel: CSV UTF-8)."):
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise ValueError("it is not UTF-8 text")
        delimiter = _delimiter(text) if columns else "\t"
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [(line, cells) for line, cells in rows if any(cells)]


def _delimiter(text: str) -> str:
    """The delimiter that splits the most lines. csv.Sniffer is misled by titles and by letters common to all paths."""
    lines = text[:65536].splitlines()
    return max(_DELIMITERS, key=lambda mark: sum(len(cells) > 1 for cells in csv.reader(lines, delimiter=mark)))
