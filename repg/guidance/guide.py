"""The guide: x0 -> decoder -> encoder -> loss against the bank -> gradient -> shift of x0 (the paper's Eq. 10)."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..banks.bank import Bank
from ..banks.space import Space
from ..encoders import Encoder
from ..encoders.damping import damped_backward
from ..errors import RepgError
from ..hardware import upload
from . import rules, shaping
from .decoders import PIXELS, Decoder
from .losses import contrastive_loss, cosine_loss
from .recipe import MOST_SIGMA, Recipe
from .targets import Palette, Targets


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
        self.space = (bank.space if recipe.shaped else Space.plain(encoder.width)).to(device)
        self.labels = bank.labels.to(device, copy=True)
        self.counts = self.labels.bincount()
        self.firsts = self.counts.cumsum(0) - self.counts
        prototypes = self.space(bank.prototypes.to(device))
        means = F.normalize(torch.stack([members.sum(0) for members in prototypes.split(self.counts.tolist())]))
        self.prototypes = F.normalize(torch.lerp(prototypes, means[self.labels], recipe.toward_mean))
        self.negatives = self.space(negatives.prototypes.to(device)) if negatives else None
        # With nothing to contrast with, that loss is a constant and would not guide at all.
        self.contrasts = recipe.loss == "contrastive" and (len(bank.classes) > 1 or negatives is not None)
        self.palette = Palette(bank, device) if recipe.colour_pull and bank.colours is not None else None
        self._colour_directions: Tensor | None = None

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
            return rules.eq10(gradient, recipe.strength)
        if recipe.rule == "authors":
            assert posterior is not None
            return rules.authors(gradient, recipe.strength, *posterior)

        shift = rules.relative(
            shaping.low_pass(gradient, sigma, recipe.low_pass), recipe.strength, min(sigma, MOST_SIGMA)
        )
        if self.contrasts:
            shift = shift * (-torch.expm1(-losses))[:, None, None, None] ** recipe.easing
        if self.palette:
            if self._colour_directions is None:
                self._colour_directions = self.decoder.colour_directions(x0.shape[1], self.device)
            pull = min(recipe.colour_pull * recipe.strength, 1) * self.palette.pull(colours, classes, targets.colour)
            shift = shift + (pull[:, :, None] * self._colour_directions).sum(1)[:, :, None, None]
        return shift

    @torch.enable_grad()
    def gradient(self, x0: Tensor, sigma: float, targets: Targets) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The gradient of -loss at x0; then each image's loss, class and mean colour."""
        recipe = self.recipe
        x0 = x0.detach().clone().requires_grad_()
        images = seen = self.decoder(x0)
        if recipe.shaped:
            seen = shaping.random_views(images, self.encoder.size, shaping.chance(targets.seeds, sigma))
            images.register_hook(lambda gradient: shaping.mute_colour(gradient, recipe.colour_kept))
        elif recipe.rule == "authors":  # they differentiate with respect to the normalised image
            scale = upload(2 * torch.tensor(self.encoder.spec.std), self.device)[:, None, None]
            images.register_hook(lambda gradient: gradient * scale)
        with damped_backward(self.encoder.network, recipe.damping):
            losses, classes = self.loss(self.encoder(seen), targets)
        (gradient,) = torch.autograd.grad(-losses.sum(), x0)
        return gradient, losses.detach(), classes, images.detach().mean((2, 3))

    def loss(self, features: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        """Each image's loss, and the class that it is measured against."""
        unit = self.space(features)
        similarity = unit @ self.prototypes.T
        if targets.classes is None:
            target = similarity.argmax(1)
        else:
            target = self.firsts[targets.classes] + (targets.pick * self.counts[targets.classes]).long()
        classes = self.labels[target]
        if not self.contrasts:
            return cosine_loss(similarity, target), classes
        rivals = self.labels != classes[:, None]
        if self.negatives is not None:  # in place of the other classes, among which a few would be lost
            similarity = torch.cat([similarity, unit @ self.negatives.T], 1)
            rivals = F.pad(torch.zeros_like(rivals), (0, len(self.negatives)), value=True)
        return contrastive_loss(similarity, target, rivals, self.recipe.temperature), classes


def _check_fits(bank: Bank, encoder: Encoder) -> None:
    encoder.spec.check_fits(bank.encoder)
    if bank.prototypes.shape[1] != encoder.width:
        raise RepgError(
            f"The bank does not fit the encoder: its features are {bank.prototypes.shape[1]} wide, and "
            f"{encoder.spec.name} gives {encoder.width}. Build the bank again."
        )
