"""How a run's settings are stored, in run.json and in each PNG.

`settings` holds what a user can set, and `derived` what repg worked out. A local file or a Python object appears as
{"name": ..., "hash": ...}, so a record holds no path. A LoRA also has its "weight".
"""

import json
import os
import shlex
from pathlib import Path
from typing import Any

from ..system.errors import explained
from ..system.files import check_format, path_hash
from .options import flag_named

RUN_FORMAT = 2
RECORD = "run.json"

_FORMAT_1_OPTIONS = (
    *("precision", "strength", "prompt", "resolution", "steps", "cfg", "vae", "decoder", "sampler", "spacing"),
    *("variance", "cfg_channels", "unconditional", "classifier_guidance", "classifier", "classifier_scale"),
    *("class_similarity", "prog_decay", "rule", "temperature", "loss", "control", "target"),
)


def read_record(folder: Path) -> dict[str, Any]:
    """In today's format, whichever it was stored in."""
    with explained(f"{folder} is not a readable run", "Give a folder that `repg sample` wrote."):
        record: dict[str, Any] = json.loads((folder / RECORD).read_text(encoding="utf-8"))
        check_format(record["format"], RUN_FORMAT, f"The run {folder}")
        if missing := {"settings", "classes", "labels", "seconds_per_image"} - set(record):
            raise ValueError(f"{RECORD} has no {missing.pop()}")
        if record["format"] == 1:
            record |= from_format_1(record["settings"])
        return record | {"derived": dict(record["derived"])}


def from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 mixed settings with derived values, and knew files and banks only by their hashes."""
    settings = {name: old[name] for name in _FORMAT_1_OPTIONS if old.get(name) is not None and old[name] is not False}
    latent = "decoder" in old or "prompt" in old or old["model"].startswith("dit") or old.get("cfg") == 1.5
    published = old["model_id"] == old["model"]
    model = old["model"] if published else {"name": old["model"], "hash": old["model_id"]}
    settings["latent" if latent else "pixel"] = model
    if "class" in old:
        settings["classes"] = old["class"] if isinstance(old["class"], list) else [old["class"]]
    derived: dict[str, Any] = {name: old[name] for name in ("model", "bank", "encoder", "k", "select") if name in old}
    if "bank" in old:
        settings["prototypes"] = {"name": "its bank", "hash": None}
        derived["recipe"] = 1
    if old.get("rule") == "relative":
        settings["aim"] = "steer" if old["colour_pull"] else "refine"
    return {"format": RUN_FORMAT, "settings": settings, "derived": derived}


def stored_value(value: Any, object_hash: str | None = None) -> Any:
    """A value that may be a local file or a Python object. A published name stands for itself."""
    if isinstance(value, str | os.PathLike):
        path = Path(value).expanduser()
        if os.path.exists(path):
            return {"name": path.resolve().name, "hash": path_hash(path)}
        # A pattern or a part of an archive is a path too, though no file has its name.
        is_path = any(os.path.exists(parent) for parent in path.parents if parent.name)
        return {"name": path.name, "hash": object_hash} if is_path else value
    name = getattr(value, "name", None) or getattr(value, "__name__", type(value).__name__)
    return {"name": name, "hash": object_hash or getattr(value, "identity", None)}


def flattened(record: dict[str, Any]) -> dict[str, Any]:
    """The settings and what was derived from them, as one table."""
    flat = {name: shown(value) for name, value in record["settings"].items()} | record["derived"]
    if classes := flat.pop("classes", None):
        flat["class"] = "all" if classes in (["all"], ["*"]) else classes
    return flat


def shown(value: Any) -> Any:
    if isinstance(value, list):
        return [shown(part) for part in value]
    if isinstance(value, dict):
        return f"{value['name']}:{value['weight']}" if "weight" in value else value["name"]
    return value


def command_line(settings: dict[str, Any]) -> str:
    """The command that draws these images again."""
    words = ["repg", "sample"]
    for name, value in settings.items():
        for part in shown(value if isinstance(value, list) else [value]):
            words += [flag_named(name)] if part is True else [flag_named(name), str(part)]
    return shlex.join(words)
