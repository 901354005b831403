"""Improved precision and recall (Kynkaanniemi et al., 2019), as the ADM evaluator defines them."""

from collections.abc import Iterator

import torch
from torch import Tensor

from .estimate import Estimate
from .products import dot_rows

NEIGHBOURS = 3
_BLOCK = 2048


def neighbour_radii(features: Tensor) -> Tensor:
    """Each row's squared distance to its third nearest other row. Each pair of blocks is computed once, for both."""
    nearest = torch.full((len(features), NEIGHBOURS + 1), torch.inf, device=features.device)

    def merge(rows: slice, distances: Tensor) -> None:
        # After the first few blocks hardly a row improves, and finding a minimum is far cheaper than a top-k.
        improved = (distances.amin(1) < nearest[rows, -1]).nonzero()[:, 0]
        candidates = torch.cat([nearest[rows][improved], distances[improved]], 1)
        nearest[rows][improved] = candidates.topk(NEIGHBOURS + 1, largest=False).values

    for rows, columns, distances in _squared_distances(features, features, upper_half=True):
        merge(rows, distances)
        if rows != columns:
            merge(columns, distances.T)
    return nearest[:, -1]


def precision_recall(samples: Tensor, reference: Tensor, reference_radii: Tensor) -> tuple[Estimate, Estimate]:
    """The share of samples inside some reference ball, and of the reference inside some sample's ball."""
    radii = neighbour_radii(samples)
    realistic = torch.zeros(len(samples), dtype=torch.bool, device=samples.device)
    covers, coverer = torch.zeros(2, len(reference), dtype=torch.int64, device=samples.device)
    for rows, columns, distances in _squared_distances(samples, reference):
        realistic[rows] |= (distances - reference_radii[columns]).amin(1) <= 0
        inside, covered = (distances <= radii[rows, None]).nonzero().T
        covers[columns] += covered.bincount(minlength=distances.shape[1])
        coverer[columns][covered] = inside + rows.start
    # Without a sample, recall would lose the reference images that it alone covers.
    alone = coverer[covers == 1].bincount(minlength=len(samples)).double() * len(samples) / len(reference)
    return Estimate.mean_of(realistic), Estimate((covers > 0).double().mean().item(), alone.cpu().numpy())


def _squared_distances(a: Tensor, b: Tensor, upper_half: bool = False) -> Iterator[tuple[slice, slice, Tensor]]:
    a_norms, b_norms = a.norm(dim=1).square(), b.norm(dim=1).square()
    for top in range(0, len(a), _BLOCK):
        for left in range(top if upper_half else 0, len(b), _BLOCK):
            rows, columns = slice(top, top + _BLOCK), slice(left, left + _BLOCK)
            products = dot_rows(a[rows], b[columns])
            yield rows, columns, torch.add(b_norms[columns], products, alpha=-2, out=products).add_(a_norms[rows, None])
