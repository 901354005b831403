"""Which prototype each image is guided toward."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..imaging.resizing import resize
from ..system.hardware import upload


@dataclass(frozen=True)
class Targets:
    """Each image's class, and the draws that it keeps for its whole trajectory. They come from its seed alone."""

    seeds: Sequence[int]
    classes: Tensor | None  # None: whichever is nearest
    pick: Tensor  # in [0, 1): which of the class's prototypes it gets
    colour: Tensor  # (image, 3), standard normal: which of the class's mean colours
    leaning: Tensor  # (image, class) in [0, 1): how much it favours each, while it looks like none

    @classmethod
    @torch.inference_mode(False)
    def draw(
        cls, seeds: Sequence[int], classes: Sequence[int] | None, class_count: int, device: torch.device
    ) -> "Targets":
        generators = map(np.random.default_rng, seeds)
        draws = [
            (g.random((), np.float32), g.standard_normal(3, np.float32), g.random(class_count, np.float32))
            for g in generators
        ]
        pick, colour, leaning = (upload(torch.from_numpy(np.stack(part)), device) for part in zip(*draws, strict=True))
        return cls(seeds, None if classes is None else upload(torch.tensor(classes), device), pick, colour, leaning)

    def __getitem__(self, rows: slice) -> "Targets":
        classes = None if self.classes is None else self.classes[rows]
        return Targets(self.seeds[rows], classes, self.pick[rows], self.colour[rows], self.leaning[rows])


def vague_images() -> Tensor:
    """Blurs that show nothing, like an early x0. Some classes are near all of them, and would win every image."""
    generator = torch.Generator().manual_seed(0)

    def noise(channels: int, cells: int) -> Tensor:
        return torch.randn(4, channels, cells, cells, generator=generator)

    return torch.cat(
        [resize(0.25 * noise(1, n) + 0.05 * noise(3, n) + 0.1 * noise(3, 1), 32, 32) for n in (3, 4, 6, 8)]
    )


def seeds_from(noise: Tensor) -> list[int]:
    """A seed for each image of a sampler that does not reveal its own, read off its starting noise."""
    signs = (noise.flatten(1)[:, :4096] > 0).cpu().numpy()  # signs survive a change of precision or scale
    return [zlib.crc32(row.tobytes()) for row in signs]
