"""Getting weights from the web or a file, safely, and into a network, strictly."""

import argparse
import hashlib
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from . import limits
from .errors import RepgError, causes, explained
from .files import StrPath, atomic, cache_folder, digest, lock_for

StateDict = dict[str, Tensor]


@contextmanager
def downloading(what: str) -> Iterator[None]:
    """Wrap a library call that may download `what`."""
    from huggingface_hub.errors import GatedRepoError

    with explained(f"Could not get {what}", "Check the name and your network connection, or give a local copy."):
        try:
            yield
        except Exception as error:
            if any(isinstance(cause, GatedRepoError) for cause in causes(error)):
                raise RepgError(
                    f"Could not get {what}: the model is gated. Accept its licence on its Hugging Face page, then log "
                    "in with `hf auth login` or set HF_TOKEN."
                ) from error
            raise


def download_path(url: str) -> Path:
    return cache_folder("downloads") / f"{digest(url)[:8]}-{urlsplit(url).path.rsplit('/', 1)[-1]}"


def download(url: str, md5: str | None = None) -> Path:
    """The cached copy of `url`, fetched with a progress bar if there is none. `md5` is the start of a published one."""
    path = download_path(url)
    if path.exists():
        return path
    with lock_for(path), downloading(url):
        if not path.exists():
            with atomic(path) as partial:
                torch.hub.download_url_to_file(url, str(partial))
                if md5:
                    check_hashes("md5", {partial: md5}, url)
                elif named := re.search(r"-([0-9a-f]{8,})\.pth$", url):  # torch.hub's way to publish a SHA-256
                    check_hashes("sha256", {partial: named[1]}, url)
    return path


def check_hashes(algorithm: str, published: Mapping[Path, str], what: str) -> None:
    """Files whose hashes do not start as published are deleted, so that the next try fetches them again."""
    damaged = [path for path, start in published.items() if not _file_hash(path, algorithm).startswith(start)]
    for path in damaged:
        path.unlink()
    if damaged:
        raise RepgError(f"The download of {what} does not match its published hash. Try again, or give a local copy.")


def _file_hash(path: Path, algorithm: str) -> str:
    found = hashlib.new(algorithm, usedforsecurity=False)
    with path.open("rb") as file:
        while block := file.read(2**20):
            found.update(block)
    return found.hexdigest()


def read_checkpoint(path: StrPath) -> StateDict:
    """The weights in a safetensors or torch file. No code in the file can run."""
    return read_with_arguments(path)[0]


def read_with_arguments(path: StrPath) -> tuple[StateDict, dict[str, Any]]:
    """The weights, and the arguments that DiT's, SiT's and REPA's training scripts store beside them."""
    path = Path(path)
    remedy = "It must be a whole file of plain weights: delete it and get it again."
    with explained(f"Could not read the checkpoint {path}", remedy):
        if path.suffix == ".safetensors":
            return load_file(path), {}
        zipped = zipfile.is_zipfile(path)  # only this newer format can be memory-mapped
        if zipped:
            limits.check_archive(path)
        with torch.serialization.safe_globals([argparse.Namespace]):
            stored = torch.load(path, map_location="cpu", weights_only=True, mmap=zipped)
        arguments = vars(stored["args"]) if isinstance(stored.get("args"), argparse.Namespace) else {}
        stored = next((stored[key] for key in ("ema", "state_dict", "model") if key in stored), stored)
        weights = {key.removeprefix("module."): value for key, value in stored.items() if isinstance(value, Tensor)}
        return weights, arguments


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
