"""The space in which images and prototypes are compared."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Space:
    """Centres features, and shrinks the directions in which one class's images differ among themselves."""

    centre: Tensor
    whitening: Tensor

    @classmethod
    def plain(cls, width: int) -> "Space":
        """Ordinary cosine similarity."""
        return cls(torch.zeros(width), torch.eye(width))

    @classmethod
    def fit(cls, features: Tensor, labels: Tensor) -> "Space":
        unit, width = F.normalize(features.float()), features.shape[1]
        present, labels = labels.unique(return_inverse=True)
        means = torch.zeros(len(present), width).index_add_(0, labels, unit) / labels.bincount()[:, None]
        residuals = unit - means[labels]
        scatter = (residuals.T @ residuals).double()
        # With few classes, the centre would take away much of what each is made of; with one class, all of it.
        centre = means.mean(0) * (1 - 1 / len(present))
        if scatter.trace() < 1e-9:
            return cls(centre, torch.eye(width))
        variances, axes = torch.linalg.eigh(scatter / scatter.trace() * width)
        ridge = 1 + width / (len(unit) - len(present))  # a covariance from few images is trusted less
        return cls(centre, ((axes * (variances / ridge + 1).rsqrt()) @ axes.T).float())

    def __call__(self, features: Tensor) -> Tensor:
        """Unit vectors, whose dot products are similarities."""
        return F.normalize((F.normalize(features) - self.centre) @ self.whitening)

    def to(self, device: torch.device, dtype: torch.dtype) -> "Space":
        return Space(self.centre.to(device, dtype, copy=True), self.whitening.to(device, dtype, copy=True))
