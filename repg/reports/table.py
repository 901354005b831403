"""Scores as tables: for the terminal, and as CSV, Markdown and LaTeX. Users' text stays text in each."""

import csv
import io
import re
from typing import NamedTuple

from ..metrics.scores import METRICS, Scores
from .results import Comparison, Row


class Column(NamedTuple):
    title: str
    scale: float = 1
    digits: int = 2

    def show(self, value: float, sign: str = "") -> str:
        return f"{value * self.scale:{sign}.{self.digits}f}"


COLUMNS = {
    "fid": Column("FID"),
    "sfid": Column("sFID"),
    "is": Column("IS"),
    "kid": Column("KID x1000", 1000),
    "precision": Column("Precision", digits=3),
    "recall": Column("Recall", digits=3),
    "accuracy": Column("Accuracy %", 100, 1),
    "variety": Column("Variety"),
    "colour_cast": Column("Colour cast", digits=1),
    "colour_spread": Column("Colour spread"),
    "contrast": Column("Contrast"),
}
LEGEND = "In brackets: the paired difference from the first row and its 95% interval; ~ marks one within noise."

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"} | {
    c: f"\\{c}" for c in "&%$#_{}"
}


def score_rows(scores: Scores) -> list[list[str]]:
    found = [(COLUMNS[metric], scores.estimates[metric]) for metric in METRICS if metric in scores.estimates]
    return [[c.title, c.show(e.value), "" if e.error is None else f"± {c.show(e.error)}"] for c, e in found]


def comparison_rows(comparison: Comparison) -> list[list[str]]:
    """The heading, then a row for each variant."""
    metrics, baseline = comparison.metrics, comparison.rows[0]
    return [["Variant", *(COLUMNS[metric].title for metric in metrics), "s/image"]] + [
        [" ".join(row.name.split()), *(_cell(row, baseline, metric) for metric in metrics), f"{row.seconds or 0:.3g}"]
        for row in comparison.rows
    ]


def _cell(row: Row, baseline: Row, metric: str) -> str:
    if not row.scores or metric not in row.scores.estimates:
        return "-"
    column, difference = COLUMNS[metric], row.against(baseline, metric)
    if difference is None:
        return column.show(row.scores[metric])
    change = f"{column.show(difference.value, '+')} ± {column.show(difference.margin)}"
    return f"{column.show(row.scores[metric])} ({change}{' ~' if difference.within_noise else ''})"


def as_markdown(comparison: Comparison) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))

    heading, *rows = [[escaped(row[0]), *row[1:]] for row in comparison_rows(comparison)]
    lines = [f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows)]
    return "\n".join([*lines, "", *map(escaped, [*comparison.notes, comparison.verdict])]) + "\n"


def as_latex(comparison: Comparison) -> str:
    heading, *rows = [
        " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\"
        for row in comparison_rows(comparison)
    ]
    begin = r"\begin{tabular}{l" + "r" * (len(comparison.metrics) + 1) + "}"
    return "\n".join([begin, r"\hline", heading, r"\hline", *rows, r"\hline", r"\end{tabular}"]) + "\n"


def as_csv(comparison: Comparison) -> str:
    """Plain numbers, unscaled, for a spreadsheet."""
    text, parts = io.StringIO(), ("", "_error", "_difference", "_low", "_high")
    writer = csv.writer(text)
    writer.writerow(
        ["variant", "images", "seconds_per_image", *(m + part for m in comparison.metrics for part in parts)]
    )
    for row in comparison.to_dict()["variants"]:
        name = f"'{row['name']}" if re.match(r"\s*[=+\-@]", row["name"]) else row["name"]  # or it would be a formula
        cells = [name, row["images"], row["seconds_per_image"]]
        for metric in comparison.metrics:
            difference = row["differences"].get(metric, {})
            cells += [
                row["scores"][metric],
                row["scores"][f"{metric}_error"],
                *map(difference.get, ("value", "low", "high")),
            ]
        writer.writerow(cells)
    return text.getvalue()
