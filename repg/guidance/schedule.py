"""Which steps of a sampler's schedule are guided, and how long each is."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from ..system.errors import RepgError

Range = tuple[float, float]
Multistep = Literal["ode", "sde"] | None  # for a sampler that extrapolates x0 from earlier steps; "sde" adds noise
EVERYWHERE = (0.0, math.inf)

_ROUNDING = 1.002  # hosts pass a level through float32, or through a timestep
_PURE_NOISE = 5.0  # a schedule that starts below this works on an image that it was given
_LEAST_SPAN = 0.05
_SHORT_TO_LONG = 0.5, 0.9  # steps, in log sigma
_LEAST_KEPT = 0.04  # a step that leaves less of its noise is a last one: no later step could blend a shift in

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Step:
    index: int
    sigma: float
    next_sigma: float
    span: float  # how much of the window it crosses, in log sigma

    @property
    def kept(self) -> float:
        """The share of its noise that a deterministic step keeps."""
        return self.next_sigma / self.sigma

    def within(self, window: Range) -> "Step | None":
        """With its span cut to a narrower window. None if it hardly crosses that."""
        step = replace(self, span=min(self.span, _overlap(self.sigma, self.next_sigma, window)))
        return step if _counts(step) else None


class Schedule:
    """A sampler's falling noise levels. The last is 0, unless another sampler goes on from there."""

    def __init__(self, sigmas: Iterable[float], multistep: Multistep = None) -> None:
        if multistep not in ("ode", "sde", None):
            raise RepgError(f"There is no multistep={multistep!r}. Use 'ode', 'sde' or None.")
        self.multistep = multistep
        try:
            levels = [float(sigma) for sigma in sigmas]
        except (TypeError, ValueError):
            levels = []
        falls = len(levels) > 1 and levels[0] > levels[-1] >= 0
        if not falls or not all(high * _ROUNDING >= low for high, low in pairwise(levels)):
            raise RepgError("The sigmas must be the whole falling schedule, ending in 0, such as [80, 9, 1, 0.1, 0].")
        self.levels = [levels[0], *(low for high, low in pairwise(levels) if low * _ROUNDING < high)]

    def __len__(self) -> int:
        return len(self.levels) - 1

    @property
    def is_whole(self) -> bool:
        """From noise to a finished image: not one stage of several, and not a second pass."""
        return self.levels[0] >= _PURE_NOISE and self.levels[-1] == 0

    def index_of(self, sigma: float) -> int:
        """The step that a call at this level belongs to. Some samplers call in the middle of one."""
        return sum(sigma <= level * _ROUNDING for level in self.levels[1:])

    def extrapolation(self, index: int) -> float:
        """How far a multistep sampler carries x0 on along its change (Lu et al., 2022), as far as that harms a shift.

        On a short deterministic step it helps: the denoiser sees a larger change, and less of the raw gradient stays.
        """
        if not (self.multistep and 0 < index < len(self) and self.levels[index + 1]):
            return 0.0
        before, sigma, after = self.levels[index - 1 : index + 2]
        length, (short, long) = math.log(sigma / after), _SHORT_TO_LONG
        harmful = 1 if self.multistep == "sde" else min(1, max(0, (length - short) / (long - short)))
        return harmful * length / math.log(before / sigma) / 2

    def guided_steps(self, window: Range, limits: Range, leaves_last: bool, widens: bool) -> dict[int, Step]:
        """The steps that cross `window` and start within `limits`. A whole schedule never gets none.

        If it steps over the window, that `widens` to the nearest step, or else it is an error.
        """
        steps = [Step(i, *levels, _overlap(*levels, window)) for i, levels in enumerate(pairwise(self.levels))]
        guidable = [s for s in steps if s.sigma < math.inf and not (leaves_last and s.kept < _LEAST_KEPT)]
        allowed = [step for step in guidable if limits[0] / _ROUNDING <= step.sigma <= limits[1] * _ROUNDING]
        if guided := {step.index: step for step in allowed if _counts(step)}:
            return guided
        if not self.is_whole:
            text = "RepG leaves this pass unguided: its noise levels, %.3g down to %.3g, are outside the window."
            log.warning(text, self.levels[0], self.levels[-1])
            return {}
        if not guidable:
            raise RepgError(
                f"A schedule of {len(self)} step{'s' * (len(self) > 1)} cannot be guided: RepG needs a later step that "
                "still sees enough noise to blend its change into the picture. Use at least four steps."
            )
        if not (allowed and widens):
            raise RepgError("No sampling step that can be guided lies in the window. Widen it, or use more steps.")
        nearest = min(allowed, key=lambda step: max(window[0] / step.sigma, step.sigma / window[1]))
        whole_step = _overlap(nearest.sigma, nearest.next_sigma, EVERYWHERE)
        return {nearest.index: Step(nearest.index, nearest.sigma, nearest.next_sigma, whole_step)}


def size_scale(height: int, width: int) -> float:
    """How many times as wide x is as the 32 cells that the recipes are written for.

    Noise averages out over more cells, so the same shapes appear at a level that is this many times as high.
    """
    return max(1.0, math.sqrt(height * width) / 32)


def _counts(step: Step) -> bool:
    """A step that only grazes the window is not worth a pass through the encoder."""
    return step.span > min(_LEAST_SPAN, _overlap(step.sigma, step.next_sigma, EVERYWHERE) / 2)


def _overlap(sigma: float, next_sigma: float, window: Range) -> float:
    high, low = min(sigma, window[1]), max(next_sigma, window[0])
    return 0.0 if high <= low else math.log(high / low) if low else math.inf
