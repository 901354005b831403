"""Where in an image guidance acts."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..sources import open_images
from ..system.errors import RepgError


def read_mask(given: Any) -> Tensor:
    """(mask, 1, height, width), from 0 to 1. A batch's images take several masks in turn."""
    if isinstance(given, Tensor | np.ndarray) and np.ndim(given) >= 2 and not _is_picture(given):
        masks = torch.as_tensor(given).detach().float().cpu().reshape(-1, 1, *given.shape[-2:]).clamp(0, 1)
    else:
        images = open_images(given)
        first = images.read(0).size
        greys = [np.asarray(images.read(index).convert("L").resize(first)) for index in range(len(images))]
        masks = torch.from_numpy(np.stack(greys))[:, None] / 255
    if not masks.any():
        raise RepgError(
            "The mask is empty, so nothing would be guided. Paint the part to guide white, or leave it out."
        )
    return masks


def _is_picture(values: Tensor | np.ndarray) -> bool:
    return values.dtype in (np.uint8, torch.uint8)
