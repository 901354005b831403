"""One score of one row, beside the baseline's: what every kind of table shows."""

from dataclasses import dataclass
from typing import Literal

from .columns import Column
from .differences import Difference, margin_of
from .rows import Row

Outcome = Literal["better", "worse", "differs", "noise"]


@dataclass(frozen=True)
class Cell:
    value: str = "-"
    interval: str = ""  # of the difference from the baseline; or of the value, if the baseline has none
    outcome: Outcome | None = None

    def __str__(self) -> str:
        return f"{self.value} ({self.interval})" if self.interval else self.value


def cell(column: Column, row: Row, baseline: Row) -> Cell:
    estimate, difference = row.estimate(column.key), row.against(baseline, column.key)
    if estimate is None:
        return Cell()
    value = column.show(estimate.value)
    if difference is None:
        margin = None if baseline.estimate(column.key) else margin_of(estimate)
        return Cell(value, "" if margin is None else f"± {column.show(margin)}")
    interval = f"{column.show(difference.value, '+')} ± {column.show(difference.margin)}"
    return Cell(value, interval + " ~" * difference.within_noise, _outcome(column, estimate.value, difference))


def _outcome(column: Column, value: float, difference: Difference) -> Outcome:
    if difference.within_noise:
        return "noise"
    start = value - difference.value
    gain = column.merit(value) - column.merit(start)
    crosses_one = column.better == "nearer 1" and (value - 1) * (start - 1) < 0
    overshoots = crosses_one and abs(value - 1) > difference.margin and gain > 0  # as from washed out to burnt
    if overshoots or abs(gain) <= difference.margin:
        return "differs"
    return "better" if gain > 0 else "worse"
