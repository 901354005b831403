"""A denoiser with all that a sampler must know about it; and what is known of one before it is loaded."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ..sources.base import SMALL_IMAGE
from ..system.errors import RepgError
from ..system.files import digest
from ..system.hardware import Hardware
from .denoiser import Prediction
from .schedules import sigma_table
from .vae import as_vae

Process = Literal["ddpm", "flow", "edm"]
"""How a model was noised in training."""


@dataclass(eq=False)
class Model:
    """`denoiser(x, sigma, labels)` gives x0, where x = x0 + sigma * noise and images are in [-1, 1]."""

    denoiser: Callable[[Tensor, float, Tensor | None], Tensor | Prediction]
    shape: Sequence[int]  # (channels, height, width) of x
    classes: Sequence[str] = ()  # what the labels index; empty if unconditional
    vae: Any = None
    null_label: int | None = None  # the label that means no class, for CFG
    sigmas: Any = field(default=(0.002, 80.0), repr=False)  # the least and the most, or every level, rising
    name: str = ""
    card: "ModelCard | None" = field(default=None, repr=False)  # of a model that repg loaded, for its defaults
    flow_shift: float | None = None  # set for a flow model, whose samplers step in its time: 1 is no shift

    def __post_init__(self) -> None:
        if not callable(self.denoiser) or np.shape(self.shape) != (3,):
            raise RepgError("A Model takes a function of (x, sigma, labels), and x's (channels, height, width).")
        if self.flow_shift is not None and not 0 < self.flow_shift < np.inf:
            raise RepgError(f"A Model's flow_shift cannot be {self.flow_shift}. Give a number above 0; 1 is no shift.")
        self.shape, self.classes = tuple(self.shape), tuple(map(str, self.classes))
        self.sigmas, self.vae = sigma_table(self.sigmas), as_vae(self.vae)
        self.name = self.name or getattr(self.denoiser, "__name__", type(self.denoiser).__name__)

    def __call__(self, x: Tensor, sigma: float, labels: Tensor | None = None) -> Tensor:
        return self.predict(x, sigma, labels).x0

    def predict(self, x: Tensor, sigma: float, labels: Tensor | None) -> Prediction:
        answer = self.denoiser(x, sigma, labels)
        prediction = answer if isinstance(answer, Prediction) else Prediction(answer)
        if not isinstance(prediction.x0, Tensor) or prediction.x0.shape != x.shape:
            raise RepgError(f"{self.name} did not return a tensor of x's shape. Have it return the predicted x0.")
        return replace(prediction, x0=prediction.x0.detach().to(x.dtype))

    def with_denoiser(self, denoiser: Callable[..., Tensor], name: str = "") -> "Model":
        """This model with another denoiser, such as one that wraps it in a guidance method."""
        return replace(self, denoiser=denoiser, name=name)

    def image_size(self, device: torch.device) -> tuple[int, int]:
        """The width and height of a finished image. A `vae` that is a function is tried on `device` to learn them."""
        factor = self.vae.factor_at(self.shape, device) if self.vae else 1
        return self.shape[2] * factor, self.shape[1] * factor

    def compiled(self) -> "Model":
        """With the same weights. This one stays as it is, for when compiling fails."""
        denoiser = copy.copy(self.denoiser)
        if compile_ := getattr(denoiser, "compile", None):
            compile_()
        return replace(self, denoiser=denoiser)

    @torch.no_grad()
    def fingerprint(self, device: torch.device) -> str:
        """A hash of what it does, since a function or its weights may change under one name."""
        noise = torch.randn(1, *self.shape, generator=torch.Generator().manual_seed(0)).to(device)
        labels = torch.zeros(1, dtype=torch.int64, device=device) if self.classes else None
        levels = np.geomspace(self.sigmas[0], self.sigmas[-1], 12).tolist()
        answers = [self(noise * (1 + sigma), sigma, labels) for sigma in levels]
        answers += [self.vae.decode(noise)] if self.vae else []
        levels += [self.flow_shift] if self.flow_shift else []
        return digest([hashlib.sha256(answer.cpu().numpy().tobytes()).hexdigest() for answer in answers], levels)


@dataclass(frozen=True)
class ModelCard:
    """What is known of a model before its weights are loaded."""

    name: str  # for people, so never a path
    identity: str  # the name of a published model, or a hash
    latent: bool
    classes: tuple[str, ...]  # empty if unconditional
    load: Callable[[Hardware], Any]  # gives a Model, or a diffusers pipeline on the CPU if it takes prompts
    takes_prompts: bool = False
    bank: str | None = None
    steps: int | None = 50  # for first-order samplers
    solver_steps: int | None = 25  # for DPM-Solver++
    image_size: tuple[int, int] | None = None  # (width, height)
    cfg: float | None = 1
    has_null_label: bool = False
    process: Process = "ddpm"

    @property
    def draws_small_images(self) -> bool:
        return self.image_size is not None and max(self.image_size) <= SMALL_IMAGE
