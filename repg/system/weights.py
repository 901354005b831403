"""Getting weights from the web or a file, safely, and into a network, strictly."""

import argparse
import hashlib
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from . import limits
from .errors import RepgError, explained
from .files import StrPath, cache_folder, digest, hub_cache, lock_for

StateDict = dict[str, Tensor]

_CHECK_NETWORK = "Check the name and your network connection, or give a local copy."


def downloading(what: str) -> AbstractContextManager[None]:
    """Wrap a library call that may download `what`."""
    return explained(f"Could not get {what}", _CHECK_NETWORK)


def download_path(url: str) -> Path:
    return cache_folder("downloads") / f"{digest(url)[:8]}-{url.rsplit('/', 1)[-1]}"


def download(url: str) -> Path:
    """The cached copy of `url`, fetched with a progress bar if there is none."""
    path = download_path(url)
    with lock_for(path), downloading(url):
        if not path.exists():
            torch.hub.download_url_to_file(url, str(path))
    return path


def hub_file(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    with downloading(f"{repository} from Hugging Face"):
        return Path(hf_hub_download(repository, name, cache_dir=hub_cache()))


def read_checkpoint(path: StrPath) -> StateDict:
    """The weights in a safetensors or torch file. No code in the file can run."""
    path = Path(path)
    remedy = "It must be a whole file of plain weights: delete it and get it again."
    with explained(f"Could not read the checkpoint {path}", remedy):
        if path.suffix == ".safetensors":
            return load_file(path)
        zipped = zipfile.is_zipfile(path)  # only this newer format can be memory-mapped
        if zipped:
            limits.check_archive(path)
        with torch.serialization.safe_globals([argparse.Namespace]):  # DiT's training script stores its arguments
            stored = torch.load(path, map_location="cpu", weights_only=True, mmap=zipped)
        stored = next((stored[key] for key in ("ema", "state_dict", "model") if key in stored), stored)
        return {key.removeprefix("module."): value for key, value in stored.items() if isinstance(value, Tensor)}


def load_strictly(network: nn.Module, weights: Mapping[str, Tensor], what: str) -> None:
    """Hand `weights` to `network`, as float32. Any missing, extra or misshapen tensor is refused."""
    expected = network.state_dict()
    problems = [f"{key} is missing" for key in expected if key not in weights]
    problems += [f"{key} is unexpected" for key in weights if key not in expected]
    problems += [
        f"{key} has another shape" for key in expected if weights.get(key, expected[key]).shape != expected[key].shape
    ]
    if problems:
        more = f", and {len(problems) - 1} more problems" if len(problems) > 1 else ""
        raise RepgError(f"These weights do not fit {what}: {problems[0]}{more}. Check that this is the right file.")
    network.load_state_dict({k: v.float() if v.is_floating_point() else v for k, v in weights.items()}, assign=True)


def weights_hash(tensors: Iterable[Tensor]) -> str:
    """A hash of the values alone, so that it survives a library renaming or reordering its layers."""
    arrays = (tensor.detach().cpu().float().contiguous().numpy() for tensor in tensors)
    return digest(sorted(hashlib.sha256(array.data).hexdigest() for array in arrays))


def renamed(weights: StateDict, rules: Sequence[tuple[str, str]]) -> StateDict:
    """Apply each (pattern, replacement) in turn to every key."""
    for pattern, replacement in rules:
        weights = {re.sub(pattern, replacement, key): value for key, value in weights.items()}
    return weights
