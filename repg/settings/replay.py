"""The options that a PNG, a run or a TOML file holds."""

import itertools
import json
import os
from pathlib import Path
from typing import Any

from ..system.errors import RepgError, explained
from ..system.files import StrPath, check_format
from .loras import Lora
from .options import as_texts, flag_named
from .record import RECORD, RUN_FORMAT, from_format_1, read_record, stored_value


def stored_options(source: StrPath, changes: dict[str, Any]) -> dict[str, Any]:
    stored = _read(Path(getattr(source, "folder", source)).expanduser())
    if "pixel" in changes or "latent" in changes:  # a run has one model, of either kind
        model = stored.pop("pixel", None) or stored.pop("latent", None)
        stored["pixel" if "pixel" in changes else "latent"] = model
    for given, other in (("prompt", "prompts"), ("prompts", "prompt")):
        if given in changes:
            stored.pop(other, None)
    if isinstance(used := stored.get("lora"), list) and all(isinstance(lora, dict) for lora in used):
        changes = changes | {"lora": _loras_again(used, changes.get("lora"))}
    files = {
        name: _file_again(name, value, changes.get(name)) for name, value in stored.items() if isinstance(value, dict)
    }
    return stored | changes | files


def _read(path: Path) -> dict[str, Any]:
    if path.is_dir() or path.name == RECORD:
        record = read_record(path if path.is_dir() else path.parent)
        return dict(record["settings"], seeds=record["seeds"])
    remedy = "Give a run, one of its PNG files as repg wrote it, or a TOML file of options."
    with explained(f"{path} holds no settings", remedy):
        return _read_toml(path) if path.suffix.lower() == ".toml" else _read_png(path)


def _read_toml(path: Path) -> dict[str, Any]:
    import tomlkit

    options = tomlkit.parse(path.read_text(encoding="utf-8-sig")).unwrap()
    if any(isinstance(value, dict) for value in options.values()):
        raise ValueError("it has sections, and options go at its top")
    return {"classes" if name == "class" else name.replace("-", "_"): value for name, value in options.items()}


def _read_png(path: Path) -> dict[str, Any]:
    from PIL import Image

    with Image.open(path, formats=["PNG"]) as image:
        if "repg" not in image.info:
            raise ValueError("it has no repg text")
        stored = json.loads(image.info["repg"])
    check_format(stored.get("format", 1), RUN_FORMAT, str(path))
    seeds = {"seeds": stored["seed"]} if "seed" in stored else {}
    if "format" not in stored:  # here an image's own class took the place of the run's
        return dict(from_format_1(stored)["settings"], **seeds)
    return {name: value for name, value in stored.items() if name not in ("format", "derived", "seed", "class")} | seeds


def _loras_again(used: list[dict[str, Any]], given: Any) -> Any:
    """Those that are given replace them all."""
    if given is None:
        return [f"{_file_again('lora', lora, None)}:{lora.get('weight', 1)}" for lora in used]
    files = [Lora.parse(text).file for text in as_texts(given)]
    for lora, file in itertools.product(used, files):
        _file_again("lora", lora, file)
    return given


def _file_again(option: str, stored: dict[str, Any], given: Any) -> Any:
    """The file that the run used, if it is given or lies here. One of another name is the user's change."""
    name, flag = Path(str(stored.get("name"))).name, flag_named(option)
    if given is None and not (stored.get("hash") and os.path.exists(name)):
        raise RepgError(f"These settings need {name}, which is not here. Give it with {flag}.")
    given = Path(name) if given is None else given
    found = stored_value(given)
    if isinstance(found, dict) and found["name"] == name and stored.get("hash") not in (None, found["hash"]):
        raise RepgError(f"{name} is not the one that these settings used: its hash differs. Give that one with {flag}.")
    return given
