"""The relative rule's tuned values for each aim. docs/method.md explains them, and docs/results.md has the evidence."""

from dataclasses import dataclass

from ..schedule import Range


@dataclass(frozen=True)
class Recipe:
    strength: float
    window: Range  # for an x of 32 cells a side
    toward_mean: float = 0  # how far each prototype is moved toward its class's mean
    taper: float = 0  # the exponent by which steps shrink at high noise
    low_pass: float = 0.3
    colour_kept: float = 0.35  # of the gradient's colour, against its lightness
    views: int = 1
    texture: float = 0  # the weight of the mean patch token in the loss
    follows_nearest: bool = False  # the target is the prototype that the image is most like, until it looks real
    palette: str | None = None  # take colours from the target's "class" or its own "photo", or only its "contrast"
    easing: Range | None = None  # the leads over the rivals that get a full step and none, over real images' nearness
    layout: float = 0  # the weight of the class's layout, which acts at all levels above `layout_until`
    layout_until: float = 1.5

    def window_at(self, scale: float) -> Range:
        return self.window[0] * scale, self.window[1] * scale


RECIPES = {
    "refine": Recipe(0.35, (0.1, 1.2), toward_mean=0.2, follows_nearest=True),
    "steer": Recipe(0.7, (0.07, 8), toward_mean=0.5, taper=0.5, low_pass=0.2, palette="class"),
    "resemble": Recipe(0.55, (0.07, 8), taper=0.1, colour_kept=0.6, views=3, texture=1.5, palette="photo"),
}
# For a pixel model, and a bank that has layouts. They settle the picture, and the encoder has less left to do.
STEER_FROM_LAYOUT = Recipe(
    RECIPES["steer"].strength, (0.07, 2.4), taper=0.5, palette="contrast", easing=(0.2, 1.05), layout=2
)
