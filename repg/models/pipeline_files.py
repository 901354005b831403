"""Text-to-image pipelines from a folder, the hub or a single checkpoint. They load onto the CPU."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from ..settings.loras import Lora
from ..system.errors import RepgError, explained, first_line
from ..system.files import hub_cache, path_hash
from ..system.hardware import Hardware
from ..system.hub import cached_first
from ..system.weights import read_checkpoint
from .diffusers_files import load_network, read_config, variant_of
from .model import ModelCard
from .vae import VAE_KINDS

_TEXT_ENCODER_KEYS = ("cond_stage_model.", "conditioner.", "text_encoders.")
_DENOISER_KEYS = ("model.diffusion_model.", "double_blocks.", "joint_blocks.")


def describe(name: str, identity: str, source: str, vae: str | None, checkpoint: Path | None = None) -> ModelCard:
    def load(hardware: Hardware) -> Any:
        return _load(source, vae, checkpoint, hardware.dtype)

    return ModelCard(name, identity, True, (), load, takes_prompts=True, steps=None, solver_steps=None, cfg=None)


def is_checkpoint(path: Path) -> bool:
    """Whether it is a text-to-image model in its makers' layout, as ComfyUI and model sites have them."""
    return path.suffix == ".safetensors" and _has_keys(path, _DENOISER_KEYS)


def describe_checkpoint(path: Path, vae: str | None) -> ModelCard:
    """Such a file has no configs or tokenizers. They come from the repository of the family that diffusers finds."""
    from diffusers.loaders.single_file_utils import fetch_diffusers_config

    family = fetch_diffusers_config(read_checkpoint(path))["pretrained_model_name_or_path"]
    return describe(path.name, path_hash(path), family, vae, path)


def add_loras(pipeline: Any, loras: Sequence[Lora]) -> None:
    names = [f"lora{index}" for index in range(len(loras))]
    for count, lora in enumerate(loras, 1):
        with explained(f"{lora.file.name} is not a LoRA for this model", "Give one made for the same family."):
            file = {"weight_name": lora.file.name, "use_safetensors": True}
            pipeline.load_lora_weights(str(lora.file.parent), adapter_name=names[count - 1], **file)
            # Loading passes over a file with no layer that fits. This call does not.
            pipeline.set_adapters(names[:count], [loaded.weight for loaded in loras[:count]])


def _has_keys(path: Path, prefixes: tuple[str, ...]) -> bool:
    remedy = "It must be a whole file of plain weights: delete it and get it again."
    with explained(f"Could not read the checkpoint {path}", remedy), safe_open(path, "pt") as file:
        return any(key.startswith(prefixes) for key in file.keys())  # noqa: SIM118


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    import diffusers
    import transformers

    with ExitStack() as restore:
        for library in (diffusers.utils.logging, transformers.utils.logging):
            if library.is_progress_bar_enabled():
                library.disable_progress_bar()
                restore.callback(library.enable_progress_bar)
        yield


def _load(source: str, vae: str | None, checkpoint: Path | None, dtype: torch.dtype) -> Any:
    import diffusers
    from diffusers.loaders.single_file_utils import SingleFileComponentError

    _, index = read_config(source, "model_index.json")
    libraries = {part[0] for part in index.values() if isinstance(part, list) and part}
    if libraries - {"diffusers", "transformers", "stable_diffusion", None} or any(Path(source).glob("*/*.py")):
        raise RepgError(f"{source} brings code of its own, which repg never runs. Load it in Python for repg.guided().")
    parts: dict[str, Any] = {name: None for name, part in index.items() if part == [None, None]}  # saved without them
    if vae:
        kind = read_config(vae, "config.json")[1].get("_class_name", "")
        parts["vae"] = torch.nn.Module.to(
            load_network(kind if kind in VAE_KINDS else "AutoencoderKL", vae, None), dtype
        )

    def load(offline: bool) -> Any:
        with _without_progress_bars() if offline else nullcontext():  # a download keeps its bars
            return read(offline)

    def read(offline: bool) -> Any:
        options = {"torch_dtype": dtype, "cache_dir": hub_cache(), "local_files_only": offline}
        if checkpoint and _has_keys(checkpoint, _TEXT_ENCODER_KEYS):
            family = getattr(diffusers, index["_class_name"])
            try:
                return family.from_single_file(str(checkpoint), config=source, **options, **parts)
            except SingleFileComponentError as error:
                remedy = "Give a whole checkpoint, or one with only the denoiser. A missing VAE can come from --vae."
                raise RepgError(f"{checkpoint.name} lacks a part ({first_line(error)}). {remedy}") from error
        if checkpoint and (name := "unet" if "unet" in index else "transformer") not in parts:
            denoiser = getattr(diffusers, index[name][1])
            parts[name] = denoiser.from_single_file(str(checkpoint), config=source, subfolder=name, **options)
        variant = variant_of(source, offline, dtype)
        return diffusers.DiffusionPipeline.from_pretrained(source, variant=variant, **options, **parts)

    what = f"the pipeline {source}" + (f" for {checkpoint.name}" if checkpoint else "")
    pipeline = cached_first(source, what, load)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline
