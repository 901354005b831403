"""Joining banks."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .bank import Bank
from .space import Space


def combine_banks(banks: Sequence[Bank]) -> Bank:
    """All the banks' prototypes. Classes of the same name become one."""
    for other in banks[1:]:
        banks[0].encoder.check_fits(other.encoder)
    classes = tuple(dict.fromkeys(name for bank in banks for name in bank.classes))
    position = {name: index for index, name in enumerate(classes)}
    renumbered = {bank: torch.tensor([position[name] for name in bank.classes]) for bank in banks}

    def by_class(values: list[Tensor]) -> Tensor:
        totals = values[0].new_zeros(len(classes), *values[0].shape[1:])
        return totals.index_add_(0, torch.cat([renumbered[bank] for bank in banks]), torch.cat(values))

    labels, order = torch.cat([renumbered[bank][bank.labels] for bank in banks]).sort(stable=True)
    prototypes, counts = torch.cat([bank.prototypes for bank in banks])[order], by_class([b.counts for b in banks])
    space = Space.plain(prototypes.shape[1])
    if counts.all():  # every class is from images
        features = [bank.prototypes if bank.pool is None else bank.pool for bank in banks]
        owners = [renumbered[bank][bank.labels if bank.pool is None else bank.pool_labels] for bank in banks]
        space = Space.fit(torch.cat(features), torch.cat(owners))
    colours = [bank.colours * bank.counts[:, None, None] for bank in banks if bank.colours is not None]
    pictures = [bank.thumbnails for bank in banks if bank.thumbnails is not None]
    pictures_match = len(pictures) == len(banks) and len({picture.shape[1:] for picture in pictures}) == 1
    return Bank(
        banks[0].encoder,
        classes,
        prototypes,
        labels,
        counts,
        space,
        selection="combined",
        k=int(labels.bincount().max()),
        colours=by_class(colours) / counts[:, None, None] if len(colours) == len(banks) else None,
        thumbnails=torch.cat(pictures)[order] if pictures_match else None,
    )
