"""Which prototype each image is guided toward."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..banks.bank import Bank
from ..hardware import upload


@dataclass(frozen=True)
class Targets:
    """Each image's class, and the draws that it keeps for its whole trajectory. They come from its seed alone."""

    seeds: Sequence[int]
    classes: Tensor | None  # None: whichever is nearest
    pick: Tensor  # in [0, 1): which of the class's prototypes
    colour: Tensor  # (image, 3), standard normal: which of the class's mean colours

    @classmethod
    def draw(cls, seeds: Sequence[int], classes: Sequence[int] | None, device: torch.device) -> "Targets":
        generators = [np.random.default_rng(seed) for seed in seeds]
        with torch.inference_mode(False):
            pick = torch.tensor([g.random(dtype=np.float32) for g in generators])
            colour = torch.from_numpy(np.stack([g.standard_normal(3, np.float32) for g in generators]))
            chosen = None if classes is None else upload(torch.tensor(classes), device)
            return cls(seeds, chosen, upload(pick, device), upload(colour, device))

    def __getitem__(self, rows: slice) -> "Targets":
        classes = None if self.classes is None else self.classes[rows]
        return Targets(self.seeds[rows], classes, self.pick[rows], self.colour[rows])


class Palette:
    """The mean colours of each class's real images, as a Gaussian."""

    def __init__(self, bank: Bank, device: torch.device) -> None:
        assert bank.colours is not None
        variances, axes = torch.linalg.eigh(bank.colours[:, 1:])
        self.means = bank.colours[:, 0].to(device)
        self.roots = ((axes * variances.clamp_min(0).sqrt()[:, None]) @ axes.mT).to(device)
        self.trust = (bank.counts / (bank.counts + 20)).to(device)  # a few photos say little about a class's colours

    def pull(self, colours: Tensor, classes: Tensor, draws: Tensor) -> Tensor:
        """The change that takes each image's mean colour to the one drawn for it."""
        drawn = self.means[classes] + (self.roots[classes] * draws[:, None]).sum(2)
        return self.trust[classes, None] * (drawn.clamp(-1, 1) - colours)


def seeds_from(noise: Tensor) -> list[int]:
    """A seed for each image of a sampler that does not reveal its own, read off its starting noise."""
    signs = (noise.flatten(1)[:, :4096] > 0).cpu().numpy()  # signs survive a change of precision or scale
    return [zlib.crc32(row.tobytes()) for row in signs]
