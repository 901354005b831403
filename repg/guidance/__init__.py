"""Representative Guidance."""

from .decoders import PIXELS, Decoder
from .guide import Guide
from .recipe import Recipe, recipe_for
from .targets import Targets, seeds_from

__all__ = ["PIXELS", "Decoder", "Guide", "Recipe", "Targets", "recipe_for", "seeds_from"]
