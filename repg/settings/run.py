"""The one description of a run. The command line's options, presets, --vary and run.json all derive from it."""

import re
from dataclasses import dataclass, fields
from typing import Any

from ..system import limits
from ..system.errors import RepgError
from .options import checked, option
from .seeds import parse_seeds

SELECTIONS = ("closest", "random", "mean", "kmeans")
DEFAULT_SELECTION, DEFAULT_K = "kmeans", 20
CLASSIFIER_METHODS = ("adm-g", "eds", "pxp", "prog")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None means the default, which may depend on the model and the rule."""

    pixel: str | None = option(str, "A pixel model: cifar10 (the default), adm-64, ..., a hub id, a folder or a file.")
    latent: str | None = option(str, "A latent model: dit, dit-xl-256, ..., a hub id, a folder or a file.")
    vae: str | None = option(str, "Another VAE for a latent model: a hub id or a folder.")
    unconditional: str | None = option(str, "The second network, for CFG on a model that has no null class.")
    class_names: str | None = option(str, "Names for numbered classes: cifar10, imagenet or a file, one a line.")

    classes: tuple[str, ...] = option(str, "A name, index, WordNet id or 'all'. Repeatable.", (), many=True)
    prompt: str | None = option(str, "The text for a text-to-image pipeline.")
    resolution: str | None = option(str, "WIDTHxHEIGHT, for a text-to-image pipeline.")
    seeds: str = option(str, "One image for each, such as 0-15 (the default) or 1,5,10-12.", "0-15")

    steps: int | None = option(int, "Sampling steps.", least=1, most=10_000)
    sampler: str | None = option(str, "Ancestral (the default) or deterministic.", choices=("ddpm", "ddim"))
    spacing: str | None = option(str, "Which timesteps are kept.", choices=("even", "leading", "quadratic"))
    variance: str | None = option(str, "A fixed variance. Default: learned, or else small.", choices=("small", "large"))
    cfg: float | None = option(float, "The classifier-free guidance scale; 1 is none.", least=0)
    cfg_channels: int | None = option(int, "Apply CFG to only this many channels; DiT's scores use 3.", least=1)

    prototypes: Any = option(str, "A bank, by file or shipped name; or images to build one from.")
    encoder: str | None = option(str, "The encoder, when building from images.")
    encoder_weights: str | None = option(str, "A local file of the encoder's weights.")
    size: int | None = option(int, "The pixels that the encoder looks at, when building from images.", least=14)
    k: int | None = option(int, "Prototypes for each class.", least=1, most=limits.PROTOTYPES_PER_CLASS)
    select: str | None = option(str, "How prototypes are chosen.", choices=SELECTIONS)

    target: str | None = option(str, "The bank's class to guide toward, or 'nearest', if it is not the --class.")
    aim: str | None = option(str, "Mend a subject that the model draws, or supply it.", choices=("refine", "steer"))
    strength: float | None = option(float, "How hard to guide; 0 is unguided. Gamma, for the paper's rules.", least=0)
    rule: str | None = option(str, "How the gradient becomes a step.", choices=("relative", "authors", "eq10"))
    loss: str | None = option(str, "What is minimised.", choices=("contrastive", "cosine"))
    temperature: float | None = option(float, "H in the contrastive loss.", least=0.01)
    decoder: str | None = option(
        str, "For latent models: fitted (the default), full, taesd, or a TAESD's id or folder."
    )
    control: bool = option(bool, "A control: step in a random direction of the same size.", False)

    classifier_guidance: str | None = option(str, "A baseline: adm-g, eds, pxp or prog, or several joined by +.")
    classifier: str | None = option(str, "The noisy classifier's file. Default: OpenAI's.")
    classifier_scale: float | None = option(float, "The classifier's scale. Default: ADM's for this size.", least=0)
    class_similarity: str | None = option(str, "ProG's class-similarity matrix (.npz).")
    prog_decay: float | None = option(
        float, "The share of other classes' weight that ProG keeps a step.", least=0, most=1
    )

    precision: str | None = option(str, "Default: the fastest safe one.", choices=("float32", "bfloat16", "float16"))
    device: str | None = option(str, "cpu, cuda, cuda:N or mps. Default: the best there is.")
    batch: int | None = option(int, "Images at a time. Default: what suits the device.", least=1)
    compile: bool | None = option(bool, "Use torch.compile. Default: for long runs on CUDA.")
    npz: bool = option(bool, "Also write samples.npz, for ADM's evaluator.", False)

    def __post_init__(self) -> None:
        for setting in fields(self):
            object.__setattr__(self, setting.name, checked(setting, getattr(self, setting.name)))
        parse_seeds(self.seeds)
        if self.pixel and self.latent:
            raise RepgError("A run has one model. Give --pixel or --latent, not both.")
        if unknown := set(self.classifier_methods) - set(CLASSIFIER_METHODS):
            raise RepgError(f"There is no baseline {unknown.pop()!r}. Use one of: {', '.join(CLASSIFIER_METHODS)}.")
        if self.resolution and not re.fullmatch(r"[1-9][0-9]{0,3}x[1-9][0-9]{0,3}", self.resolution):
            raise RepgError(f"{self.resolution!r} is not a resolution. Write it as 768x512.")

    @property
    def classifier_methods(self) -> tuple[str, ...]:
        return tuple(sorted(set((self.classifier_guidance or "none").lower().split("+")) - {"none"}))
