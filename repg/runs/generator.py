"""A plan's networks, loaded and wired together: seeds in, images out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from torch import Tensor

from ..guidance import Guide, Trajectory
from ..models.vae import DecodeFunction, Vae
from ..settings.guidance import Guidance
from .plan import Plan

Watch = Callable[[Tensor, int], None]
"""Called at each step with the batch's predicted x0 and the number of steps."""


class Generator(ABC):
    batch_size: int
    sigmas: Sequence[float] = ()  # of each step, once a batch has been drawn
    trajectory: Trajectory | None = None  # of the last batch
    blanked: Sequence[int] = ()  # the last batch's seeds whose images a safety checker blacked out

    def __init__(self, plan: Plan, vae: Vae | DecodeFunction | None) -> None:
        self.plan, self.vae, self.guide = plan, vae, None
        if plan.guidance:
            options = plan.guidance.values(Guidance)
            self.guide = Guide(vae=vae, small_images=plan.model.draws_small_images, hardware=plan.hardware, **options)

    @abstractmethod
    def check(self) -> None:
        """Refuse what sampling would, such as a schedule that cannot be guided, before anything is written."""

    @abstractmethod
    def generate(self, seeds: Sequence[int], watch: Watch) -> Tensor:
        """The seeds' images, in [-1, 1]."""
