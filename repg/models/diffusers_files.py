"""Reading parts of a diffusers folder or hub repository."""

import json
from pathlib import Path, PurePath
from typing import Any

import torch

from ..system.errors import RepgError, explained
from ..system.files import hub_cache
from ..system.hub import cached_file, cached_first, file_names, hub_file


def read_config(source: str, *names: str) -> tuple[str, dict[str, Any]]:
    """The first of these JSON files that `source` has, and its content."""
    from huggingface_hub.errors import EntryNotFoundError

    if not Path(source).is_dir():  # asking the hub for a name that it lacks would wait on the network every time
        names = tuple(name for name in names if cached_file(source, name)) or names
    for name in names:
        try:
            path = Path(source, name) if Path(source).is_dir() else hub_file(source, name)
        except RepgError as error:
            if isinstance(error.__cause__, EntryNotFoundError) and name != names[-1]:
                continue
            raise
        if path.is_file():
            with explained(f"Could not read {name} of {source}", "Get the model again."):
                return name, dict(json.loads(path.read_text(encoding="utf-8")))
    raise RepgError(f"{source} has no {names[0]}. Give a folder that a diffusers pipeline's save_pretrained wrote.")


def variant_of(source: str, offline: bool, dtype: torch.dtype, only: str | None = None) -> str | None:
    """The half-size files, if `dtype` has 16 bits or a part has no others. `only` is one part's folder."""
    weights = [PurePath(name) for name in file_names(source, offline) if name.endswith((".safetensors", ".bin"))]
    weights = [path for path in weights if (path.parent == PurePath(only) if only else path.parent.name)]
    with_plain_files = {path.parent for path in weights if len(path.suffixes) == 1}
    for variant in ("bf16", "fp16") if dtype == torch.bfloat16 else ("fp16", "bf16"):
        parts = {path.parent for path in weights if f".{variant}" in path.name}
        if parts - with_plain_files or (parts and dtype != torch.float32):
            return variant
    return None


def load_network(kind: str, source: str, subfolder: str | None) -> Any:
    """A diffusers network of class `kind`. diffusers would fill missing weights with random ones; this refuses."""
    import diffusers

    def load(offline: bool) -> Any:
        options = {"cache_dir": hub_cache(), "local_files_only": offline, "output_loading_info": True}
        variant = variant_of(source, offline, torch.float32, subfolder or ".")
        return getattr(diffusers, kind).from_pretrained(source, subfolder=subfolder, variant=variant, **options)

    network, report = cached_first(source, f"the {kind} of {source}", load)
    if wrong := list(report["missing_keys"]):
        raise RepgError(f"The weights in {source} are not whole ({wrong[0]} is missing). Get the model again.")
    return network
