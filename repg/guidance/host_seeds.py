"""Seeds for the images of a sampler that does not reveal its own."""

import zlib
from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor

_REMEMBERED = 4096
_handed_on: OrderedDict[int, int] = OrderedDict()


def seeds_from(start: Tensor, turns: Sequence[int], classes: int) -> list[int]:
    """Read off each image's starting noise, and rounded so that seed mod `classes` is its turn.

    An image that an earlier stage handed on keeps its seed, and so its target.
    """
    cycle = max(classes, 1)
    return [
        _handed_on.get(key, key - key % cycle + turn % cycle) for key, turn in zip(_keys(start), turns, strict=True)
    ]


def hand_on(end: Tensor, seeds: Sequence[int]) -> None:
    """Remember the seeds of unfinished images, for whichever sampler goes on with them."""
    _handed_on.update(zip(_keys(end), seeds, strict=False))
    while len(_handed_on) > _REMEMBERED:
        _handed_on.popitem(last=False)


def _keys(images: Tensor) -> list[int]:
    signs = (images.flatten(1)[:, :4096] > 0).cpu().numpy()  # signs survive a change of precision or scale
    return [zlib.crc32(row.tobytes()) for row in signs]
