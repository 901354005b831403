"""One row of a comparison."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..metrics.estimate import Estimate
from ..metrics.scores import Scores
from ..sources import ImageSet, Run
from .differences import Difference


@dataclass(eq=False)
class Row:
    name: str
    images: ImageSet
    scores: Scores | None = None
    incoherence: dict[float, Estimate] = field(default_factory=dict)  # by the fraction of sampling done
    nearness: Estimate | None = None  # to the bank, in the guiding encoder's own view

    @property
    def run(self) -> Run | None:
        """None for another tool's images, whose seeds and settings are unknown."""
        return self.images if isinstance(self.images, Run) else None

    @property
    def settings(self) -> dict[str, Any]:
        return self.run.settings if self.run else {}

    @property
    def is_control(self) -> bool:
        return bool(self.settings.get("control"))

    @property
    def steers(self) -> bool:
        return self.settings.get("aim") == "steer"

    @property
    def seconds(self) -> float | None:
        return self.run.record["seconds_per_image"] if self.run else None

    @cached_property
    def sizes(self) -> set[tuple[int, int]]:
        return self.images.sizes()

    def is_paired_with(self, other: "Row") -> bool:
        """Images share their noise only if they have the same seed and size."""
        return bool(self.run and other.run and self.run.seeds == other.run.seeds and self.sizes == other.sizes)

    def estimate(self, key: str) -> Estimate | None:
        if key == "nearness":
            return self.nearness
        return self.scores.estimates.get(key) if self.scores else None

    def against(self, other: "Row", key: str, comparisons: int = 1) -> Difference | None:
        own, others = self.estimate(key), other.estimate(key)
        if self is other or not (own and others):
            return None
        return Difference.between(own, others, self.is_paired_with(other), comparisons)
