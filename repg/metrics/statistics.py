"""The means and covariances of Inception's features that ADM's batches and FID tools store about a whole data set."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from ..sources import containers, file_kinds
from ..system.errors import RepgError
from .frechet import Gaussian

Statistics = dict[str, Gaussian]
"""By the metric that each serves."""

_STORED = {"fid": ("mu", "sigma", 2048), "sfid": ("mu_s", "sigma_s", 2023)}


def as_statistics(arrays: Mapping[str, np.ndarray], name: str) -> Statistics:
    found = {}
    for metric, (mean_key, covariance_key, width) in _STORED.items():
        if mean_key not in arrays:
            continue
        mean, covariance = arrays[mean_key], arrays.get(covariance_key, np.zeros(0))
        fits = mean.shape == (width,) and covariance.shape == (width, width)
        if not fits or not all(part.dtype.kind in "fiu" and np.isfinite(part).all() for part in (mean, covariance)):
            raise RepgError(
                f"The {mean_key} and {covariance_key} in {name} are not Inception's, which are finite and {width} "
                "wide. Give images without them, or statistics of that network."
            )
        found[metric] = Gaussian(*(torch.from_numpy(part.astype(np.float64)) for part in (mean, covariance)))
    return found


def read_statistics_only(source: object) -> Statistics:
    """Empty unless `source` is a file that has statistics and no images."""
    if not isinstance(source, str | os.PathLike):
        return {}
    path = Path(source).expanduser()
    if path.suffix.lower() not in file_kinds.ARRAYS or not path.is_file():
        return {}
    arrays = containers.open_arrays(path)
    keys = list(arrays)
    with containers.reading(path):
        if "mu" not in keys or any(arrays[key].ndim > 2 for key in keys):
            return {}
        wanted = [key for mean, covariance, _ in _STORED.values() for key in (mean, covariance) if key in keys]
        return as_statistics({key: arrays[key][...] for key in wanted}, path.name)
