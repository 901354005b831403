"""What a comparison found."""

from dataclasses import dataclass
from typing import Any

from .columns import Column, nearness_column, score_columns
from .rows import Row
from .verdict import decide

COMPARISON_FORMAT = 1
LEGEND = (
    "In brackets: the difference from the first row, ± its 95% interval; ~ marks one within noise. "
    "A ± alone is the 95% interval of the score itself."
)


@dataclass
class Comparison:
    rows: list[Row]  # the first is the baseline
    reference: str | None
    caveats: list[str]
    real_nearness: float | None = None  # what real images score for Row.nearness

    @property
    def columns(self) -> list[Column]:
        scores = self.rows[0].scores
        possible = [*(score_columns(scores) if scores else ()), nearness_column(self.real_nearness)]
        return [column for column in possible if any(row.estimate(column.key) for row in self.rows)]

    @property
    def panels(self) -> dict[str | None, list[Column]]:
        """The columns of each network, and then the rest: all of them side by side would not fit a page."""
        networks = dict.fromkeys(column.network for column in self.columns if column.network)
        return {name: [column for column in self.columns if column.network == name] for name in (*networks, None)}

    @property
    def recommended(self) -> Row | None:
        return decide(self.rows, self.columns).recommended

    @property
    def verdict(self) -> str:
        return decide(self.rows, self.columns).text

    @property
    def summary(self) -> str:
        """What was scored, against what, and by which networks."""
        scores, counted = self.rows[0].scores, f"{len(self.rows[0].images):,} images a row"
        if scores is None:
            return f"{counted}, with no reference."
        real = "the stored statistics" if scores.reference is None else f"{scores.reference:,} real ones"
        judges = [f"; classes judged by {row.scores.judge}" for row in self.rows if row.scores and row.scores.judge]
        return f"{counted} against {real} ({self.reference}), on {' and '.join(scores.networks)}{''.join(judges[:1])}."

    @property
    def notes(self) -> list[str]:
        nearness = [f"Nearness: {column.meaning}" for column in self.columns if column.key == "nearness"]
        return [self.summary, *([LEGEND] if self.columns else []), *nearness, *self.caveats]

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": COMPARISON_FORMAT,
            "reference": self.reference,
            "baseline": self.rows[0].name,
            "recommended": self.recommended and self.recommended.name,
            "verdict": self.verdict,
            "notes": self.notes,
            "real_nearness": self.real_nearness,
            "variants": [self._describe(row) for row in self.rows],
        }

    def _describe(self, row: Row) -> dict[str, Any]:
        differences = {column.key: row.against(self.rows[0], column.key) for column in self.columns}
        return {
            "name": row.name,
            "run": row.images.name,
            "images": len(row.images),
            "paired": row.is_paired_with(self.rows[0]),
            "settings": row.settings,
            "seconds_per_image": row.seconds,
            "scores": row.scores and row.scores.to_dict(),
            "nearness": row.nearness and row.nearness.value,
            "nearness_error": row.nearness and row.nearness.error,
            "differences": {
                key: {
                    "value": d.value,
                    "low": d.value - d.margin,
                    "high": d.value + d.margin,
                    "within_noise": d.within_noise,
                }
                for key, d in differences.items()
                if d
            },
            "incoherence": [
                {"time": time, "kid": e.value, "kid_error": e.error} for time, e in row.incoherence.items()
            ],
        }
