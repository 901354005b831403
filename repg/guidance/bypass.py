"""Guidance that goes around the sampler, for one that would amplify a shift of x0.

Third-order solvers take differences of x0, which turn a shift that varies from step to step into noise. So they get
the plain x0, and the moves are kept here and added to x on its way to the model. A solver is linear in x, so that is
the same as moving x itself, if the moves fade as that solver would fade them.
"""

from torch import Tensor

from .schedule import Schedule


class Bypass:
    def __init__(self, schedule: Schedule, eta: float) -> None:
        """`eta` is how much of its noise the sampler renews: 0 for a deterministic one, and 1 for an SDE."""
        self._schedule, self._power = schedule, 1 + eta
        self._moves: Tensor | float = 0.0
        self._sigma = 1.0  # the level at which `_moves` stands

    def offset_at(self, sigma: float) -> Tensor | float:
        """What to add to the sampler's x."""
        return self._moves * min(1, sigma / self._sigma) ** self._power

    def take(self, shift: Tensor, sigma: float) -> None:
        """Keep the move that this shift of x0 would make in a deterministic step."""
        levels = self._schedule.levels
        next_sigma = levels[min(self._schedule.index_of(sigma) + 1, len(levels) - 1)]
        if 0 < next_sigma < sigma:
            self._moves, self._sigma = self.offset_at(next_sigma) + (1 - next_sigma / sigma) * shift, next_sigma
