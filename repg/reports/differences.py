"""Whether two scores differ by more than noise."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from ..metrics.estimate import Estimate


@dataclass(frozen=True)
class Difference:
    """Between two rows, with half the width of its 95% interval."""

    value: float
    margin: float
    paired: bool

    @classmethod
    def between(cls, a: Estimate, b: Estimate, paired: bool, comparisons: int = 1) -> "Difference | None":
        """With several `comparisons` the interval is widened, so that luck picks a winner no more often."""
        if a.influence is None or b.influence is None:
            return None
        count = min(len(a.influence), len(b.influence))
        if count < 2:
            return None
        paired = paired and len(a.influence) == len(b.influence)
        independent = [a.influence - b.influence] if paired else [a.influence, b.influence]
        error = math.sqrt(sum(influence.var(ddof=1) / len(influence) for influence in independent))
        return cls(a.value - b.value, _student(count - 1, comparisons) * error, paired)

    @property
    def within_noise(self) -> bool:
        return bool(abs(self.value) <= self.margin)


def margin_of(estimate: Estimate) -> float | None:
    """Half the width of a single score's 95% interval."""
    if estimate.influence is None or len(estimate.influence) < 2:
        return None
    return _student(len(estimate.influence) - 1) * (estimate.error or 0)


def _student(freedom: int, comparisons: int = 1) -> float:
    """The two-sided 95% point of Student's t, by Fisher's series."""
    z = NormalDist().inv_cdf(1 - 0.025 / comparisons)
    return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
