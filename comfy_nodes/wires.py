"""What travels between the nodes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch
from comfy_api.latest import io

from ..repg.banks.bank import Bank
from ..repg.encoders import DEFAULT_ENCODER, Encoder, load_encoder
from ..repg.system.files import content_hash
from ..repg.system.hardware import Hardware
from . import folders, host

PROTOTYPES, ENCODER = io.Custom("REPG_PROTOTYPES"), io.Custom("REPG_ENCODER")
WHAT_PROTOTYPES_ARE = (
    "A bank: real images as an encoder's features, by class. It comes from RepG Load Prototypes, or RepG Prototypes "
    "from Images, from Folder or from Text. Load Image connects to RepG Prototypes from Images, not here."
)


@dataclass(frozen=True)
class EncoderChoice:
    name: str = DEFAULT_ENCODER
    size: int | None = None
    weights: Path | None = None

    @contextmanager
    def working(self, small_images: bool = False) -> Iterator[Encoder]:
        with folders.kept_inside():
            encoder = _load(self, small_images, self.weights and content_hash([self.weights]))
            with host.on_device(encoder):
                yield encoder


@dataclass(frozen=True)
class Prototypes:
    bank: Bank
    weights: Path | None = None  # of its encoder, if they are not the published ones
    rebuild: "Callable[[EncoderChoice], Prototypes] | None" = None  # from its images, with another encoder

    @property
    def encoder(self) -> EncoderChoice:
        spec = self.bank.encoder
        return EncoderChoice(spec.name, spec.size, self.weights)

    def to_suit(self, first: "Prototypes") -> "Prototypes":
        """Embedded again, if that makes it fit the first."""
        fits = self.bank.encoder == first.bank.encoder
        return self if fits or self.rebuild is None else self.rebuild(first.encoder)

    def target(self, name: str) -> str | None:
        """A class input, where blank or "nearest" means no one class."""
        return None if name.strip().lower() in ("", "nearest") and name not in self.bank.classes else name.strip()


@lru_cache(maxsize=2)
def _load(choice: EncoderChoice, small_images: bool, weights_hash: str | None) -> Encoder:
    """`weights_hash` is here so that a changed file is loaded again."""
    resting = Hardware(torch.device("cpu"), host.hardware().dtype)
    return load_encoder(choice.name, choice.size, choice.weights, resting, small_images)
