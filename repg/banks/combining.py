"""Joining banks."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..system.files import digest
from .bank import Bank
from .class_statistics import MOST_LAYOUT_CLASSES, mixed
from .space import Space


def join(banks: Sequence[Bank]) -> Bank:
    """All the banks' prototypes. Classes of the same name become one."""
    for other in banks[1:]:
        banks[0].encoder.check_fits(other.encoder)
    classes = tuple(dict.fromkeys(name for bank in banks for name in bank.classes))
    position = {name: index for index, name in enumerate(classes)}
    renumbered = {bank: torch.tensor([position[name] for name in bank.classes]) for bank in banks}
    owners = torch.cat([renumbered[bank] for bank in banks])
    labels, order = torch.cat([renumbered[bank][bank.labels] for bank in banks]).sort(stable=True)

    def by_prototype(parts: list[Tensor | None], absent: float | None = None) -> Tensor | None:
        """None unless all the banks have it, or there is a value for where it is `absent`."""
        shapes = {part.shape[1:] for part in parts if part is not None}
        if len(shapes) != 1 or (absent is None and any(part is None for part in parts)):
            return None
        filled = (torch.full((len(bank.labels), *min(shapes)), absent or 0.0) for bank in banks)
        return torch.cat([blank if part is None else part for part, blank in zip(parts, filled, strict=True)])[order]

    prototypes, own_counts = torch.cat([bank.prototypes for bank in banks])[order], torch.cat([b.counts for b in banks])
    counts = torch.zeros(len(classes), dtype=torch.int64).index_add_(0, owners, own_counts)
    space = Space.plain(prototypes.shape[1])
    if counts.all():  # every class is from images
        features = [bank.prototypes if bank.pool is None else bank.pool for bank in banks]
        members = [renumbered[bank][bank.labels if bank.pool is None else bank.pool_labels] for bank in banks]
        space = Space.fit(torch.cat(features), torch.cat(members))

    def by_class(parts: list[Tensor | None]) -> Tensor | None:
        """None unless all the banks have these Gaussians."""
        present = [part for part in parts if part is not None]
        return mixed(torch.cat(present), own_counts / counts[owners], owners) if len(present) == len(banks) else None

    sides = [bank.image_side for bank in banks]
    return Bank(
        banks[0].encoder,
        classes,
        prototypes,
        labels,
        counts,
        space,
        selection="combined",
        k=int(labels.bincount().max()),
        colours=by_class([bank.colours for bank in banks]),
        layouts=by_class([bank.layouts for bank in banks]) if len(classes) <= MOST_LAYOUT_CLASSES else None,
        looks=by_prototype([bank.looks for bank in banks]),
        textures=by_prototype([bank.textures for bank in banks], absent=0),
        weights=by_prototype([bank.weights for bank in banks], absent=1),
        thumbnails=by_prototype([bank.thumbnails for bank in banks]),
        saves_thumbnails=all(bank.saves_thumbnails for bank in banks),
        skipped=sum(bank.skipped for bank in banks),
        image_side=None if None in sides else max(filter(None, sides)),
        origin=digest([bank.identity for bank in banks]) if any(bank.origin for bank in banks) else None,
    )
