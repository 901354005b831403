"""The CIFAR-10 model as an exact model of larger images, which have no detail finer than its own."""

import numpy as np
import torch
from scipy.fft import dct

import repg


def enlarging(side, factor):
    """The (side * factor, side) matrix that enlarges one axis by DCT. Its columns are orthonormal."""
    small, large = (dct(np.eye(n), norm="ortho", axis=0) for n in (side, side * factor))
    return torch.from_numpy(large[:side].T @ small).float()


def shrunk(images, factor):
    up = enlarging(images.shape[-1] // factor, factor)
    return up.T @ images @ up / factor


def enlarged_model(model, factor):
    """Shrinking averages the noise, so the small model sees a level that is `factor` times as low."""
    channels, side, _ = model.shape
    up = enlarging(side, factor)

    def enlarged(x, sigma, labels):
        return factor * up @ model(shrunk(x, factor), sigma / factor, labels) @ up.T

    return repg.Model(enlarged, (channels, side * factor, side * factor), sigmas=model.sigmas * factor)
