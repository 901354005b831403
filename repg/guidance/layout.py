"""Where a class puts its light and colour, for the steps at which x0 is too vague for the encoder to read.

So much noise hides all of a set of images but its mean and covariance. The denoiser of a class is then a linear one
that needs no training, and this is CFG between that and the denoiser of the whole bank.
"""

import torch
from torch import Tensor

from ..banks.bank import Bank
from ..banks.class_statistics import MOST_LAYOUT_IMAGES, mixed
from ..imaging.layouts import SIDE, layout_of, picture_of
from .targets import Targets

_HALF_TRUST = 85  # images; with this many, a class's covariance counts as much as the average class's
_LINEAR_FROM = 3  # the noise level above which the model's own denoiser is nearly linear too


class Layout:
    def __init__(self, bank: Bank, device: torch.device, dtype: torch.dtype) -> None:
        assert bank.layouts is not None
        own, classes = bank.layouts.double(), len(bank.classes)
        counts = bank.counts.clamp_max(MOST_LAYOUT_IMAGES).double()[:, None, None]
        steadied = torch.lerp(own[:, 1:].mean(0), own[:, 1:], counts / (counts + _HALF_TRUST))
        whole = mixed(own, torch.full((classes,), 1 / classes), torch.zeros(classes, dtype=torch.int64))
        variances, axes = torch.linalg.eigh(torch.cat([steadied, whole[:, 1:]]))
        # The whole bank comes last.
        self.means = torch.cat([own[:, 0], whole[:, 0]]).to(device, dtype)
        self.variances, self.axes = variances.clamp_min(0).to(device, dtype), axes.to(device, dtype)
        self.labels = bank.labels.to(device, copy=True)
        self.narrowness = (2 / classes) ** 2  # a few classes cannot stand for all that the model draws, so its x0 does

    def shift(self, x: Tensor, x0: Tensor, sigma: float, targets: Targets) -> Tensor:
        """How x0 differs if each image is of its target's class, and not of any."""
        channels, height, width = x.shape[1:]
        layouts, labels = layout_of(x), self.labels[targets.prototypes]
        noise = sigma**2 * 3 * SIDE**2 / (channels * height * width)  # its variance; it averages out over more cells
        of_class, of_any = (self._denoised(layouts, noise, rows) for rows in (labels, torch.full_like(labels, -1)))
        if noise > _LINEAR_FROM**2:
            of_any = torch.lerp(of_any, layout_of(x0), self.narrowness)
        shift = picture_of(of_class - of_any, height, width)
        return shift if channels == 3 else shift.mean(1, keepdim=True)

    def _denoised(self, layouts: Tensor, noise: float, labels: Tensor) -> Tensor:
        """Wiener's filter."""
        means, variances, axes = self.means[labels, None], self.variances[labels, None], self.axes[labels]
        return (means + ((layouts[:, None] - means) @ axes * variances / (variances + noise)) @ axes.mT)[:, 0]
