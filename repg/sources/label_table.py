"""A table of image paths and labels: CSV, a plain list, JSON lines, parquet, or StyleGAN's dataset.json."""

import io
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..labels.columns import (
    as_cell,
    choose_column,
    counts_rows,
    is_label_heading,
    is_other_heading,
    is_unheaded,
    unheaded,
)
from ..labels.spelling import are_numbers, tidy
from ..labels.spreadsheets import Rows, as_text, read_file, split_rows
from ..system import limits
from ..system.errors import RepgError, explained
from .base import Labels
from .file_kinds import IMAGES, has_suffix, is_clutter, stem
from .image_files import ImageFiles

_IMAGE_SUFFIX = f"(?:{'|'.join(map(re.escape, IMAGES))})"
_PATH_SPACE_LABEL = re.compile(rf'"?([^,;\t|"]*?{_IMAGE_SUFFIX})"? +([^,;|\s].*)', re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """For each row its line, its file and its other cells."""

    where: str
    lines: list[int]
    files: list[str]
    columns: dict[str, list[str]]

    def labels(self, asked: str | None, is_label_table: bool) -> tuple[list[str], str] | None:
        """The label of each row, and the heading of their column."""
        if (heading := choose_column(self.columns, self.where, asked, is_label_table)) is None:
            return None
        labels = self.columns[heading]
        if "" in labels:
            row = labels.index("")
            raise RepgError(f"{self.place(row)}: {self.files[row]} has no label. Add one, or remove the row.")
        seen: dict[str, str] = {}
        for label in sorted(set(labels)):
            if (twin := seen.setdefault(label.casefold(), label)) != label:
                raise RepgError(f"{self.where} has the labels {twin!r} and {label!r}. Spell one class one way.")
        return labels, heading

    def place(self, row: int) -> str:
        return f"{self.where}, line {self.lines[row]}"


def open_table(path: Path, asked: str | None = None) -> ImageFiles:
    """Paths are relative to the table."""
    table = read_table(read_file(path, limits.BYTES_PER_TABLE), str(path))
    if table is None:
        raise RepgError(f"No cell of {path} names an image file. Write one row for each image: path,label.")
    for row, file in enumerate(table.files):
        with explained(f"{table.place(row)}: could not look for the file", "Check its path."):
            if not (path.parent / file).is_file():
                raise RepgError(f"{table.place(row)}: there is no file {file!r}. Give paths relative to the table.")
    if (found := table.labels(asked, is_label_table=True)) is None:
        return ImageFiles(path.stem, path.parent, sorted(set(table.files)), None)
    files, labels = zip(*sorted(zip(table.files, found[0], strict=True)), strict=True)
    return ImageFiles(path.stem, path.parent, files, Labels.from_names(labels, origin_of(path.name, found[1])))


def origin_of(file: str, heading: str) -> str:
    return file if heading == "label" or is_unheaded(heading) else f"{heading!r} in {file}"


def read_table(data: bytes, where: str) -> Table | None:
    """None if no cell names an image. The rows above the first path are the title and headings."""
    rows = _rows(data, where)
    cells = ((row, column, cell) for row, (_, line) in enumerate(rows) for column, cell in enumerate(line))
    first, path_column = next(((row, column) for row, column, cell in cells if _is_path(cell)), (None, 0))
    if first is None:
        return None
    while first and _is_broken_row(rows, first - 1, path_column):
        first -= 1
    headings = rows[first - 1][1] if first else []
    body = [(line, row) for line, row in rows[first:] if row != headings]  # joined tables repeat their headings
    width = max(len(row) for _, row in body)
    if sum(map(bool, headings)) == 1 < width and not is_label_heading("".join(headings)):
        headings = []  # a title
    columns = [[row[place] if place < len(row) else "" for _, row in body] for place in range(width)]
    others: dict[str, list[str]] = {}
    for place, values in enumerate(columns):
        heading = headings[place] if place < len(headings) else ""
        is_index = not heading and place < path_column and (headings or counts_rows(values))  # as pandas writes
        if place != path_column and not (is_index and are_numbers(values)):
            others[heading if heading and heading not in others else unheaded(place)] = list(map(tidy, values))
    files = [file.replace("\\", "/") for file in columns[path_column]]
    return Table(where, [line for line, _ in body], files, others)


def _is_path(cell: str) -> bool:
    return has_suffix(cell, IMAGES) and not is_clutter(cell.replace("\\", "/").rpartition("/")[2])


def _is_broken_row(rows: Rows, place: int, path_column: int) -> bool:
    """Whether a row above the first path is data, which must not be lost among the headings."""
    cells, below = rows[place][1], rows[place + 1][1]
    if _has_headings(cells) or len(cells) <= path_column:
        return False
    if re.sub("[0-9]", "0", stem(cells[path_column])) == re.sub("[0-9]", "0", stem(below[path_column])):
        return True
    if sum(map(bool, cells)) < 2 and cells[path_column]:
        return False
    if any(_has_headings(above) and sum(map(bool, above)) > 1 for _, above in rows[:place]):
        return True
    later = {cell for _, row in rows[place + 1 :] for cell in row if cell}
    return bool(re.search(r"[0-9/\\]", cells[path_column])) or not later.isdisjoint(cells)


def _has_headings(cells: list[str]) -> bool:
    worded = [cell for cell in cells if re.fullmatch(r"[A-Za-z _-]+", cell)]
    return any(is_label_heading(cell) or is_other_heading(cell) for cell in worded)


def _rows(data: bytes, where: str) -> Rows:
    if has_suffix(where, ".parquet"):
        from pyarrow import parquet

        with explained(f"Could not read {where}", "Check that it is a whole parquet file."):
            return _record_rows(list(enumerate(parquet.ParquetFile(io.BytesIO(data)).read().to_pylist(), 1)))
    text = as_text(data, where)
    if has_suffix(where, ".json"):
        with explained(f"Could not read {where}", "Check that it is whole JSON."):
            return _record_rows(list(enumerate(_json_records(json.loads(text)), 1)))
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if has_suffix(where, ".jsonl"):
        return _record_rows([(number, _json_line(line, f"{where}, line {number}")) for number, line in lines])
    if 2 * sum(bool(_PATH_SPACE_LABEL.fullmatch(line)) for _, line in lines[:100]) >= len(lines[:100]):
        return [(number, _split_at_spaces(line)) for number, line in lines]
    rows = split_rows(text, where)
    for line, cells in rows:
        if any(re.search(_IMAGE_SUFFIX, cell.partition("\n")[2], re.IGNORECASE) for cell in cells if "\n" in cell):
            raise RepgError(f"{where}, line {line}: an open quote further up has swallowed this row. Close it.")
    return rows


def _split_at_spaces(line: str) -> list[str]:
    """Both the path and a worded label may have spaces of their own."""
    if not (match := _PATH_SPACE_LABEL.fullmatch(line)):
        return [line] if _is_path(line) else line.rsplit(maxsplit=1)
    return [match[1], *(match[2].split() if re.fullmatch(r"[-0-9.\s]+", match[2]) else [match[2].strip('"')])]


def _json_line(line: str, where: str) -> dict[str, Any]:
    with explained(f"Could not read {where}", "Write one JSON object on each line."):
        return dict(json.loads(line))


def _json_records(value: Any) -> list[dict[str, Any]]:
    """A list of objects, or StyleGAN's {"labels": [[path, label], ...]}."""
    items = value.get("labels") if isinstance(value, dict) else value
    if not isinstance(items, list):
        return []
    if all(isinstance(item, list) and len(item) == 2 for item in items):
        return [{"file": file, "label": label} for file, label in items]
    return items if all(isinstance(item, dict) for item in items) else []


def _record_rows(records: list[tuple[int, dict[str, Any]]]) -> Rows:
    keys = sorted({key for _, record in records for key in record}, key=lambda key: (key != "file_name", key))

    def cell(value: Any) -> str:
        return value if isinstance(value, str) else as_cell(value)

    return [(0, keys), *((line, [cell(record.get(key)) for key in keys]) for line, record in records)]
