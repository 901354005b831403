"""For labelled samples: whether each class is drawn, how varied it is, and whether it is tinted."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .estimate import Estimate


class Judge:
    """A linear discriminant on a network's features of the labelled reference."""

    def __init__(self, features: Tensor, labels: Tensor) -> None:
        self.classes, labels = labels.unique(return_inverse=True)
        points = _tamed(features)
        means = _class_means(points, labels)
        residuals = points - means[labels]
        covariance = residuals.T @ residuals / len(points)
        ridge = covariance.diag().mean().clamp_min(1e-8) * torch.eye(len(covariance))
        self.weights = torch.linalg.solve(covariance + ridge, means.T)
        self.bias = -(means.T * self.weights).sum(0) / 2

    def accuracy(self, features: Tensor, labels: Tensor) -> Estimate:
        return Estimate.mean_of(self.classes[self._logits(features).argmax(1)] == labels)

    def agreement(self, features: Tensor, baseline: Tensor) -> Estimate:
        """Of the clearer half of the baseline's images, the share whose twin in `features` gets the same class.

        The other half is left out because any small change tips an image that the judge is unsure of.
        """
        before = self._logits(baseline)
        best, runner_up = before.topk(2).values.T
        clear = (best - runner_up).topk((len(baseline) + 1) // 2).indices
        return Estimate.mean_of(self._logits(features[clear]).argmax(1) == before[clear].argmax(1))

    def _logits(self, features: Tensor) -> Tensor:
        return _tamed(features) @ self.weights + self.bias


def relative_spread(samples: Tensor, labels: Tensor, reference: Tensor, reference_labels: Tensor) -> Estimate | None:
    """The standard deviation within classes, as a multiple of the same classes' in the reference."""
    own, real = _squared_residuals(samples, labels), _squared_residuals(reference, reference_labels)
    expected = _class_means(real[:, None], reference_labels)[labels, 0]
    usable = own.isfinite() & expected.isfinite()  # a class of one image has no spread
    scale = expected[usable].mean()
    if not scale > 0:
        return None
    ratio = (own[usable].mean() / scale).sqrt().item()
    influence = torch.where(usable, own / scale - ratio**2, 0) / (2 * max(ratio, 1e-9)) / usable.float().mean()
    return Estimate(ratio, influence.double().numpy())


def colour_cast(colours: Tensor, labels: Tensor, reference: Tensor, reference_labels: Tensor) -> Estimate:
    """How far each class's mean colour is from the real class's: the root mean square, in levels of 255."""
    offsets = (_class_means(colours, labels)[labels] - _class_means(reference, reference_labels)[labels]).double()
    value = offsets.square().mean().sqrt().item()
    if (labels.bincount()[labels] == 1).float().mean() > 0.5:  # classes of one image show nothing of the noise
        return Estimate(value)
    residuals = colours - _class_means(colours, labels)[labels]
    return Estimate(value, ((offsets * residuals).mean(1) / max(value, 1e-9)).numpy())


def _tamed(features: Tensor) -> Tensor:
    """A signed square root evens out the heavy tails of ReLU features."""
    return F.normalize(features.sign() * features.abs().sqrt())


def _class_means(values: Tensor, labels: Tensor) -> Tensor:
    counts = labels.bincount()
    return torch.zeros(len(counts), values.shape[1]).index_add_(0, labels, values) / counts[:, None]


def _squared_residuals(values: Tensor, labels: Tensor) -> Tensor:
    counts = labels.bincount()[labels]
    return (values - _class_means(values, labels)[labels]).square().sum(1) * counts / (counts - 1)
