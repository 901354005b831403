"""The paper's baselines: ADM-G, and its refinements EDS, PxP and ProG."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..models.schedules import timestep_at
from .sampler import State


@dataclass(frozen=True)
class ClassifierGuidance:
    """A nudge along the gradient of a noisy classifier (Dhariwal and Nichol, 2021)."""

    classifier: Callable[[Tensor, float], Tensor]
    sigmas: np.ndarray  # at each of its timesteps
    scale: float
    methods: Collection[str] = ()
    similarity: Tensor | None = None  # between classes, for ProG
    decay: float = 0.96
    unconditional: bool = False

    def __call__(self, labels: Tensor, state: State) -> Tensor:
        step = state.step
        signal = (1 + step.sigma**2) ** -0.5
        with torch.enable_grad():
            x = (signal * state.x).detach().requires_grad_()
            log_p = self.classifier(x, timestep_at(self.sigmas, step.sigma)).log_softmax(1)
            weights = F.one_hot(labels, log_p.shape[1]).float()
            if self.similarity is not None:
                weights = progressive_weights(weights, self.similarity[labels], self.decay**step.index)
            (gradient,) = torch.autograd.grad((weights * log_p).sum(), x)
        gradient = self.scale * gradient
        if "eds" in self.methods:
            gradient = gradient * entropy_factor(log_p.detach())[:, None, None, None]
        if not step.ancestral:  # eps -= sqrt(1 - abar) * gradient
            return signal * step.sigma**2 * gradient
        shift = state.mean_shift * gradient
        if "pxp" in self.methods:
            noise = state.noise / (1 - step.kept) if self.unconditional else None
            shift = without_conflicts(shift, state.prediction.x0, noise)
        return shift


def entropy_factor(log_p: Tensor) -> Tensor:
    """EDS (Zheng et al., 2022): push harder as the classifier grows sure and its gradient fades."""
    entropy = -(log_p.exp() * log_p).sum(1)
    return math.log(log_p.shape[1]) / entropy.clamp_min(1e-20)


def progressive_weights(target: Tensor, similarity: Tensor, kept: float) -> Tensor:
    """ProG (Dinh et al., 2023b): start from the similar classes, and hand their weight over to the target."""
    return torch.lerp(target, similarity / similarity.sum(1, keepdim=True), kept)


def without_conflicts(push: Tensor, denoising: Tensor, noise: Tensor | None) -> Tensor:
    """PxP (Dinh et al., 2023a): the whole change to the next x once opposing terms are projected off each other."""
    new_push = push - _opposing_part(push, denoising)
    change = -_opposing_part(denoising, push)
    if noise is not None:
        new_push, change = new_push - _opposing_part(new_push, noise), change - _opposing_part(noise, push)
    return new_push + change


def _opposing_part(term: Tensor, other: Tensor) -> Tensor:
    overlap = (term * other).sum((1, 2, 3), keepdim=True).clamp(max=0)
    return overlap / other.square().sum((1, 2, 3), keepdim=True).clamp_min(1e-30) * other
