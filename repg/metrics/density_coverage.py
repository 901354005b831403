"""Density and coverage (Naeem et al., 2020). Only real images have balls, so an outlying sample cannot inflate them."""

from torch import Tensor

from .estimate import Estimate
from .neighbours import Reach

NEIGHBOURS = 5


class DensityCoverage:
    """How many reference balls hold a sample, as a multiple of NEIGHBOURS; and the share of balls that hold any."""

    def __init__(self, samples: Tensor, reference_radii: Tensor) -> None:
        # The balls are open. Rounding must not let in a copy of the very neighbour that set the radius.
        self._radii = reference_radii * (1 - 1e-6)
        self._reach = Reach(len(samples), len(reference_radii), samples.device)

    def add(self, rows: slice, columns: slice, distances: Tensor) -> None:
        self._reach.add(rows, columns, distances < self._radii[columns])

    def estimates(self) -> dict[str, Estimate]:
        density = Estimate.mean_of(self._reach.per_sample.double() / NEIGHBOURS)
        return {"density": density, "coverage": self._reach.share_reached()}
