"""Choosing each class's prototypes from a table of features that may be larger than memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..system.errors import RepgError
from .space import Space

_SAMPLE_VALUES = 2**25  # the random sample that k-means and the statistics work on: 128 MB
_SPACE_ROWS = 10_000


@dataclass(frozen=True)
class Rows:
    """Some rows of the table: their features, classes and places."""

    features: Tensor
    labels: Tensor
    places: Tensor

    def __getitem__(self, index: Any) -> "Rows":
        return Rows(self.features[index], self.labels[index], self.places[index])


@dataclass(frozen=True)
class Selection:
    prototypes: Rows  # by class; for a mean, the place is that of the image most like it
    space: Space
    sample: Rows  # in random order


def select_prototypes(table: Any, labels: Tensor, k: int, method: str) -> Selection:
    """`table` slices like a NumPy array. Classes are numbered without gaps, and rows labelled -1 are left out."""
    counts = labels[labels >= 0].bincount()
    shuffled = torch.from_numpy(np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0)))
    places = _first_of_each_class(shuffled, labels, max(k, _SAMPLE_VALUES // table.shape[1] // len(counts)))
    means, sample = _means_and_sample(table, labels, counts, places)
    space = Space.fit(sample.features[:_SPACE_ROWS], sample.labels[:_SPACE_ROWS])
    if method == "kmeans":
        chosen = _cluster(sample, k, space)
    elif method == "random":
        chosen = sample[_first_of_each_class(torch.arange(len(places)), sample.labels, k)]
    else:
        closest = _first_of_each_class(_closest_first(table, labels, means), labels, 1 if method == "mean" else k)
        features = means[labels[closest]] if method == "mean" else _read_rows(table, closest)
        chosen = Rows(features, labels[closest], closest)
    return Selection(chosen[chosen.labels.argsort(stable=True)], space, sample)


def held_out(sample: Rows, k: int, method: str) -> tuple[Tensor, Tensor] | None:
    """For a held-out fifth of `sample`, against a bank made from the rest: whether each row's nearest prototype is of
    its class, and how similar that is."""
    sample = sample[: 2 * _SPACE_ROWS]
    _, labels = sample.labels.unique(return_inverse=True)
    held = (_rank_in_class(labels) % 5 == 1) & (torch.arange(len(labels)) < _SPACE_ROWS)
    if not held.any():
        return None
    rest = select_prototypes(sample.features.numpy(), labels.masked_fill(held, -1), k, method)
    prototypes = rest.space(rest.prototypes.features)
    nearest = [(rest.space(part) @ prototypes.T).max(1) for part in sample.features[held].split(256)]
    similarities, places = map(torch.cat, zip(*nearest, strict=True))
    return rest.prototypes.labels[places] == labels[held], similarities


def _closest_first(table: Any, labels: Tensor, means: Tensor) -> Tensor:
    """Eq. 15, as the authors compute it: rows by Euclidean distance from their class's mean."""
    distances = torch.empty(len(labels))
    for rows, block in _blocks(table):
        distances[rows] = means.index_select(0, labels[rows].clamp_min(0)).sub_(block).norm(dim=1)
    # Ties go to the earlier row. One sort of packed keys is several times as fast as a stable argsort.
    keys = distances.numpy().view(np.int32).astype(np.int64) << 32 | np.arange(len(labels))
    return torch.from_numpy(np.sort(keys) & 0xFFFFFFFF)


def _cluster(sample: Rows, k: int, space: Space) -> Rows:
    """Spherical k-means within each class. It starts from slices along the main axis, so the order of rows is moot."""
    centres, labels, places = [], [], []
    for label, rows in enumerate(sample.labels.argsort(stable=True).split(sample.labels.bincount().tolist())):
        members, count = sample[rows], min(k, len(rows))
        points = space(members.features)
        spread = points - points.mean(0)
        axis = spread[spread.norm(dim=1).argmax()]
        for _ in range(10):  # power iteration
            axis = F.normalize(spread.T @ (spread @ axis), dim=0)
        assigned = (spread @ axis).argsort().argsort() * count // len(rows)
        for _ in range(30):
            similarity = points @ F.normalize(_membership(assigned) @ points).T
            assigned, before = similarity.argmax(1), assigned
            if torch.equal(assigned, before):
                break
        centres.append(_membership(assigned) @ F.normalize(members.features))
        places.append(members.places[similarity.argmax(0)[assigned.unique()]])
        labels += [label] * len(centres[-1])
    return Rows(torch.cat(centres), torch.tensor(labels), torch.cat(places))


def _membership(assigned: Tensor) -> Tensor:
    """The matrix that averages each cluster that has members."""
    return F.normalize((assigned.unique()[:, None] == assigned).float(), p=1)


def _means_and_sample(table: Any, labels: Tensor, counts: Tensor, places: Tensor) -> tuple[Tensor, Rows]:
    sums = torch.zeros(len(counts) + 1, table.shape[1])  # the first is for the rows that are left out
    features = torch.empty(len(places), table.shape[1])
    slot = torch.full_like(labels, -1).index_put_((places,), torch.arange(len(places)))
    for rows, block in _blocks(table):
        sums.index_add_(0, labels[rows] + 1, block)
        wanted = (slot[rows] >= 0).nonzero()[:, 0]
        features.index_copy_(0, slot[rows][wanted], block.index_select(0, wanted))
    if not sums.isfinite().all():
        raise RepgError("Some features are NaN or infinite. Compute them again.")
    return sums[1:] / counts[:, None], Rows(features, labels[places], places)


def _blocks(table: Any) -> Iterator[tuple[slice, Tensor]]:
    step = max(1, 2**20 // table.shape[1])  # small enough to stay in the processor's cache
    for start in range(0, table.shape[0], step):
        rows = slice(start, start + step)
        yield rows, torch.from_numpy(np.asarray(table[rows], dtype=np.float32))


def _read_rows(table: Any, places: Tensor) -> Tensor:
    return torch.from_numpy(np.stack([table[place] for place in places.tolist()]).astype(np.float32))


def _first_of_each_class(order: Tensor, labels: Tensor, count: int) -> Tensor:
    order = order[labels[order] >= 0]
    return order[_rank_in_class(labels[order]) < count]


def _rank_in_class(labels: Tensor) -> Tensor:
    """For each row, how many earlier rows have its label."""
    by_class = torch.from_numpy(labels.numpy().astype(np.uint16).argsort(kind="stable"))  # a radix sort, at 16 bits
    counts = labels.bincount()
    ranks = torch.arange(len(labels)) - (counts.cumsum(0) - counts).repeat_interleave(counts)
    return torch.empty_like(labels).index_put_((by_class,), ranks)
