"""The report's plots, as SVG."""

import io
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..metrics.estimate import Estimate
from .results import Comparison, Row
from .table import COLUMNS

_PLOTTED = ("fid", "kid", "precision", "recall", "accuracy", "variety")
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}


@matplotlib.rc_context(_STYLE)
def strength_plot(comparison: Comparison) -> bytes | None:
    """Each metric against strength: a line for each combination of the other settings, from the unguided point."""
    metrics = [metric for metric in comparison.metrics if metric in _PLOTTED]
    unguided = [row for row in comparison.rows if not row.run.settings["strength"]]
    lines: dict[str, list[Row]] = defaultdict(list)
    for row in comparison.rows:
        if row not in unguided:
            lines[repr(row.run.settings | {"strength": None})].append(row)
    if not metrics or not lines:
        return None
    figure = Figure((10, 2.8 * -(-len(metrics) // 3)), layout="constrained")
    strengths = [row.run.settings["strength"] for rows in lines.values() for row in rows]
    for place, metric in enumerate(metrics):
        axes = figure.add_subplot(-(-len(metrics) // 3), 3, place + 1, xlabel="Strength", ylabel=COLUMNS[metric].title)
        for rows in lines.values():
            same_sampler = [row for row in unguided if _differs_only_by_guidance(row, rows[0])]
            points = {
                r.run.settings["strength"]: r.scores.estimates[metric]
                for r in same_sampler + rows
                if r.scores and metric in r.scores.estimates
            }
            name = ", ".join(part for part in rows[0].name.split(", ") if not part.startswith("strength="))
            _draw(axes, points, COLUMNS[metric].scale, name or "guided")
        if max(strengths) > 30 * min(strengths):  # the paper's gammas beside our strengths
            axes.set_xscale("symlog", linthresh=min(strengths))
    return _svg(figure)


@matplotlib.rc_context(_STYLE)
def incoherence_plot(comparison: Comparison) -> bytes | None:
    if not any(row.incoherence for row in comparison.rows):
        return None
    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="Fraction of sampling done", ylabel="KID x1000 of predicted x0")
    for row in comparison.rows:
        _draw(axes, row.incoherence, 1000, row.name)
    return _svg(figure)


def _differs_only_by_guidance(unguided: Row, guided: Row) -> bool:
    return all(
        guided.run.settings.get(key) == value
        for key, value in unguided.run.settings.items()
        if key not in ("strength", "class")
    )


def _draw(axes: Axes, points: Mapping[float, Estimate], scale: float, label: str) -> None:
    x = sorted(points)
    y, errors = [points[at].value * scale for at in x], [(points[at].error or 0) * scale for at in x]
    axes.errorbar(x, y, errors, marker="o", markersize=4, capsize=2, label=f" {label[:60]}")  # "_x" would be hidden


def _svg(figure: Figure) -> bytes:
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()
