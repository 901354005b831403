"""repg's own rule. A step moves x by a fixed share of the noise that is left, whatever the encoder or sampler."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...encoders import Encoder
from ...encoders.damping import damped_backward
from ...settings.guidance import Guidance
from .. import shaping, spectrum
from ..decoders import PIXELS, Decoder
from ..layout import Layout
from ..losses import lead, miss_probability
from ..objective import Objective
from ..palette import Palette
from ..schedule import Range, size_scale
from .base import Call, Rule
from .recipes import RECIPES, STEER_FROM_LAYOUT

_DAMPING = 0.6  # of the gradient through each residual branch
_LONGEST_SPAN = 0.58  # a longer step gets no longer move: one gradient is trusted only so far
_TAPER_FROM = 0.5  # the noise level above which the gradient, of a vague x0, is trusted less
_EASING_WIDTH = 2.2  # deviations below real images' mean nearness, where refining reaches its full step


@dataclass(frozen=True)
class Reading:
    """What one pass through the encoder tells."""

    gradient: Tensor  # of -loss
    losses: Tensor
    need: Tensor  # for each image, from 1 down to 0 once it has arrived
    images: Tensor


class Relative(Rule):
    revision = 2
    leaves_last_step = True

    def __init__(self, wanted: Guidance, encoder: Encoder, decoder: Decoder) -> None:
        super().__init__(wanted, encoder, decoder)
        bank, device, self.recipe = wanted.prototypes, encoder.hardware.device, RECIPES[str(wanted.aim)]
        if wanted.aim == "steer" and wanted.colour and decoder is PIXELS and bank.layouts is not None:
            self.recipe = STEER_FROM_LAYOUT
        self.objective = Objective(wanted, bank.space, device, self.recipe.toward_mean)
        self.layout = Layout(bank, device, self.objective.dtype) if self.recipe.layout else None
        self.colour = (wanted.colour or 0) * min(self.strength / self.recipe.strength, 1)
        self.real_nearness = bank.real_nearness if self.recipe.follows_nearest or self.recipe.easing else None
        has_textures = self.recipe.texture and bank.textures is not None and not callable(wanted.loss)
        self.textures = F.normalize(bank.textures.to(device)) if has_textures else None
        self.palette = None
        if self.recipe.palette and wanted.colour and bank.colours is not None:
            self.palette = Palette(bank, self.recipe.palette, device)

    @classmethod
    def defaults(cls, aim: str) -> dict[str, Any]:
        recipe = RECIPES[aim]
        return {"aim": aim, "strength": recipe.strength, "temperature": 0.2, "colour": 1.0 if recipe.palette else None}

    def window(self, scale: float) -> Range:
        low, high = self.recipe.window_at(scale)
        return low, math.inf if self.layout else high

    def shift(self, call: Call) -> Tensor:
        if not self.layout:
            return self._toward_target(call)
        scale, shift = size_scale(*call.x0.shape[2:]), torch.zeros_like(call.x0, dtype=self.objective.dtype)
        early = call.step.within((self.recipe.layout_until * scale, math.inf))
        late = call.step if self.wanted.window else call.step.within((0, self.recipe.window_at(scale)[1]))
        if early:
            share = (1 - math.exp(-early.span)) / (1 - early.kept)  # of the step's move, that it makes so early
            layout = self.layout.shift(call.x.to(shift), call.x0.to(shift), call.sigma, call.targets)
            shift += self.recipe.layout * self.colour * share * layout
        if late:
            shift += self._toward_target(replace(call, step=late))
        return shift

    def _toward_target(self, call: Call) -> Tensor:
        reading, kept, scale = self.read(call), call.step.kept, size_scale(*call.x0.shape[2:])
        x0, level = call.x0.to(reading.gradient.dtype), call.sigma / scale
        gradient = reading.gradient
        if self.wanted.control:
            gradient = shaping.random_like(gradient, call.targets.seeds, call.sigma)
        direction = spectrum.unit_direction(spectrum.low_pass(gradient, call.sigma, self.recipe.low_pass), scale)
        taper = min(1, (level / _TAPER_FROM) ** -self.recipe.taper)
        length = kept * call.sigma * self.strength * min(call.step.span, _LONGEST_SPAN) * taper
        move = length * reading.need[:, None, None, None] * direction

        colours = self.decoder.colour_axes(x0)
        move = spectrum.keep_power(torch.lerp(x0, call.x.to(x0.dtype), kept), move, colours.lightness)
        if self.palette:
            pace = self.colour * call.step.span
            move = move + self.palette.move(x0, reading.images, call.targets, colours, level, kept, pace)
        return move / (1 - kept)  # a deterministic step takes this share of a shift

    @torch.enable_grad()
    def read(self, call: Call) -> Reading:
        x0 = call.x0.detach().to(self.objective.dtype, copy=True).requires_grad_()
        images = self.decoder(x0).to(x0.dtype)
        seen, generators = images.detach().requires_grad_(), shaping.generators(call.targets.seeds, call.sigma)
        views = [self._view(seen, call, generators) for _ in range(self.recipe.views)]
        pixel_gradient, losses, need = (torch.stack(parts).mean(0) for parts in zip(*views, strict=True))
        (gradient,) = torch.autograd.grad(images, x0, shaping.mute_colour(pixel_gradient, self.recipe.colour_kept))
        return Reading(gradient, losses, need, images.detach())

    def _view(self, images: Tensor, call: Call, generators: list[np.random.Generator]) -> tuple[Tensor, ...]:
        """The gradient, losses and need for one random view of each image."""
        objective, detail = self.objective, self.wanted.prototypes.image_side
        view = shaping.random_views(images, self.encoder.size, generators, detail)
        with damped_backward(self.encoder.network, _DAMPING):
            features, texture = (self.encoder(view), None) if self.textures is None else self.encoder.with_texture(view)
        unit, chosen = objective.embed(features), call.targets.prototypes
        nearness, nearest = objective.nearest(unit, call.targets)
        if chosen is None or self.recipe.follows_nearest:
            chosen = nearest
        losses = objective.losses(unit, chosen)
        need = self._need(losses.detach(), nearness)
        if self.textures is not None and texture is not None:
            # The contrastive loss changes by up to 1 / H for each unit of cosine.
            weight = self.recipe.texture / (objective.temperature if objective.loss == "contrastive" else 1)
            losses = losses - weight * (F.normalize(texture) * self.textures[chosen]).sum(1)
        return torch.autograd.grad(-losses.sum(), images)[0], losses.detach(), need

    def _need(self, losses: Tensor, nearness: Tensor) -> Tensor:
        objective, real = self.objective, self.real_nearness
        if self.recipe.follows_nearest and real:
            mean, deviation = real
            return ((mean - nearness) / (_EASING_WIDTH * max(deviation, 0.02))).clamp(0, 1)
        if objective.loss != "contrastive" or self.textures is not None:
            return torch.ones_like(losses)
        if self.recipe.easing and real:
            full, none = (share * real[0] for share in self.recipe.easing)
            return ((none - lead(losses, objective.rivals, objective.temperature)) / (none - full)).clamp(0, 1)
        return miss_probability(losses, objective.rivals_per_class)
