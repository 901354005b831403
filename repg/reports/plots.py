"""The report's plots: small SVG panels that wrap to the page's width and take its text colour.

Titles and legends are left to the page, where long names can wrap.
"""

import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .columns import Column
from .differences import Difference, margin_of
from .results import Comparison
from .rows import Row

_PLOTTED = ("kid", "fid", "precision", "recall", "accuracy", "subject_kept", "variety", "contrast", "nearness")
_COLOURS = ("#3b82e0", "#e07b00", "#14a078", "#d454a0", "#8f6fe0", "#a08c14", "#e0504a")  # legible on light and dark
_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆"}
_INK = "#010203"  # stands for the page's text colour
_STYLE: Any = {"axes.spines.top": False, "axes.spines.right": False, "font.size": 10, "svg.fonttype": "none"}
_STYLE |= dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), _INK)


class Point(NamedTuple):
    x: float
    y: float
    margin: float


@dataclass(frozen=True)
class Series:
    place: int
    rows: list[Row]

    @property
    def colour(self) -> str:
        return _COLOURS[self.place % len(_COLOURS)]

    @property
    def marker(self) -> str:
        return list(_MARKERS)[self.place % len(_MARKERS)]

    @property
    def symbol(self) -> str:
        return _MARKERS[self.marker]


@dataclass(frozen=True)
class Plot:
    legend: list[Series]
    panels: list[tuple[Column, str]]  # each with its SVG


@matplotlib.rc_context(_STYLE)
def score_plot(comparison: Comparison) -> Plot | None:
    """Each score against strength, if that is what varies; otherwise row by row."""
    baseline, *others = rows = comparison.rows
    sweeps = _strength_sweeps(others)
    legend = [Series(place, line) for place, line in enumerate(sweeps or [[row] for row in others])]
    places = {row: row.settings["strength"] if sweeps else rows.index(row) + 1 for row in others}
    panels = []
    for column in (column for column in comparison.columns if column.metric in _PLOTTED):
        axes = _new_axes("Strength" if sweeps else "Row")
        if start := baseline.estimate(column.key):
            axes.axhline(start.value * column.scale, color=_INK, linestyle="--", linewidth=1)
        for series in legend:
            points = [_score_point(column, row, baseline, places[row]) for row in series.rows]
            _draw(axes, series, [point for point in points if point], column.scale)
        if sweeps:
            _scale_strengths(axes, list(places.values()))
        else:
            axes.set_xlim(1.5, len(rows) + 0.5)
            axes.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
        panels.append((column, _svg(axes)))
    return Plot(legend, panels) if panels else None


@matplotlib.rc_context(_STYLE)
def incoherence_plot(comparison: Comparison) -> Plot | None:
    baseline, traced = comparison.rows[0], [row for row in comparison.rows if row.incoherence]
    if not traced:
        return None
    column = next(column for column in comparison.columns if column.key == "kid")
    axes, legend = _new_axes("Fraction of sampling done"), [Series(place, [row]) for place, row in enumerate(traced)]
    for series, row in zip(legend, traced, strict=True):
        points = []
        for time, estimate in row.incoherence.items():
            start = None if row is baseline else baseline.incoherence.get(time)
            difference = Difference.between(estimate, start, row.is_paired_with(baseline)) if start else None
            points.append(Point(time, estimate.value, difference.margin if difference else 0))
        _draw(axes, series, points, column.scale)
    return Plot(legend, [(column, _svg(axes))])


def _strength_sweeps(rows: list[Row]) -> list[list[Row]]:
    """Rows that differ only in strength, grouped. Empty if there are none such, or if some row has no strength."""
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        groups[repr(row.settings | {"strength": None})].append(row)
    is_sweep = all(row.run for row in rows) and any(
        len({row.settings["strength"] for row in group}) > 1 for group in groups.values()
    )
    return list(groups.values()) if is_sweep else []


def _score_point(column: Column, row: Row, baseline: Row, x: float) -> Point | None:
    """Its bar is the interval that the table gives."""
    estimate, difference = row.estimate(column.key), row.against(baseline, column.key)
    if estimate is None:
        return None
    own_margin = None if baseline.estimate(column.key) else margin_of(estimate)
    return Point(x, estimate.value, difference.margin if difference else own_margin or 0)


def _scale_strengths(axes: Axes, strengths: Sequence[float]) -> None:
    least = min(strength for strength in strengths if strength)
    if max(strengths) > 30 * least:  # the paper's gammas beside our strengths
        axes.set_xscale("symlog", linthresh=least)


def _new_axes(label: str) -> Axes:
    axes = Figure((3.4, 2.3)).add_axes((0.17, 0.2, 0.79, 0.72), xlabel=label, facecolor="none")
    axes.locator_params(nbins=5)
    axes.ticklabel_format(useOffset=False)
    return axes


def _draw(axes: Axes, series: Series, points: list[Point], scale: float) -> None:
    points = sorted(points)
    x, y, margins = [p.x for p in points], [p.y * scale for p in points], [p.margin * scale for p in points]
    axes.errorbar(x, y, margins, color=series.colour, marker=series.marker, markersize=5, capsize=2, linewidth=1.2)


def _svg(axes: Axes) -> str:
    file, figure = io.StringIO(), axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(file, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    text = file.getvalue()
    return text[text.index("<svg") :].replace(_INK, "currentColor")
