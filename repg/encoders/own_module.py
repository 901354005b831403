"""A user's own module, from images in [-1, 1] to a row of features each."""

import copy

from torch import nn

from ..system.errors import RepgError
from ..system.weights import weights_hash
from .encoder import Backbone

PREFIX = "own:"
_HALF = (0.5, 0.5, 0.5)  # as mean and deviation, it leaves images in [-1, 1]


def load(module: nn.Module, size: int | None) -> Backbone:
    if not isinstance(module, nn.Module):
        raise RepgError(f"A {type(module).__name__} is not an encoder. Give a name or a torch.nn.Module.")
    network = copy.deepcopy(module)  # it is about to be frozen, moved and cast
    return Backbone(network, size or 224, weights_hash(network.state_dict().values()), _HALF, _HALF)
