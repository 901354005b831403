"""The kernel distance (Binkowski et al., 2018). Unlike FID it is unbiased, so small samples can be compared."""

import math

import numpy as np
import torch
from torch import Tensor

from .estimate import Estimate
from .products import dot_rows

_BLOCK = 1024


def kernel_distance(samples: Tensor, reference: Tensor) -> Estimate:
    """Over all pairs for small sets; for large ones, the mean over random blocks, so that time stays linear."""
    blocks = math.ceil(min(len(samples), len(reference)) / _BLOCK)
    values, influence, reference_influence = [], np.zeros(len(samples)), np.zeros(len(reference))
    for rows, reference_rows in zip(_deal(len(samples), blocks), _deal(len(reference), blocks), strict=True):
        x, y = samples[rows], reference[reference_rows]
        within_x, within_y = _mean_within(x), _mean_within(y)
        x_to_y, y_to_x = _mean_across(x, y)
        values.append((within_x.mean() + within_y.mean() - 2 * x_to_y.mean()).item())
        influence[rows] = 2 * (within_x - x_to_y).cpu().numpy()
        reference_influence[reference_rows] = 2 * (within_y - y_to_x).cpu().numpy()
    value = float(np.mean(values))
    return Estimate(value if abs(value) > 1e-9 else 0.0, influence, reference_influence.var(ddof=1) / len(reference))


def _deal(count: int, blocks: int) -> list[np.ndarray]:
    """Random, so that class-sorted sets are mixed; and the same for sets of one size, so that runs stay paired."""
    return np.array_split(np.random.default_rng(0).permutation(count), blocks)


def _kernel(products: Tensor, width: int) -> Tensor:
    return (products.double() / width + 1) ** 3


def _mean_within(x: Tensor) -> Tensor:
    """Each row's mean kernel with the others in its part of the set."""
    parts = x.tensor_split(math.ceil(len(x) / (4 * _BLOCK)))
    return torch.cat([_kernel(dot_rows(p, p), x.shape[1]).fill_diagonal_(0).sum(1) / (len(p) - 1) for p in parts])


def _mean_across(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """An image that is in both sets is not paired with itself, just as within a set. So a set against itself is 0."""
    products, norms = dot_rows(x, y), x.square().sum(1)[:, None] + y.square().sum(1)
    closest, twins = (1 - 2 * products / norms.clamp_min(1e-30)).min(1)
    distinct = torch.ones_like(products, dtype=torch.bool).scatter_(1, twins[:, None], closest[:, None] > 1e-5)
    kernel = _kernel(products, x.shape[1]) * distinct
    return kernel.sum(1) / distinct.sum(1), kernel.sum(0) / distinct.sum(0).clamp_min(1)
