"""Single checkpoint files in ADM's, DiT's, SiT's or REPA's own format.

A network that is not one of the released ones needs its upstream settings in a JSON file of the same name.
"""

import json
import re
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from ..labels.classes import imagenet_classes, numbered
from ..system.errors import RepgError, explained
from ..system.files import path_hash
from ..system.hardware import Hardware
from ..system.weights import StateDict, read_checkpoint, read_with_arguments
from .adm import Architecture, load_adm, recognise
from .adm_classifier import POOL_BIAS, NoisyClassifier
from .dit import LABEL_TABLE, load_dit
from .model import Model, ModelCard
from .sit import PROJECTOR, check_training, load_sit

DIT_VAE = "stabilityai/sd-vae-ft-ema"  # the one behind DiT's published scores
_FAMILIES = ("dit", "sit", "repa")


def describe(path: Path, vae: str | None) -> ModelCard:
    weights, arguments = read_with_arguments(path)
    is_dit = LABEL_TABLE in weights
    if not is_dit and ("time_embed.0.weight" not in weights or POOL_BIAS in weights):
        raise RepgError(
            f"{path} is not an ADM, IDDPM, DiT, SiT or REPA denoiser. For others give a diffusers folder or hub id."
        )
    count = len(weights[LABEL_TABLE]) - 1 if is_dit else len(weights.get("label_emb.weight", ()))
    classes = imagenet_classes() if count == 1000 else numbered(count)
    identity = path_hash(path)
    family = _family(path, weights, arguments) if is_dit else "adm"
    card = ModelCard(path.name, identity, is_dit, classes, lambda hardware: load(path, family, vae, hardware))
    if is_dit:
        return replace(card, cfg=1.5, process="ddpm" if family == "dit" else "flow")
    side = _architecture(path, weights).image_size
    return replace(card, image_size=(side, side))


def load(path: Path, family: str, vae: str | None, hardware: Hardware) -> Model:
    weights = read_checkpoint(path)
    if family not in _FAMILIES:
        return load_adm(weights, _architecture(path, weights), hardware)
    heads, vae = _settings_beside(path).get("num_heads"), vae or DIT_VAE
    return (
        load_dit(weights, heads, vae, hardware) if family == "dit" else load_sit(weights, family, heads, vae, hardware)
    )


def load_classifier(path: Path, hardware: Hardware) -> NoisyClassifier:
    weights = read_checkpoint(path)
    if POOL_BIAS not in weights:
        raise RepgError(f"{path} is not an ADM classifier. Give a file such as 64x64_classifier.pt.")
    return NoisyClassifier(weights, _architecture(path, weights), hardware.wide_range)


def _family(path: Path, weights: StateDict, arguments: dict[str, Any]) -> str:
    """SiT's weights have the same keys and shapes as DiT's, so only the settings or the name can tell them apart."""
    settings = arguments | _settings_beside(path)
    check_training(path.name, settings)
    is_sit = "path_type" in settings or (not arguments and re.match(r"sit[-_]", path.name, re.IGNORECASE))
    family = str(settings.get("family", "repa" if PROJECTOR in weights else "sit" if is_sit else "dit")).lower()
    if family not in _FAMILIES:
        raise RepgError(f"{path.name} cannot be of the family {family!r}. Use one of: {', '.join(_FAMILIES)}.")
    return family


def _architecture(path: Path, weights: StateDict) -> Architecture:
    if settings := _settings_beside(path):
        with explained(f"{path.with_suffix('.json')} does not describe an ADM network", "See docs/paper.md."):
            given = Architecture(**{f.name: settings[f.name] for f in fields(Architecture) if f.name in settings})
            if given.noise_schedule not in ("linear", "cosine"):
                raise ValueError("noise_schedule is neither linear nor cosine")
            return given
    if known := recognise(weights):
        return known
    raise RepgError(
        f"{path} is not a released ADM or IDDPM architecture, so its attention order and schedule are unknown. "
        f"Give its settings in {path.with_suffix('.json').name} (see docs/paper.md)."
    )


def _settings_beside(path: Path) -> dict[str, Any]:
    file = path.with_suffix(".json")
    if not file.exists():
        return {}
    with explained(f"Could not read {file}", "Fix or remove it."):
        settings = json.loads(file.read_text(encoding="utf-8-sig"))
        return dict(settings | settings.get("model", {}) | settings.get("diffusion", {}))
