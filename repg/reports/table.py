"""Scores as tables: for the terminal, and as Markdown and CSV. Users' text stays text in each."""

import csv
import io
import re
from collections.abc import Sequence

from ..metrics.scores import Scores
from .cells import cell
from .columns import Column, score_columns
from .results import Comparison
from .rows import Row

_CSV_PARTS = ("", "_error", "_difference", "_low", "_high")


def score_rows(scores: Scores) -> list[list[str]]:
    found = [
        (column, scores.estimates[column.key]) for column in score_columns(scores) if column.key in scores.estimates
    ]
    return [[c.heading, c.show(e.value), "" if e.error is None else f"± {c.show(e.error)}"] for c, e in found]


def comparison_rows(comparison: Comparison) -> list[list[str]]:
    """The heading, then a row for each variant."""
    columns, baseline = comparison.columns, comparison.rows[0]
    return [["Variant", *(column.heading for column in columns), "s/image"]] + [
        [" ".join(row.name.split()), *(str(cell(column, row, baseline)) for column in columns), seconds_text(row)]
        for row in comparison.rows
    ]


def seconds_text(row: Row) -> str:
    return "-" if row.seconds is None else f"{row.seconds:.3g}"


def split_to_fit(table: Sequence[Sequence[str]], width: int) -> list[list[list[str]]]:
    """Several tables that are no wider than `width` where possible, each with the first column."""
    widths = [max(map(len, column)) + 2 for column in zip(*table, strict=True)]
    parts: list[list[int]] = []
    for index in range(1, len(widths)):
        if not parts or sum(widths[place] for place in (*parts[-1], index)) > width:
            parts.append([0])
        parts[-1].append(index)
    return [[[row[index] for index in part] for row in table] for part in parts]


def as_markdown(comparison: Comparison) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))

    heading, *rows = comparison_rows(comparison)
    rows = [[escaped(name), *cells] for name, *cells in rows]
    lines = [f"| {' | '.join(row)} |" for row in (map(escaped, heading), ["---"] * len(heading), *rows)]
    return "\n".join([*lines, "", *map(escaped, [*comparison.notes, comparison.verdict])]) + "\n"


def as_csv(comparison: Comparison) -> str:
    """Plain numbers, unscaled, for a spreadsheet."""
    baseline, text = comparison.rows[0], io.StringIO()
    order = [*(baseline.scores.possible_keys if baseline.scores else ()), "nearness"]
    columns = sorted(comparison.columns, key=lambda column: order.index(column.key))
    shared = {"network": baseline.scores and baseline.scores.network, "real_nearness": comparison.real_nearness}
    shared = {key: value for key, value in shared.items() if value is not None}
    headings = [column.key + part for column in columns for part in _CSV_PARTS]
    writer = csv.writer(text)
    writer.writerow(["variant", "images", "seconds_per_image", *headings, "paired", *shared])
    for row in comparison.rows:
        name = f"'{row.name}" if re.match(r"\s*[=+\-@]", row.name) else row.name  # or it would be a formula
        numbers = [number for column in columns for number in _numbers(column, row, baseline)]
        writer.writerow([name, len(row.images), row.seconds, *numbers, row.is_paired_with(baseline), *shared.values()])
    return text.getvalue()


def _numbers(column: Column, row: Row, baseline: Row) -> list[float | None]:
    estimate, change = row.estimate(column.key), row.against(baseline, column.key)
    own = (estimate.value, estimate.error) if estimate else (None, None)
    interval = (change.value, change.value - change.margin, change.value + change.margin) if change else (None,) * 3
    return [*own, *interval]
