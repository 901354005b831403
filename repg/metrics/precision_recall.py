"""Improved precision and recall (Kynkaanniemi et al., 2019), as the ADM evaluator defines them."""

import torch
from torch import Tensor

from .estimate import Estimate
from .neighbours import Reach, nearest_distances, squared_distances

NEIGHBOURS = 3


def neighbour_radii(features: Tensor) -> Tensor:
    """Each row's squared distance to its third nearest other row."""
    return nearest_distances(features, NEIGHBOURS)[:, NEIGHBOURS]


class PrecisionRecall:
    """The share of samples inside some reference ball, and of the reference inside some sample's ball."""

    def __init__(self, samples: Tensor, reference_radii: Tensor) -> None:
        self._radii, self._reference_radii = neighbour_radii(samples), reference_radii
        self._realistic = torch.zeros(len(samples), dtype=torch.bool, device=samples.device)
        self._reach = Reach(len(samples), len(reference_radii), samples.device)

    def add(self, rows: slice, columns: slice, distances: Tensor) -> None:
        self._realistic[rows] |= (distances - self._reference_radii[columns]).amin(1) <= 0
        self._reach.add(rows, columns, distances <= self._radii[rows, None])

    def estimates(self) -> dict[str, Estimate]:
        return {"precision": Estimate.mean_of(self._realistic), "recall": self._reach.share_reached()}


def precision_recall(samples: Tensor, reference: Tensor, reference_radii: Tensor) -> tuple[Estimate, Estimate]:
    tally = PrecisionRecall(samples, reference_radii)
    for block in squared_distances(samples, reference):
        tally.add(*block)
    found = tally.estimates()
    return found["precision"], found["recall"]
