"""The scores that compare two distributions of features."""

import numpy as np
import torch
from torch import Tensor

from ..encoders.features import CachedFeatures
from ..system.errors import RepgError
from .estimate import Estimate
from .frechet import Gaussian, frechet_distance
from .kid import kernel_distance
from .precision_recall import neighbour_radii, precision_recall

Statistics = dict[str, np.ndarray]
"""What ADM's batches store about a whole data set. It wins over the images stored beside it."""

_FRECHET = {"fid": ("features", "mu", "sigma"), "sfid": ("spatial", "mu_s", "sigma_s")}


class Distances:
    """From one reference, whose side of the work is done once. `widths` names the network's outputs."""

    def __init__(
        self, reference: CachedFeatures, stored: Statistics, widths: dict[str, int], device: torch.device
    ) -> None:
        self.widths = widths
        self.device = device if device.type == "cuda" else torch.device("cpu")  # MPS has no float64
        metrics = [metric for metric, (layer, _, _) in _FRECHET.items() if layer in widths]
        self.gaussians = {metric: self._gaussian(metric, reference, stored)[0] for metric in metrics}
        self.features = reference.read("features").to(self.device)
        self.radii = neighbour_radii(self.features)

    def to(self, samples: CachedFeatures, stored: Statistics) -> dict[str, Estimate]:
        found = {}
        for metric, reference in self.gaussians.items():
            gaussian, rows = self._gaussian(metric, samples, stored)
            found[metric] = frechet_distance(gaussian, reference, rows)
        features = samples.read("features").to(self.device)
        found["precision"], found["recall"] = precision_recall(features, self.features, self.radii)
        return found | {"kid": self.kid(features)}

    def kid(self, features: Tensor) -> Estimate:
        return kernel_distance(features.to(self.device), self.features)

    def _gaussian(self, metric: str, features: CachedFeatures, stored: Statistics) -> tuple[Gaussian, Tensor | None]:
        """And the rows that it was fitted to, unless it was stored."""
        layer, mean, covariance = _FRECHET[metric]
        if mean not in stored:
            rows = features.read(layer)
            return Gaussian.fit(rows), rows
        width = self.widths[layer]
        if covariance not in stored or (stored[mean].shape, stored[covariance].shape) != ((width,), (width, width)):
            raise RepgError(f"The stored {mean} and {covariance} are not Inception's. Remove them from the file.")
        return Gaussian(torch.from_numpy(stored[mean]).double(), torch.from_numpy(stored[covariance]).double()), None
