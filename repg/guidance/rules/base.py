"""What every step rule offers: its defaults, and a shift of x0 from the gradient of -loss."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from torch import Tensor

from ...encoders import Encoder
from ...settings.guidance import Guidance
from ..decoders import Decoder
from ..schedule import Range, Step
from ..targets import Targets


@dataclass(frozen=True)
class Posterior:
    """What only repg's own ancestral sampler knows of a step."""

    mean_shift: Tensor | float  # the shift of x0 that adds the variance to the step's mean
    conditional_x0: Tensor | None = None  # before two-network CFG


@dataclass(frozen=True)
class Call:
    """One call of the denoiser, where x = x0 + sigma * noise."""

    x: Tensor
    x0: Tensor
    sigma: float
    step: Step
    targets: Targets
    posterior: Posterior | None = None

    def __getitem__(self, rows: slice) -> "Call":
        posterior = self.posterior and Posterior(
            *(part[rows] if isinstance(part, Tensor) else part for part in vars(self.posterior).values())
        )
        return replace(self, x=self.x[rows], x0=self.x0[rows], targets=self.targets[rows], posterior=posterior)


class Rule(ABC):
    revision: ClassVar[int]  # raised whenever equal settings would give other images, so that runs are not mixed
    sampler: ClassVar[str | None] = None  # the only one that it is defined for
    leaves_last_step: ClassVar[bool] = False

    def __init__(self, wanted: Guidance, encoder: Encoder, decoder: Decoder) -> None:
        self.wanted, self.encoder, self.decoder = wanted, encoder, decoder
        self.strength = wanted.strength or 0.0

    @classmethod
    @abstractmethod
    def defaults(cls, aim: str) -> dict[str, Any]:
        """For the options that the user left open, given the aim that suits the model and the bank."""

    @abstractmethod
    def window(self, scale: float) -> Range:
        """The noise levels that it acts at, for an x of this `size_scale`."""

    @abstractmethod
    def shift(self, call: Call) -> Tensor:
        """What to add to x0."""
