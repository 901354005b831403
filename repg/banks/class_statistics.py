"""A Gaussian for each class, of its images' colours or layouts: (class, 1 + D, D), the mean and then the covariance."""

import numpy as np
import torch
from torch import Tensor

from ..encoders.features import decoding_threads
from ..imaging.layouts import SIDE, layout_of
from ..sources import ImageSet

MOST_LAYOUT_CLASSES = 100  # each takes 150 kB
_LEAST_IMAGES = 50  # in each class; fewer would describe those photos, and not their class
MOST_LAYOUT_IMAGES = 250  # of each class, since they are decoded a second time


def gaussians(values: Tensor, labels: Tensor) -> Tensor:
    groups = values[labels.argsort()].split(labels.bincount().tolist())
    return torch.stack([torch.cat([group.mean(0, keepdim=True), group.T.cov(correction=0)]) for group in groups])


def mixed(parts: Tensor, shares: Tensor, owners: Tensor) -> Tensor:
    """The Gaussians of classes that own these shares of `parts`, by the law of total variance."""

    def by_class(values: Tensor) -> Tensor:
        totals = values.new_zeros(int(owners.max()) + 1, *values.shape[1:])
        return totals.index_add_(0, owners, shares[:, None, None] * values)

    means = by_class(parts[:, :1])
    offsets = parts[:, :1] - means[owners]
    return torch.cat([means, by_class(parts[:, 1:] + offsets.mT @ offsets)], 1)


def class_layouts(images: ImageSet, labels: Tensor) -> Tensor | None:
    """None unless there are classes to tell apart, and enough of each. Images labelled -1 are left out."""
    counts = labels[labels >= 0].bincount()
    if not 1 < len(counts) <= MOST_LAYOUT_CLASSES or counts.min() < _LEAST_IMAGES:
        return None
    members = [np.flatnonzero(labels.numpy() == label) for label in range(len(counts))]
    places = np.sort(np.concatenate([rows[:: -(-len(rows) // MOST_LAYOUT_IMAGES)] for rows in members]))
    with decoding_threads() as pool:
        small = list(pool.map(lambda place: np.asarray(images.read(place, SIDE).resize((SIDE, SIDE))), places.tolist()))
    parts = (part.permute(0, 3, 1, 2) / 127.5 - 1 for part in torch.from_numpy(np.stack(small)).split(1024))
    with_mirrors = torch.cat([torch.stack([layout_of(part), layout_of(part.flip(3))]) for part in parts], 1)
    return gaussians(with_mirrors.flatten(0, 1), labels[places].repeat(2))
