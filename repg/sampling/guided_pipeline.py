"""The Python API's way to guide a user's own diffusers pipeline."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..banks.bank import Bank, load_bank
from ..encoders import reload_encoder
from ..guidance import Guide, recipe_for
from ..models import Vae
from ..settings.run import Settings
from ..system.errors import RepgError
from ..system.files import StrPath
from ..system.hardware import Hardware
from .pipeline_hook import PipelineHook
from .vae_decoders import decoder_for


@contextmanager
def guided(
    pipeline: Any,
    prototypes: Bank | StrPath,
    classes: str | Sequence[str] = (),
    *,
    aim: str | None = None,
    strength: float | None = None,
    rule: str | None = None,
    loss: str | None = None,
    temperature: float | None = None,
    decoder: str | None = None,
    encoder_weights: StrPath | None = None,
) -> Iterator[Any]:
    """Inside the block, calls of `pipeline` are guided toward `classes`, or else toward the nearest prototype."""
    settings = Settings(classes=classes, aim=aim, strength=strength, rule=rule, loss=loss, temperature=temperature)  # type: ignore[arg-type]
    bank = prototypes if isinstance(prototypes, Bank) else load_bank(prototypes)
    chosen = bank.class_list.select(settings.classes) or None
    was_told = any(hasattr(pipeline, part) for part in ("text_encoder", "transformer"))
    recipe = recipe_for(settings, "steer" if chosen and not was_told else "refine")
    if recipe.strength == 0:
        yield pipeline
        return
    hardware = Hardware.choose(str(pipeline._execution_device))
    encoder = reload_encoder(bank.encoder, encoder_weights, hardware)
    guide = Guide(bank, encoder, recipe, decoder_for(vae_of(pipeline), decoder, hardware))
    with PipelineHook(pipeline, guide, chosen).attached():
        yield pipeline


def vae_of(pipeline: Any) -> Vae | None:
    network = getattr(pipeline, "vae", None) or getattr(pipeline, "vqvae", None) or getattr(pipeline, "movq", None)
    if network is not None and type(network).__name__ != "AutoencoderKL":
        raise RepgError(f"repg cannot guide through {type(network).__name__}. Use a pipeline with an AutoencoderKL.")
    return None if network is None else Vae(network)
