"""The scores that compare two distributions of features."""

import torch
from torch import Tensor

from ..encoders.features import CachedFeatures
from . import density_coverage, precision_recall
from .density_coverage import DensityCoverage
from .estimate import Estimate
from .frechet import Gaussian, frechet_distance
from .kid import kernel_distance
from .neighbours import nearest_distances, squared_distances
from .precision_recall import PrecisionRecall
from .statistics import Statistics

_FRECHET_LAYERS = {"fid": "features", "sfid": "spatial"}


class Distances:
    """From one reference, whose side of the work is done once. `widths` names the network's outputs.

    Stored statistics win over features. With no features, they give the Frechet distances and nothing else.
    """

    def __init__(
        self, reference: CachedFeatures | None, stored: Statistics, widths: dict[str, int], device: torch.device
    ) -> None:
        self.device = device if device.type == "cuda" else torch.device("cpu")  # MPS has no float64
        self.gaussians, self.features = dict(stored), None
        if reference is None:
            return
        for metric, layer in _FRECHET_LAYERS.items():
            if layer in widths and metric not in stored:
                self.gaussians[metric] = Gaussian.fit(reference.read(layer))
        self.features = reference.read("features").to(self.device)
        self.nearest = nearest_distances(self.features, density_coverage.NEIGHBOURS)

    def to(self, samples: CachedFeatures, stored: Statistics) -> dict[str, Estimate]:
        found = {metric: self._frechet(metric, samples, stored) for metric in self.gaussians}
        if self.features is None:
            return found
        features = samples.read("features").to(self.device)
        return found | self._neighbour_scores(features, self.features) | {"kid": self.kid(features)}

    def kid(self, features: Tensor) -> Estimate:
        assert self.features is not None
        return kernel_distance(features.to(self.device), self.features)

    def _frechet(self, metric: str, samples: CachedFeatures, stored: Statistics) -> Estimate:
        if metric in stored:
            return frechet_distance(stored[metric], self.gaussians[metric])
        rows = samples.read(_FRECHET_LAYERS[metric])
        return frechet_distance(Gaussian.fit(rows), self.gaussians[metric], rows)

    def _neighbour_scores(self, samples: Tensor, reference: Tensor) -> dict[str, Estimate]:
        """All four from one pass over the distances, which are most of their cost."""
        tallies: list[PrecisionRecall | DensityCoverage] = [
            PrecisionRecall(samples, self.nearest[:, precision_recall.NEIGHBOURS].contiguous())
        ]
        if len(reference) > density_coverage.NEIGHBOURS:
            tallies.append(DensityCoverage(samples, self.nearest[:, density_coverage.NEIGHBOURS]))
        for block in squared_distances(samples, reference):
            for tally in tallies:
                tally.add(*block)
        return {metric: estimate for tally in tallies for metric, estimate in tally.estimates().items()}
