"""A CSV of image paths and labels."""

import re
import unicodedata
from pathlib import Path

from ..labels.spreadsheets import read_rows
from ..system.errors import RepgError
from .base import Labels
from .image_files import ImageFiles, is_image_name

_LABEL_HEADING = re.compile(r"(labels?|class(es)?|category|synset|wnid)([ _-]?(name|id))?", re.IGNORECASE)

Rows = list[tuple[int, list[str]]]


def open_table(path: Path) -> ImageFiles:
    """Paths are relative to the table. The rows above the first path are its title and headings."""
    rows = read_rows(path)
    cells = ((row, column, cell) for row, (_, line) in enumerate(rows) for column, cell in enumerate(line))
    first, path_column = next(((row, column) for row, column, cell in cells if _is_path(cell)), (None, 0))
    if first is None:
        raise RepgError(f"No cell of {path} names an image file. Write one row for each image: path,label.")
    headings, rows = rows[first - 1][1] if first else [], rows[first:]
    label_column = _label_column(path, headings, rows, path_column)

    entries = []
    for line, row in rows:
        row = row + [""] * (max(path_column, label_column or 0) + 1 - len(row))
        if row[: len(headings)] == headings and headings:  # joined tables repeat their headings
            continue
        file = row[path_column].replace("\\", "/")
        label = "" if label_column is None else _clean_label(row[label_column])
        if not (path.parent / file).is_file():
            raise RepgError(f"{path}, line {line}: there is no file {file!r}. Give paths relative to the table.")
        if label_column is not None and not label:
            raise RepgError(f"{path}, line {line}: {file} has no label. Add one, or remove the row.")
        entries.append((file, label))
    files, labels = zip(*sorted(entries), strict=True)
    _refuse_near_twins(path, set(labels))
    return ImageFiles(path.stem, path.parent, files, None if label_column is None else Labels.from_names(labels))


def _is_path(cell: str) -> bool:
    return is_image_name(cell.replace("\\", "/").rsplit("/", 1)[-1])


def _label_column(path: Path, headings: list[str], rows: Rows, path_column: int) -> int | None:
    filled = {column for _, row in rows for column, cell in enumerate(row) if cell} - {path_column}
    headed = [column for column, heading in enumerate(headings) if _LABEL_HEADING.fullmatch(heading)]
    candidates = headed or sorted(filled)
    if len(candidates) > 1:
        raise RepgError(f"Several columns of {path} could hold the labels. Give exactly one the heading 'label'.")
    return candidates[0] if candidates else None


def _clean_label(cell: str) -> str:
    """Spreadsheets turn 3 into 3.0."""
    return re.sub(r"^([0-9]+)[.,]0+$", r"\1", " ".join(unicodedata.normalize("NFC", cell).split()))


def _refuse_near_twins(path: Path, labels: set[str]) -> None:
    seen: dict[str, str] = {}
    for label in sorted(labels):
        if (twin := seen.setdefault(label.casefold(), label)) != label:
            raise RepgError(f"{path} has the labels {twin!r} and {label!r}. Spell one class one way.")
