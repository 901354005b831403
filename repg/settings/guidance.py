"""What guidance is wanted. The command line, `repg.Guide`, `repg.guided` and the nodes all fill in this one value."""

from dataclasses import dataclass
from typing import Any

from ..system import limits
from .numbers import range_text, weights_text
from .options import Options, option

AIMS = ("refine", "steer", "resemble")
LOSSES = ("contrastive", "cosine")
SELECTIONS = ("closest", "random", "mean", "kmeans")
DEFAULT_SELECTION, DEFAULT_K = "kmeans", 20
SHIPPED_BANKS = ("cifar10", "imagenet")


@dataclass(frozen=True, kw_only=True)
class BankOptions(Options):
    """How a bank is built from images."""

    encoder: Any = option(str, "The encoder, when building from images.", names=(), identity=False)
    encoder_weights: str | None = option(str, "A local file of the encoder's weights.", names=(), identity=False)
    size: int | None = option(
        int, "The pixels that the encoder looks at, when building from images.", least=14, identity=False
    )
    k: int | None = option(int, "Prototypes for each class.", least=1, most=limits.PROTOTYPES_PER_CLASS, identity=False)
    select: str | None = option(str, "How prototypes are chosen.", choices=SELECTIONS, identity=False)
    class_names: str | None = option(
        str, "Names for numbered classes: cifar10, imagenet or a file, one a line.", names=SHIPPED_BANKS, identity=False
    )
    photo_weights: str | None = option(
        str, "How often each photo is the target, in order of name: 2,1,1.", parse=weights_text, identity=False
    )
    photo_masks: Any = option(
        str,
        "The part of each photo that matters: masks in the same order, or 'alpha'.",
        names=("alpha",),
        identity=False,
    )


@dataclass(frozen=True, kw_only=True)
class Guidance(BankOptions):
    """None means the default, which `guidance.defaults.settle` fills in."""

    prototypes: Any = option(
        str, "A bank, by file or shipped name; or images to build one from.", names=SHIPPED_BANKS, identity=False
    )
    classes: tuple[str, ...] = option(
        str, "A name, index, WordNet id or 'all'. Repeatable.", (), many=True, identity=False
    )
    target: Any = option(
        str, "What to guide toward, if not the --class: a class of the bank, 'nearest', or photos.", names=("nearest",)
    )
    negatives: Any = option(str, "A bank or images to move away from.", names=SHIPPED_BANKS)
    aim: str | None = option(str, "Mend the model's subject, supply a class, or look like photos.", choices=AIMS)
    strength: float | None = option(float, "How hard to guide; 0 is unguided. Gamma, for the paper's rules.", least=0)
    colour: float | None = option(float, "How much of the bank's colour, layout and contrast to take, 0 to 1.", most=1)
    window: str | None = option(str, "The noise levels to guide at, as LOW-HIGH.", parse=range_text)
    mask: Any = option(str, "An image: guide only where it is white.", names=())
    rule: str | None = option(str, "How the gradient becomes a step.", choices=("relative", "authors", "eq10"))
    loss: Any = option(str, "What is minimised.", choices=LOSSES, names=LOSSES)
    temperature: float | None = option(float, "H in the contrastive loss.", least=0.01)
    decoder: Any = option(
        str,
        "For latent models: auto (the default), fitted, full, taesd, or a TAESD's id or folder.",
        names=("auto", "fitted", "full", "taesd"),
    )
    control: bool = option(bool, "A control: step in a random direction of the same size.", False)
