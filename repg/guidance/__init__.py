"""Representative Guidance."""

from .decoders import PIXELS, Decoder
from .defaults import settle
from .guide import Guide
from .trajectory import Trajectory

__all__ = ["PIXELS", "Decoder", "Guide", "Trajectory", "settle"]
