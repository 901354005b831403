"""The one description of a run. The command line's options, presets, --vary and run.json all derive from it."""

import re
from dataclasses import dataclass
from typing import Any

from ..system.errors import RepgError
from ..system.files import StrPath
from .guidance import Guidance
from .numbers import optional_range_text
from .options import option
from .replay import stored_options
from .seeds import seeds_text

CLASSIFIER_METHODS = ("adm-g", "eds", "pxp", "prog")
SAMPLERS = ("dpmpp-2m", "dpmpp-2m-sde", "ddpm", "ddim", "euler", "heun", "euler-maruyama")
PIPELINE_SAMPLERS = ("euler-a", "unipc", "lcm")  # beside those, for text-to-image pipelines only
SPACINGS = ("karras", "even", "leading", "quadratic")
MODEL_NAMES = (
    *("cifar10", "dit", "dit-512", "adm-64", "adm-128", "adm-256", "adm-512"),
    *("adm-256-uncond", "iddpm-64", "dit-xl-256", "dit-xl-512", "sit-xl-256", "repa-xl-256"),
)


@dataclass(frozen=True, kw_only=True)
class Settings(Guidance):
    """None means the default, which may depend on the model and the rule."""

    pixel: Any = option(
        str, "A pixel model: cifar10 (the default), adm-64, ..., a hub id, a folder or a file.", names=MODEL_NAMES
    )
    latent: Any = option(str, "A latent model: dit, sit-xl-256, ..., a hub id, a folder or a file.", names=MODEL_NAMES)
    vae: str | None = option(str, "Another VAE for a latent model: a hub id or a folder.", names=())
    unconditional: str | None = option(
        str, "The second network, for CFG on a model that has no null class.", names=MODEL_NAMES
    )

    prompt: tuple[str, ...] = option(
        str,
        "The text for a text-to-image pipeline. Repeatable: seeds take them in turn.",
        (),
        many=True,
        only_text=True,
    )
    prompts: str | None = option(str, "A file with a prompt on each line.", names=())
    negative_prompt: str | None = option(str, "The text that CFG moves away from.")
    lora: tuple[str, ...] = option(str, "A LoRA's .safetensors, as FILE or FILE:WEIGHT. Repeatable.", (), many=True)
    init: Any = option(str, "An image for a text-to-image pipeline to start from.", names=())
    denoise: float | None = option(float, "How much of --init to draw again. Default: 0.6.", least=0.01, most=1)
    resolution: str | None = option(str, "WIDTHxHEIGHT, for a text-to-image pipeline.")
    seeds: str = option(
        str, "One image for each, such as 0-15 (the default) or 1,5,10-12.", "0-15", parse=seeds_text, identity=False
    )

    steps: int | None = option(int, "Sampling steps.", least=1, most=10_000)
    sampler: str | None = option(
        str,
        "Default: dpmpp-2m, or -sde for latents; euler for a flow; ddpm for the paper's methods; a pipeline's own. "
        "euler-maruyama is for flow models, and those after it for pipelines.",
        choices=SAMPLERS + PIPELINE_SAMPLERS,
    )
    spacing: str | None = option(str, "Of the noise levels. Default: karras for dpmpp; else even.", choices=SPACINGS)
    variance: str | None = option(
        str, "A fixed variance for ddpm. Default: learned, or else small.", choices=("small", "large")
    )
    cfg: float | None = option(float, "The classifier-free guidance scale; 1 is none.", least=0)
    cfg_channels: int | None = option(int, "Apply CFG to only this many channels; DiT's scores use 3.", least=1)
    cfg_interval: str | None = option(
        str, "The noise levels to apply CFG at, as LOW-HIGH. Default: all.", parse=optional_range_text
    )
    autoguidance: Any = option(
        str, "A weaker model for --cfg to move away from, in place of the null class.", names=(*MODEL_NAMES, "none")
    )
    apg: bool | None = option(bool, "Use adaptive projected guidance, at the scale of --cfg.")
    apg_eta: float | None = option(float, "The share that APG keeps of the update along x0. Default: 0.", most=1)
    apg_norm: float | None = option(float, "The largest norm of APG's update. Default: 0, no limit.")
    apg_momentum: float | None = option(float, "APG's momentum. Default: -0.5.", least=-1, most=1)

    classifier_guidance: str | None = option(str, "A baseline: adm-g, eds, pxp or prog, or several joined by +.")
    classifier: str | None = option(str, "The noisy classifier's file. Default: OpenAI's.", names=())
    classifier_scale: float | None = option(float, "The classifier's scale. Default: ADM's for this size.", least=0)
    class_similarity: str | None = option(str, "ProG's class-similarity matrix (.npz).", names=())
    prog_decay: float | None = option(
        float, "The share of other classes' weight that ProG keeps a step.", least=0, most=1
    )

    precision: str | None = option(str, "Default: the fastest safe one.", choices=("float32", "bfloat16", "float16"))
    device: str | None = option(
        str, "cpu, cuda, cuda:N or mps. Default: the best there is.", identity=False, kept=False
    )
    offload: str | None = option(
        str,
        "Keep a pipeline's idle networks or layers off the GPU. Default: the fastest that fits.",
        choices=("none", "model", "sequential"),
        identity=False,
        kept=False,
    )
    batch: int | None = option(
        int, "Images at a time. Default: what suits the device.", least=1, identity=False, kept=False
    )
    compile: bool | None = option(
        bool, "Use torch.compile. Default: for long runs on CUDA.", identity=False, kept=False
    )
    npz: bool = option(bool, "Also write samples.npz, for ADM's evaluator.", False, identity=False, kept=False)
    beside_unguided: bool = option(
        bool, "Also draw the seeds unguided, beside the guided ones in the grid.", False, identity=False, kept=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pixel and self.latent:
            raise RepgError("A run has one model. Give --pixel or --latent, not both.")
        if self.prompt and self.prompts:
            raise RepgError("A run has one list of prompts. Give --prompt or --prompts, not both.")
        if unknown := set(self.classifier_methods) - set(CLASSIFIER_METHODS):
            raise RepgError(f"There is no baseline {unknown.pop()!r}. Use one of: {', '.join(CLASSIFIER_METHODS)}.")
        if self.resolution and not re.fullmatch(r"[1-9][0-9]{0,3}x[1-9][0-9]{0,3}", self.resolution):
            raise RepgError(f"{self.resolution!r} is not a resolution. Write it as 768x512.")

    @classmethod
    def load(cls, source: StrPath, **changes: Any) -> "Settings":
        """The settings of a PNG, a run or a TOML file. Whatever is given in `changes` wins."""
        return cls.of(**stored_options(source, changes))

    @property
    def image_size(self) -> tuple[int, int] | None:
        """The resolution, as (width, height)."""
        width, _, height = (self.resolution or "").partition("x")
        return (int(width), int(height)) if self.resolution else None

    @property
    def classifier_methods(self) -> tuple[str, ...]:
        return tuple(sorted(set((self.classifier_guidance or "none").lower().split("+")) - {"none"}))
