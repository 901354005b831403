"""Any model in timm's registry, without its classifier."""

import difflib
from typing import Any

import timm
from torch import nn

from ..system.errors import RepgError, explained
from ..system.files import hub_cache
from ..system.hub import cached_file, hashes_checked
from ..system.weights import downloading, load_strictly, read_checkpoint, weights_hash
from .encoder import Backbone


def load(name: str, size: int | None, small_images: bool, file: str | None) -> Backbone:
    name = name.removeprefix("timm:")
    # Only the registry's own names: a bank must not be able to point at an arbitrary repository or folder.
    if not timm.is_model(name) or ":" in name:
        near = difflib.get_close_matches(name, timm.list_models(), n=3) or ["resnet50"]
        raise RepgError(
            f"There is no encoder {name!r}. Try dinov2-small, mocov2, clip or timm:{' or timm:'.join(near)}."
        )
    with explained(f"timm has no weights called {name}", "Check the tag after the dot."):
        config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    native = config.input_size[-1]
    size = size or (min(native, 128) if small_images and not config.fixed_input_size else native)
    options: dict[str, Any] = {"img_size": size} if config.fixed_input_size and size != native else {}
    if config.hf_hub_id and (cached := cached_file(config.hf_hub_id, config.hf_hub_filename or "model.safetensors")):
        options["pretrained_cfg_overlay"] = {"file": str(cached), "custom_load": False}  # timm would ask the hub first
    with downloading(f"the timm model {name}"), hashes_checked(config.hf_hub_id):
        network = timm.create_model(name, pretrained=file is None, num_classes=0, cache_dir=hub_cache(), **options)
    if file:
        heads = [config.classifier] if isinstance(config.classifier, str) else config.classifier or []
        prefixes = tuple(f"{head}." for head in heads)
        load_strictly(network, {k: v for k, v in read_checkpoint(file).items() if not k.startswith(prefixes)}, name)
    return Backbone(network, size, trained_weights_hash(network), tuple(config.mean), tuple(config.std))


def trained_weights_hash(network: nn.Module) -> str:
    """Leaves out position tables, which are resampled to the image size, with rounding that varies by machine."""
    return weights_hash(value for key, value in network.named_parameters() if "pos" not in key)
