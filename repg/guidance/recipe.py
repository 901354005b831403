"""The tuned settings for each aim, and the paper's plain ones. docs/results.md has the evidence."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..settings.run import Settings
from ..system.errors import RepgError


@dataclass(frozen=True)
class Recipe:
    rule: str
    strength: float
    temperature: float
    loss: str = "contrastive"
    control: bool = False
    least_sigma: float = 0
    most_sigma: float = math.inf
    # The rest belong to the relative rule.
    damping: float = 1  # of the gradient through each residual branch
    colour_kept: float = 1  # of the gradient's colour, against its lightness
    low_pass: float = 0
    toward_mean: float = 0  # how far each prototype is moved toward its class's mean
    colour_pull: float = 0  # of the mean colour toward a real one, for each unit of strength
    leeway: float = 0  # a seed may lean to a class that is up to this much less similar than the nearest

    @property
    def shaped(self) -> bool:
        return self.rule == "relative"

    def acts_at(self, sigma: float) -> bool:
        return self.least_sigma <= sigma <= self.most_sigma and 0 < sigma < math.inf

    def reaching(self, sigmas: Iterable[float]) -> "Recipe":
        """If a short schedule steps over the whole window, widen it to the nearest step, so that guidance acts."""
        levels = [sigma for sigma in sigmas if 0 < sigma < math.inf]
        if not levels:
            raise RepgError("No sampling step has an image to guide: all are pure noise. Use at least two steps.")
        if any(map(self.acts_at, levels)):
            return self
        nearest = min(levels, key=lambda sigma: max(self.least_sigma / sigma, sigma / self.most_sigma))
        return replace(
            self, least_sigma=min(self.least_sigma, nearest * 0.99), most_sigma=max(self.most_sigma, nearest * 1.01)
        )


MOST_SIGMA = 8.0
_SHAPED = Recipe(
    "relative", 0, 0.2, least_sigma=0.1, damping=0.6, colour_kept=0.35, low_pass=0.3, toward_mean=0.2, leeway=0.25
)
_RECIPES = {
    "steer": replace(_SHAPED, strength=0.33, most_sigma=MOST_SIGMA, colour_pull=1.7),
    "refine": replace(_SHAPED, strength=0.2, most_sigma=2.5),
    "authors": Recipe("authors", 10, 1),
    "eq10": Recipe("eq10", 10, 1),
}


def recipe_for(settings: Settings, aim: str) -> Recipe:
    """The recipe for the settings' rule and aim (or else `aim`), with whatever else they set."""
    base = _RECIPES[settings.rule if settings.rule in ("authors", "eq10") else settings.aim or aim]
    given = {name: getattr(settings, name) for name in ("strength", "temperature", "loss", "control")}
    return replace(base, **{name: value for name, value in given.items() if value is not None})
