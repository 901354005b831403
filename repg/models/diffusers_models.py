"""Models saved by diffusers, in a folder or on the hub."""

from pathlib import Path
from typing import Any

from ..labels.classes import imagenet_classes, numbered
from ..system.errors import RepgError
from ..system.files import path_hash
from ..system.hardware import Hardware
from . import pipeline_files
from .diffusers_files import load_network, read_config
from .diffusers_schedulers import model_for, process_of
from .dit import restore_original_behaviour
from .model import Model, ModelCard
from .vae import Vae


def describe(source: str, vae: str | None) -> ModelCard:
    """Reads only the small JSON files."""
    _, index = read_config(source, "model_index.json")
    name = Path(source).resolve().name if Path(source).is_dir() else source
    identity = path_hash(Path(source)) if Path(source).is_dir() else source
    if "text_encoder" in index:
        return pipeline_files.describe(name, identity, source, vae)

    is_dit = index.get("_class_name") == "DiTPipeline"
    if not is_dit and (index.get("unet", [None])[-1] != "UNet2DModel" or "vqvae" in index or "vae" in index):
        raise RepgError(
            f"{source} is a {index.get('_class_name')}. Give a pixel UNet, a DiT or a text-to-image pipeline."
        )
    # The oldest repositories keep every part in their top folder.
    found, config = read_config(source, f"{'transformer' if is_dit else 'unet'}/config.json", "config.json")
    _, scheduler = read_config(source, "scheduler/scheduler_config.json", "scheduler_config.json")
    process = process_of(scheduler.get("_class_name", ""), scheduler)
    if is_dit:  # latents do not lie in [-1, 1]
        scheduler["clip_sample"] = False
    subfolder = found.rpartition("/")[0] or None
    count = config.get("num_embeds_ada_norm" if is_dit else "num_class_embeds") or 0
    size = config.get("sample_size") or 32
    height, width = (size, size) if isinstance(size, int) else size
    vae = vae or (index["vae"] if isinstance(index.get("vae"), str) else None)  # a DiT may name its VAE, not hold it
    vae_source, vae_folder = (vae, "") if vae else (source, "vae/")
    factor = (
        2 ** (len(read_config(vae_source, f"{vae_folder}config.json")[1]["block_out_channels"]) - 1) if is_dit else 1
    )

    def load(hardware: Hardware) -> Model:
        network = load_network("DiTTransformer2DModel" if is_dit else "UNet2DModel", source, subfolder)
        model = model_for(network, (network.config.in_channels, height, width), process, scheduler, hardware)
        if is_dit:
            restore_original_behaviour(network)
            model.vae = Vae.load(vae_source, vae_folder[:-1] or None, hardware)
            model.null_label = count
        return model

    classes, image_size = class_names(index.get("id2label") or {}, count), (width * factor, height * factor)
    return ModelCard(
        name, identity, is_dit, classes, load, cfg=1.5 if is_dit else 1, image_size=image_size, process=process
    )


def class_names(labels: dict[Any, str], count: int) -> tuple[str, ...]:
    labels = {str(number): name for number, name in labels.items()}
    names = tuple(str(labels.get(number, number)) for number in numbered(count))
    # ImageNet's words are ambiguous (it has two cranes), and its WordNet ids are not.
    if count == 1000 and names[0].startswith("tench" if labels else "0"):
        return imagenet_classes()
    return names
