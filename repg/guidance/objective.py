"""The loss of an image's features against the bank."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..banks.space import Space
from ..settings.guidance import Guidance
from ..system.errors import RepgError
from .losses import contrastive_loss, cosine_loss
from .targets import Targets


class Objective:
    def __init__(self, wanted: Guidance, space: Space, device: torch.device, toward_mean: float = 0) -> None:
        """`toward_mean` is how far each prototype is moved toward its class's mean."""
        bank, negatives = wanted.prototypes, wanted.negatives
        self.loss, self.temperature = wanted.loss, wanted.temperature or 1.0
        # On a CPU float64 costs nothing here, and keeps rounding that depends on the batch out of 16-bit networks.
        self.dtype = torch.float64 if device.type == "cpu" else torch.float32
        self.space, self.labels = space.to(device, self.dtype), bank.labels.to(device, copy=True)
        self.own = self.embed(bank.prototypes.to(device))
        classes = self.own.split(bank.labels.bincount().tolist())
        means = F.normalize(torch.stack([members.sum(0) for members in classes]))
        self.prototypes = F.normalize(torch.lerp(self.own, means[self.labels], toward_mean))
        self.negatives = self.embed(negatives.prototypes.to(device)) if negatives else None
        self.rivals_per_class = len((negatives or bank).prototypes) / len((negatives or bank).classes)
        self.rivals = len(negatives.prototypes) if negatives else len(bank.prototypes) - self.rivals_per_class

    def embed(self, features: Tensor) -> Tensor:
        """Unit vectors, whose dot products are similarities."""
        return self.space(features.to(self.dtype))

    def nearest(self, unit: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        """Each image's similarity to the nearest prototype, of its own class if it has one; and which that is."""
        similarity = unit.detach() @ self.own.T
        if targets.prototypes is not None:
            similarity = similarity.masked_fill(self.labels != self.labels[targets.prototypes, None], -2)
        return similarity.max(1)

    def losses(self, unit: Tensor, chosen: Tensor) -> Tensor:
        """For each image, against its `chosen` prototype."""
        if callable(self.loss):
            return self._own_losses(unit, chosen)
        similarity = unit @ self.prototypes.T
        if self.loss == "cosine":
            return cosine_loss(similarity, chosen)
        rivals = self.labels != self.labels[chosen, None]
        if self.negatives is not None:  # in place of the other classes, among which a few would be lost
            similarity = torch.cat([similarity, unit @ self.negatives.T], 1)
            rivals = F.pad(torch.zeros_like(rivals), (0, len(self.negatives)), value=True)
        return contrastive_loss(similarity, chosen, rivals, self.temperature)

    def _own_losses(self, unit: Tensor, chosen: Tensor) -> Tensor:
        losses = self.loss(unit.float(), self.prototypes[chosen].float())
        if not isinstance(losses, Tensor) or losses.shape != chosen.shape or not losses.requires_grad:
            raise RepgError("The loss did not give one differentiable value for each image. Return a tensor of those.")
        return losses
