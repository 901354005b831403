"""The guide: x0 -> decoder -> encoder -> loss against the bank -> gradient -> shift of x0 (the paper's Eq. 10)."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..banks.bank import Bank
from ..banks.space import Space
from ..encoders import Encoder
from ..encoders.damping import damped_backward
from ..system.errors import RepgError
from ..system.hardware import upload
from . import rules, shaping
from .decoders import PIXELS, Decoder
from .losses import contrastive_loss, cosine_loss, doubt
from .palette import Palette
from .recipe import MOST_SIGMA, Recipe
from .targets import Targets, vague_images


class Guide:
    """It holds no state between calls, so any sampler may call it any number of times a step."""

    @torch.inference_mode(False)  # autograd refuses tensors made in inference mode, so all are copied outside it
    def __init__(
        self, bank: Bank, encoder: Encoder, recipe: Recipe, decoder: Decoder = PIXELS, negatives: Bank | None = None
    ) -> None:
        for used in (bank, negatives or bank):
            _check_fits(used, encoder)
        if negatives and recipe.loss == "cosine":
            raise RepgError("The cosine loss would ignore the negative prototypes. Use the contrastive loss.")
        self.encoder, self.recipe, self.decoder = encoder, recipe, decoder
        self.device = device = encoder.hardware.device
        # On a CPU float64 costs nothing here, and keeps rounding that depends on the batch out of 16-bit networks.
        self.dtype = dtype = torch.float64 if device.type == "cpu" else torch.float32
        self.space = (bank.space if recipe.shaped else Space.plain(encoder.width)).to(device, dtype)
        self.labels = bank.labels.to(device, copy=True)
        self.counts = self.labels.bincount()
        self.firsts = self.counts.cumsum(0) - self.counts
        prototypes = self.space(bank.prototypes.to(device, dtype))
        self.means = F.normalize(torch.stack([members.sum(0) for members in prototypes.split(self.counts.tolist())]))
        self.prototypes = F.normalize(torch.lerp(prototypes, self.means[self.labels], recipe.toward_mean))
        self.negatives = self.space(negatives.prototypes.to(device, dtype)) if negatives else None
        # With nothing to contrast with, that loss is a constant and would not guide at all.
        self.contrasts = recipe.loss == "contrastive" and (len(bank.classes) > 1 or negatives is not None)
        self.rivals_per_class = len((negatives or bank).prototypes) / len((negatives or bank).classes)
        colours = bank.colours if recipe.colour_pull else None
        self.palette = None if colours is None else Palette(colours, bank.counts, decoder, device)

    def targets(self, seeds: Sequence[int], classes: Sequence[int] | None) -> Targets:
        """For a batch. Without `classes`, each image goes toward whatever it is nearest."""
        return Targets.draw(seeds, classes, len(self.means), self.device)

    @torch.inference_mode(False)
    def shift(
        self, x0: Tensor, sigma: float, targets: Targets, posterior: tuple[Tensor | float, float] | None = None
    ) -> Tensor:
        """What to add to x0 at noise-to-signal ratio `sigma`. The authors' rule needs (variance, x0_weight)."""
        recipe = self.recipe
        size = 1 if self.decoder.heavy else self.encoder.batch_size
        parts = [self.gradient(x0[i : i + size], sigma, targets[i : i + size]) for i in range(0, len(x0), size)]
        gradient, losses, classes, colours = map(torch.cat, zip(*parts, strict=True))
        if recipe.control:
            noise = np.stack(
                [g.standard_normal(x0.shape[1:], np.float32) for g in shaping.chance(targets.seeds, sigma)]
            )
            gradient = rules.rms(gradient) * upload(torch.from_numpy(noise), self.device)
        if recipe.rule == "eq10":
            return rules.eq10(gradient, recipe.strength).float()
        if recipe.rule == "authors":
            assert posterior is not None
            return rules.authors(gradient, recipe.strength, *posterior).float()

        shift = rules.relative(
            shaping.low_pass(gradient, sigma, recipe.low_pass), recipe.strength, min(sigma, MOST_SIGMA)
        )
        if self.contrasts:
            shift = shift * doubt(losses, self.rivals_per_class)[:, None, None, None]
        if self.palette:
            pull = self.palette.pull(colours, classes, targets.colour, x0.shape[1])
            shift = shift + min(recipe.colour_pull * recipe.strength, 1) * pull
        return shift.float()

    @torch.enable_grad()
    def gradient(self, x0: Tensor, sigma: float, targets: Targets) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The gradient of -loss at x0; then each image's loss, class and mean colour."""
        recipe = self.recipe
        x0 = x0.detach().to(self.dtype, copy=True).requires_grad_()
        images = seen = self.decoder(x0).to(self.dtype)
        if recipe.shaped:
            seen = shaping.random_views(images, self.encoder.size, shaping.chance(targets.seeds, sigma))
            images.register_hook(lambda gradient: shaping.mute_colour(gradient, recipe.colour_kept))
        elif recipe.rule == "authors":  # they differentiate with respect to the normalised image
            scale = upload(2 * torch.tensor(self.encoder.spec.std), self.device)[:, None, None]
            images.register_hook(lambda gradient: gradient * scale)
        with damped_backward(self.encoder.network, recipe.damping):
            features = self.encoder(seen)
        losses, classes = self.loss(features, targets)
        (gradient,) = torch.autograd.grad(-losses.sum(), x0)
        return gradient, losses.detach(), classes, images.detach().mean((2, 3))

    def loss(self, features: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        """Each image's loss, and the class that it is measured against."""
        unit = self.space(features.to(self.dtype))
        similarity = unit @ self.prototypes.T
        target = self._choose(unit.detach(), targets)
        classes = self.labels[target]
        if not self.contrasts:
            return cosine_loss(similarity, target), classes
        rivals = self.labels != classes[:, None]
        if self.negatives is not None:  # in place of the other classes, among which a few would be lost
            similarity = torch.cat([similarity, unit @ self.negatives.T], 1)
            rivals = F.pad(torch.zeros_like(rivals), (0, len(self.negatives)), value=True)
        return contrastive_loss(similarity, target, rivals, self.recipe.temperature), classes

    def _choose(self, unit: Tensor, targets: Targets) -> Tensor:
        """Each image's prototype."""
        classes = targets.classes
        if classes is None:
            if not self.recipe.shaped or len(self.means) == 1:
                return (unit @ self.prototypes.T).argmax(1)
            classes = ((unit - self._vague) @ self.means.T + self.recipe.leeway * targets.leaning).argmax(1)
        return self.firsts[classes] + (targets.pick * self.counts[classes]).long()

    @cached_property
    @torch.no_grad()
    def _vague(self) -> Tensor:
        return self.space(self.encoder(vague_images().to(self.device)).to(self.dtype)).mean(0)


def _check_fits(bank: Bank, encoder: Encoder) -> None:
    encoder.spec.check_fits(bank.encoder)
    if bank.prototypes.shape[1] != encoder.width:
        raise RepgError(
            f"The bank does not fit the encoder: its features are {bank.prototypes.shape[1]} wide, and "
            f"{encoder.spec.name} gives {encoder.width}. Build the bank again."
        )
