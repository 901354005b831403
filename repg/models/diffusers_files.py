"""Reading parts of a diffusers folder or hub repository."""

import json
from pathlib import Path
from typing import Any

from ..system.errors import RepgError, explained
from ..system.files import hub_cache
from ..system.weights import downloading, hub_file


def read_config(source: str, *names: str) -> tuple[str, dict[str, Any]]:
    """The first of these JSON files that `source` has, and its content."""
    from huggingface_hub.errors import EntryNotFoundError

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


def load_network(kind: str, source: str, subfolder: str | None) -> Any:
    """A diffusers network of class `kind`. diffusers would fill missing weights with random ones; this refuses."""
    import diffusers

    with downloading(f"the {kind} of {source}"):
        network, report = getattr(diffusers, kind).from_pretrained(
            source, subfolder=subfolder, cache_dir=hub_cache(), output_loading_info=True
        )
    if wrong := list(report["missing_keys"]):
        raise RepgError(f"The weights in {source} are not whole ({wrong[0]} is missing). Get the model again.")
    return network
