"""What each image is guided toward. It comes from the image's seed alone, and is kept for its whole trajectory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..banks.bank import Bank
from ..system.hardware import upload


@dataclass(frozen=True)
class Targets:
    seeds: Sequence[int]
    prototypes: Tensor | None  # one of its class for each image; None if the images have no class
    colour: Tensor  # (image, 3), standard normal: which of its class's mean colours

    @classmethod
    @torch.inference_mode(False)
    def draw(cls, seeds: Sequence[int], classes: Sequence[int] | None, bank: Bank, device: torch.device) -> "Targets":
        generators = [np.random.default_rng(seed) for seed in seeds]
        picks = [generator.random((), np.float32) for generator in generators]
        colour = torch.from_numpy(np.stack([generator.standard_normal(3, np.float32) for generator in generators]))
        if classes is None:
            return cls(seeds, None, upload(colour, device))
        prototypes = [_prototype(bank, label, float(pick)) for label, pick in zip(classes, picks, strict=True)]
        return cls(seeds, upload(torch.tensor(prototypes), device), upload(colour, device))

    def __getitem__(self, rows: slice) -> "Targets":
        return Targets(self.seeds[rows], None if self.prototypes is None else self.prototypes[rows], self.colour[rows])


def _prototype(bank: Bank, label: int, pick: float) -> int:
    members = np.flatnonzero(bank.labels.numpy() == label)
    bounds = np.cumsum(np.ones(len(members)) if bank.weights is None else bank.weights.numpy()[members])
    return int(members[np.searchsorted(bounds, pick * bounds[-1], side="right")])
