"""The scores of one set of images."""

from dataclasses import dataclass, field
from typing import Any

from .estimate import Estimate

METRICS = (
    "fid",
    "sfid",
    "is",
    "kid",
    "precision",
    "recall",
    "accuracy",
    "variety",
    "colour_cast",
    "colour_spread",
    "contrast",
)


@dataclass
class Scores:
    network: str
    samples: int
    reference: int
    estimates: dict[str, Estimate] = field(default_factory=dict)
    judge: str | None = None
    notes: list[str] = field(default_factory=list)

    def __getitem__(self, metric: str) -> float:
        return self.estimates[metric].value

    def to_dict(self) -> dict[str, Any]:
        """Every metric and its standard error; None where one does not apply."""
        result: dict[str, Any] = {}
        for metric in METRICS:
            estimate = self.estimates.get(metric)
            result |= {metric: estimate and estimate.value, f"{metric}_error": estimate and estimate.error}
        return result | {name: getattr(self, name) for name in ("network", "judge", "samples", "reference", "notes")}
