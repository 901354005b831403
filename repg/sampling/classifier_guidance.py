"""The paper's baselines: ADM-G, and its refinements EDS, PxP and ProG."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .sampler import State


@dataclass(frozen=True)
class ClassifierGuidance:
    """A nudge along the gradient of a noisy classifier (Dhariwal and Nichol, 2021)."""

    classifier: Callable[[Tensor, int], Tensor]
    scale: float
    methods: Collection[str] = ()
    similarity: Tensor | None = None  # between classes, for ProG
    decay: float = 0.96
    unconditional: bool = False

    def __call__(self, labels: Tensor, state: State) -> Tensor:
        with torch.enable_grad():
            x = state.x.detach().requires_grad_()
            log_p = self.classifier(x, state.step.timestep).log_softmax(1)
            weights = F.one_hot(labels, log_p.shape[1]).float()
            if self.similarity is not None:
                weights = progressive_weights(weights, self.similarity[labels], self.decay**state.step.index)
            (gradient,) = torch.autograd.grad((weights * log_p).sum(), x)
        gradient = self.scale * gradient
        if "eds" in self.methods:
            gradient = gradient * entropy_factor(log_p.detach())[:, None, None, None]
        step = state.step
        if not step.ancestral:  # eps -= sqrt(1 - abar) * gradient
            return (1 - step.abar) / step.abar**0.5 * gradient
        push = state.variance * gradient
        if "pxp" in self.methods:
            push = without_conflicts(
                push, step.x0_weight * state.prediction.x0, state.noise if self.unconditional else None
            )
        return push / step.x0_weight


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
