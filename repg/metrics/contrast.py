"""Contrast: washed-out samples have less than real images, and burnt ones more."""

import numpy as np
import torch
from torch import Tensor

from ..sources import ImageSet
from .estimate import Estimate

_LEVELS = np.arange(256)


class ContrastMeter:
    """A features.Extractor with no network: each channel's standard deviation over pixels, averaged over channels."""

    identity = "contrast"
    batch_size = 256

    def __init__(self) -> None:
        self.widths = {"contrast": 1}

    def load(self, images: ImageSet, index: int) -> np.ndarray:
        """Measured here, on a decoding thread, so that a batch of large photos is never in memory."""
        counts = np.reshape(images.read(index).histogram(), (3, 256))
        shares = counts / counts.sum(1, keepdims=True)
        deviations = _LEVELS - (shares @ _LEVELS)[:, None]
        return np.sqrt((shares * deviations**2).sum(1)).mean(keepdims=True)

    def extract(self, pixels: list[np.ndarray]) -> dict[str, Tensor]:
        return {"contrast": torch.from_numpy(np.stack(pixels))}


def relative_contrast(samples: Tensor, reference: Tensor) -> Estimate | None:
    """The samples' mean contrast as a share of the reference's. None if the reference's images are all flat."""
    real = reference.double().mean().item()
    if real == 0:
        return None
    share = Estimate.mean_of(samples.flatten() / real)
    reference_variance = (share.value / real) ** 2 * reference.double().var().item() / len(reference)
    return Estimate(share.value, share.influence, reference_variance)
