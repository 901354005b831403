"""The only places that the nodes read and write: models/repg and ComfyUI's input folder."""

import itertools
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import folder_paths

from ..repg.banks.header import SUFFIX, shipped_banks
from ..repg.sources import ImageFiles, open_images
from ..repg.sources.file_kinds import IMAGES, has_suffix, is_clutter
from ..repg.system.errors import RepgError
from ..repg.system.files import stored_under

_CHECKPOINTS = (".safetensors", ".pt", ".pth", ".tar", ".bin", ".ckpt")
_COMFYS_OWN = ("3d", "clipspace", "pasted")  # folders that it makes in input
# What some system refuses or hides in a file's name.
_UNFIT_NAME = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^\.|^$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE)
_LONGEST_NAME = 200  # bytes


def home() -> Path:
    return Path(folder_paths.models_dir) / "repg"


def register() -> None:
    folder_paths.add_model_folder_path("repg", str(home()))
    for part in ("encoders", "denoisers"):
        with suppress(OSError):  # they only show users where files go
            (home() / part).mkdir(parents=True, exist_ok=True)


def kept_inside() -> AbstractContextManager[None]:
    """Sends the core's downloads and caches to ComfyUI's own folders. The dot hides them from model lists."""
    return stored_under(home() / ".cache")


def _listed(pattern: str) -> dict[str, Path]:
    """By name relative to models/repg, or to its twins in extra_model_paths.yaml. The first folder wins."""
    roots = [Path(root) for root in reversed(folder_paths.get_folder_paths("repg"))]
    found = {path.relative_to(root).as_posix(): path for root in roots for path in root.glob(pattern)}
    return {name: found[name] for name in sorted(found) if not re.search(r"(^|/)\.", name)}


def banks() -> dict[str, Path]:
    own = _listed(f"**/*{SUFFIX}")
    return shipped_banks() | {
        name: path for name, path in own.items() if not name.startswith(("encoders/", "denoisers/"))
    }


def encoder_files() -> dict[str, Path]:
    return {name: path for name, path in _listed("encoders/*").items() if path.suffix in _CHECKPOINTS}


def denoisers() -> dict[str, Path]:
    return {name: path for name, path in _listed("denoisers/*").items() if path.is_dir() or path.suffix in _CHECKPOINTS}


def input_sources() -> dict[str, Path]:
    """Zips, and folders with images, up to two levels down. The first is the default, so ComfyUI's own come last."""
    root = Path(folder_paths.get_input_directory())
    paths = {path.relative_to(root).as_posix(): path for path in [*root.glob("*"), *root.glob("*/*")]}
    names = [name for name, path in paths.items() if not is_clutter(name) and _may_hold_images(path)]
    return {name: paths[name] for name in sorted(names, key=lambda name: (name.split("/")[0] in _COMFYS_OWN, name))}


def _may_hold_images(path: Path) -> bool:
    if path.is_dir():
        return any(has_suffix(file.name, IMAGES) for file in path.rglob("*"))
    return has_suffix(path.name, ".zip")


def pick(name: str, listed: dict[str, Path], place: str) -> Path:
    """A workflow can name only what is listed, so no path in it reaches any other file."""
    if name not in listed:
        others = f", or choose from: {', '.join(listed)}" if listed else ""
        raise RepgError(f"There is no {name!r} in ComfyUI's {place} folder. Put it there{others}.")
    return listed[name]


def open_input(name: str) -> ImageFiles:
    images, root = open_images(pick(name, input_sources(), "input")), Path(folder_paths.get_input_directory()).resolve()
    if not isinstance(images, ImageFiles):
        raise RepgError(f"{name} is not a folder or zip of image files. Choose one that is.")
    files = [images.root] if images.root.is_file() else (images.root / path for path in images.paths)
    if not all(file.resolve().is_relative_to(root) for file in files):
        raise RepgError(f"{name} has links that lead out of ComfyUI's input folder. Copy the images into it.")
    return images


def bank_destinations(name: str) -> Iterator[Path]:
    """NAME.safetensors, then NAME-2.safetensors and so on."""
    stem = name.strip().removesuffix(SUFFIX)
    if _UNFIT_NAME.search(stem) or len(stem.encode()) > _LONGEST_NAME:
        raise RepgError(
            f'{name!r} is not a plain file name. Give a short one, without a leading dot or < > : " / \\ | ? *'
        )
    return itertools.chain([home() / f"{stem}{SUFFIX}"], (home() / f"{stem}-{n}{SUFFIX}" for n in itertools.count(2)))
