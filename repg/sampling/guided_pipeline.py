"""The Python API's way to guide a user's own diffusers pipeline."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..guidance import Guide
from ..models.vae import DecodeFunction, Vae, as_vae
from ..settings.guidance import Guidance
from ..sources.base import SMALL_IMAGE
from ..system.errors import RepgError
from ..system.hardware import Hardware
from .pipeline_hook import PipelineHook


@contextmanager
def guided(pipeline: Any, prototypes: Any, classes: str | Sequence[str] = (), **options: Any) -> Iterator[Any]:
    """Inside the block, calls of `pipeline` are guided. The options are those of `Guide`."""
    if not hasattr(pipeline, "scheduler"):
        raise RepgError(f"A {type(pipeline).__name__} is not a diffusers pipeline. For your own loop, use repg.Guide.")
    if Guidance(strength=options.get("strength")).strength == 0:
        yield pipeline
        return
    vae = options["vae"] if "vae" in options else vae_of(pipeline)
    facts: dict[str, Any] = {
        "vae": vae,
        "conditioned": any(hasattr(pipeline, part) for part in ("text_encoder", "transformer")),
        "small_images": vae is None and _draws_small_images(pipeline),
        "hardware": Hardware.choose(str(pipeline._execution_device)),
    }
    hook = PipelineHook(pipeline, Guide(prototypes, classes, **facts | options))
    with hook.attached():
        yield pipeline
    if hook.batches and not hook.guided_steps:
        raise RepgError(
            "Nothing was guided: no step of these calls lay in the window, as when denoising_end stops them early. "
            "Guide the pipeline that goes on from there, or give a `window`."
        )


def vae_of(pipeline: Any) -> Vae | DecodeFunction | None:
    parts = (getattr(pipeline, name, None) for name in ("vae", "vqvae", "movq"))
    return as_vae(next((part for part in parts if part is not None), None))  # a compiled network has no truth value


def _draws_small_images(pipeline: Any) -> bool:
    side = hasattr(pipeline, "unet") and pipeline.unet.config.sample_size
    return isinstance(side, int) and side <= SMALL_IMAGE
