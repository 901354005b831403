"""What a comparison found."""

from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any

from ..metrics.estimate import Estimate
from ..metrics.scores import METRICS, Scores
from ..sources import Run

COMPARISON_FORMAT = 1


@dataclass(frozen=True)
class Difference:
    """A paired difference between two rows, and half the width of its 95% interval."""

    value: float
    margin: float

    @classmethod
    def between(cls, a: Estimate, b: Estimate, comparisons: int = 1) -> "Difference | None":
        """With several `comparisons` the interval is widened, so that luck picks a winner no more often."""
        paired = a - b
        if paired.error is None or paired.influence is None:
            return None
        z, freedom = NormalDist().inv_cdf(1 - 0.025 / comparisons), len(paired.influence) - 1
        student = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)  # Fisher's series
        return cls(paired.value, student * paired.error)

    @property
    def within_noise(self) -> bool:
        return abs(self.value) <= self.margin


@dataclass
class Row:
    name: str
    run: Run
    scores: Scores | None = None
    incoherence: dict[float, Estimate] = field(default_factory=dict)  # by the fraction of sampling done

    @property
    def is_control(self) -> bool:
        return bool(self.run.settings.get("control"))

    @property
    def seconds(self) -> float | None:
        seconds: float | None = self.run.record["seconds_per_image"]
        return seconds

    def against(self, other: "Row", metric: str, comparisons: int = 1) -> Difference | None:
        if self is other or not (self.scores and other.scores):
            return None
        own, others = self.scores.estimates.get(metric), other.scores.estimates.get(metric)
        return Difference.between(own, others, comparisons) if own and others else None


@dataclass
class Comparison:
    rows: list[Row]  # the first is the baseline
    reference: str | None
    notes: list[str]

    @property
    def metrics(self) -> list[str]:
        return [metric for metric in METRICS if any(row.scores and metric in row.scores.estimates for row in self.rows)]

    @property
    def recommended(self) -> Row | None:
        return self._decide()[0]

    @property
    def verdict(self) -> str:
        return self._decide()[1]

    def _decide(self) -> tuple[Row | None, str]:
        """The lowest KID, if it is clear of the baseline and of every control."""
        baseline, *others = self.rows
        candidates = [row for row in others if not row.is_control] or others
        if baseline.scores is None:
            return None, "No recommendation: give --reference real images to score the variants against."
        best = min(candidates, key=lambda row: row.scores["kid"] if row.scores else 0)

        def beats(rival: Row) -> bool:
            difference = best.against(rival, "kid", len(candidates))
            return difference is not None and difference.value < 0 and not difference.within_noise

        if not beats(baseline):
            return baseline, f"Recommended: {baseline.name}. No variant's KID is below it by more than noise."
        if rival := next((row for row in others if row.is_control and row is not best and not beats(row)), None):
            return (
                None,
                f"No recommendation: {best.name} has the lowest KID, but does not beat {rival.name} beyond noise.",
            )
        verdict = f"Recommended: {best.name}. It has the lowest KID, below {baseline.name} by more than noise."
        if ties := [row.name for row in candidates if row is not best and not beats(row)]:
            verdict += f" Within noise of it: {'; '.join(ties)}."
        changes = {metric: best.against(baseline, metric) for metric in ("precision", "recall", "accuracy")}
        if costs := [metric for metric, change in changes.items() if change and change.value < -change.margin]:
            verdict += f" It lowers {' and '.join(costs)}."
        return best, verdict

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": COMPARISON_FORMAT,
            "reference": self.reference,
            "baseline": self.rows[0].name,
            "recommended": self.recommended and self.recommended.name,
            "verdict": self.verdict,
            "notes": self.notes,
            "variants": [self._describe(row) for row in self.rows],
        }

    def _describe(self, row: Row) -> dict[str, Any]:
        differences = {metric: row.against(self.rows[0], metric) for metric in self.metrics}
        return {
            "name": row.name,
            "run": row.run.name,
            "images": len(row.run),
            "settings": row.run.settings,
            "seconds_per_image": row.seconds,
            "scores": row.scores and row.scores.to_dict(),
            "differences": {
                metric: {
                    "value": d.value,
                    "low": d.value - d.margin,
                    "high": d.value + d.margin,
                    "within_noise": d.within_noise,
                }
                for metric, d in differences.items()
                if d
            },
            "incoherence": [
                {"time": time, "kid": e.value, "kid_error": e.error} for time, e in row.incoherence.items()
            ],
        }
