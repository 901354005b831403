"""A score with its standard error."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class Estimate:
    """`influence` says how each sample moves the value, on the scale at which the value acts like their mean.

    Two runs on the same seeds move together, so subtracting their influences gives the error of their difference.
    """

    value: float
    influence: np.ndarray | None = None
    reference_variance: float = 0.0

    @classmethod
    def mean_of(cls, values: Tensor) -> "Estimate":
        return cls(values.double().mean().item(), values.double().cpu().numpy())

    @property
    def error(self) -> float | None:
        if self.influence is None:
            return None
        return float(np.sqrt(self.influence.var(ddof=1) / len(self.influence) + self.reference_variance))

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The paired difference, given the reference that both were scored against."""
        if self.influence is None or other.influence is None or len(self.influence) != len(other.influence):
            return Estimate(self.value - other.value)
        return Estimate(self.value - other.value, self.influence - other.influence)
