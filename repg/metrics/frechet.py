"""The Frechet distance between Gaussians fitted to two sets of features (Heusel et al., 2017)."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from .estimate import Estimate
from .products import dot_rows

_BLOCK = 4096


@dataclass(frozen=True)
class Gaussian:
    mean: Tensor
    covariance: Tensor
    few_rows: Tensor | None = None  # the features themselves, if there are fewer rows than columns

    @classmethod
    def fit(cls, features: Tensor) -> "Gaussian":
        mean = sum(block.sum(0, dtype=torch.float64) for block in features.split(_BLOCK)) / torch.tensor(len(features))
        few = len(features) <= features.shape[1]
        # Few rows give a singular covariance, whose zero eigenvalues need float64 to stay zero.
        blocks = (
            (block.double() - mean if few else block - mean.float()).T.contiguous() for block in features.split(_BLOCK)
        )
        scatter = sum((dot_rows(block, block).double() for block in blocks), start=torch.tensor(0.0))
        return cls(mean, scatter / (len(features) - 1), features if few else None)

    @cached_property
    def root(self) -> Tensor:
        """A matrix R with R @ R.T = covariance."""
        if self.few_rows is not None:
            return (self.few_rows.double() - self.mean).T / (len(self.few_rows) - 1) ** 0.5
        factor, failed = torch.linalg.cholesky_ex(self.covariance)
        if not failed:
            return factor
        variances, axes = torch.linalg.eigh(self.covariance)
        return axes * variances.clamp_min(0).sqrt()


def frechet_distance(samples: Gaussian, reference: Gaussian, features: Tensor | None = None) -> Estimate:
    """With the samples' `features`, the estimate has an error too.

    The usual trace of sqrt(C1 C2) is taken as the singular values of R1.T @ R2: real and finite for any sample size.
    """
    offset, cross = samples.mean - reference.mean, samples.root.T @ reference.root
    total = offset.square().sum() + samples.covariance.trace() + reference.covariance.trace()
    squares, axes = _spectrum(cross, with_axes=features is not None)
    value = (total - 2 * squares.sqrt().sum()).item()
    value = value if value > 1e-6 * total else 0.0  # rounding, for a set against itself
    if features is None or axes is None:
        return Estimate(value)
    # The derivative of the distance with respect to each sample's weight.
    projection = (reference.root @ axes * squares**-0.25).T.float()
    centred = (block - samples.mean.float() for block in features.split(_BLOCK))
    influence = [2 * c @ offset.float() + c.square().sum(1) - dot_rows(c, projection).square().sum(1) for c in centred]
    return Estimate(value, torch.cat(influence).double().numpy())


def _spectrum(matrix: Tensor, with_axes: bool) -> tuple[Tensor, Tensor | None]:
    """The non-zero squared singular values, and the right singular vectors."""
    wide = matrix.shape[0] < matrix.shape[1]
    gram = matrix @ matrix.T if wide else matrix.T @ matrix
    squares, axes = torch.linalg.eigh(gram) if with_axes else (torch.linalg.eigvalsh(gram), None)
    kept = squares > 1e-15 * squares[-1].clamp_min(0)
    if axes is not None:
        axes = matrix.T @ axes[:, kept] / squares[kept].sqrt() if wide else axes[:, kept]
    return squares[kept], axes
