"""Distances between features, a block at a time, for the scores that put a ball around each image."""

from collections.abc import Iterator

import torch
from torch import Tensor

from .estimate import Estimate
from .products import dot_rows

_BLOCK = 2048


def squared_distances(a: Tensor, b: Tensor, upper_half: bool = False) -> Iterator[tuple[slice, slice, Tensor]]:
    a_norms, b_norms = a.norm(dim=1).square(), b.norm(dim=1).square()
    for top in range(0, len(a), _BLOCK):
        for left in range(top if upper_half else 0, len(b), _BLOCK):
            rows, columns = slice(top, top + _BLOCK), slice(left, left + _BLOCK)
            products = dot_rows(a[rows], b[columns])
            yield rows, columns, torch.add(b_norms[columns], products, alpha=-2, out=products).add_(a_norms[rows, None])


def nearest_distances(features: Tensor, count: int) -> Tensor:
    """Column k is each row's squared distance to its kth nearest other row, up to `count`. Column 0 is the row itself.

    Each pair of blocks is computed once, for both.
    """
    nearest = torch.full((len(features), count + 1), torch.inf, device=features.device)

    def merge(rows: slice, distances: Tensor) -> None:
        # After the first few blocks hardly a row improves, and finding a minimum is far cheaper than a top-k.
        improved = (distances.amin(1) < nearest[rows, -1]).nonzero()[:, 0]
        candidates = torch.cat([nearest[rows][improved], distances[improved]], 1)
        nearest[rows][improved] = candidates.topk(count + 1, largest=False).values

    for rows, columns, distances in squared_distances(features, features, upper_half=True):
        merge(rows, distances)
        if rows != columns:
            merge(columns, distances.T)
    return nearest


class Reach:
    """Counts, block by block, which samples reach which real images."""

    def __init__(self, samples: int, reference: int, device: torch.device) -> None:
        self.per_sample = torch.zeros(samples, dtype=torch.int64, device=device)
        self._per_real, self._last_sample = torch.zeros(2, reference, dtype=torch.int64, device=device)

    def add(self, rows: slice, columns: slice, reaches: Tensor) -> None:
        sample, real = reaches.nonzero().T
        self.per_sample[rows] += sample.bincount(minlength=reaches.shape[0])
        self._per_real[columns] += real.bincount(minlength=reaches.shape[1])
        self._last_sample[columns][real] = sample + rows.start

    def share_reached(self) -> Estimate:
        """Of the real images. Without a sample, it would lose those which that sample alone reaches."""
        samples, reference = len(self.per_sample), len(self._per_real)
        alone = self._last_sample[self._per_real == 1].bincount(minlength=samples).double()
        return Estimate((self._per_real > 0).double().mean().item(), alone.cpu().numpy() * samples / reference)
