"""Corrections that go around a sampler, for one that would turn guidance into grain.

They are kept here, and added to x on its way to the model. A solver is linear in x, so that is the same as moving x
itself, if the moves fade as that solver would fade them.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from ..repg.guidance import Trajectory


class Bypass(ABC):
    def __init__(self, guided: Trajectory, eta: float) -> None:
        """`eta` is how much of its noise the sampler renews: 0 for a deterministic one, and 1 for an SDE."""
        self._guided, self._fading = guided, 1 + eta
        self._moves: Tensor | float = 0.0
        self._sigma = 1.0  # the level at which `_moves` stands

    def offset_at(self, sigma: float) -> Tensor | float:
        """What to add to the sampler's x."""
        return self._moves * min(1, sigma / self._sigma) ** self._fading

    def pass_on(self, x0: Tensor, shift: Tensor, sigma: float) -> Tensor:
        """The part of `shift` that the sampler is to get."""
        schedule = self._guided.schedule
        next_sigma = schedule.levels[min(schedule.index_of(sigma) + 1, len(schedule))]
        if not 0 < next_sigma < sigma:
            return shift
        given, move = self._divide(x0, shift, math.log(sigma / next_sigma))
        self._moves, self._sigma = self.offset_at(next_sigma) + move, next_sigma
        return given

    @abstractmethod
    def _divide(self, x0: Tensor, shift: Tensor, length: float) -> tuple[Tensor, Tensor | float]:
        """The sampler's shift and this step's move of x. `length` is in log sigma."""


class WholeShift(Bypass):
    """For UniPC, whose differences of x0 would magnify a shift that varies from step to step. It gets none."""

    def _divide(self, x0: Tensor, shift: Tensor, length: float) -> tuple[Tensor, Tensor | float]:
        return torch.zeros_like(shift), -math.expm1(-length) * shift


class Overshoot(Bypass):
    """For DPM-Solver++'s SDE in its 3M or Heun form (Lu et al., 2022), which carry x0 on further than 2M's midpoint.

    The model answers each move with a jump in x0, and those forms take the jump for a trend. So from the first guided
    step on, whatever they add beyond the midpoint is taken back.
    """

    def __init__(self, guided: Trajectory, eta: float, third_order: bool) -> None:
        super().__init__(guided, eta)
        self._remembered = 2 if third_order else 1
        self._earlier: list[tuple[Tensor, float]] = []  # the sampler's x0 and the step's length, latest first

    def _divide(self, x0: Tensor, shift: Tensor, length: float) -> tuple[Tensor, Tensor | float]:
        given = x0 + shift
        move = -self._excess(given, length) if self._earlier and self._guided.guided_steps else 0.0
        self._earlier = [(given, length), *self._earlier][: self._remembered]
        return shift, move

    def _excess(self, x0: Tensor, length: float) -> Tensor:
        (last, last_length), *older = self._earlier
        faded = length * self._fading
        taken = -math.expm1(-faded)  # the share of x that the step replaces with x0
        slope, slope_weight = (x0 - last) / last_length, 1 - taken / faded
        excess = (slope_weight - taken / 2) * slope
        for before, before_length in older:
            bend = (slope - (last - before) / before_length) / (last_length + before_length)
            excess += (slope_weight * last_length + (0.5 - slope_weight / faded) * length) * bend
        return length * excess
