"""Single checkpoint files in ADM's or DiT's own format.

A network that is not one of the released ones needs its upstream settings in a JSON file of the same name.
"""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from ..labels.classes import imagenet_classes, numbered
from ..system.errors import RepgError, explained
from ..system.files import path_hash
from ..system.hardware import Hardware
from ..system.weights import StateDict, read_checkpoint
from .adm import Architecture, load_adm, recognise
from .adm_classifier import POOL_BIAS, NoisyClassifier
from .dit import LABEL_TABLE, load_dit
from .model import Model, ModelCard

DIT_VAE = "stabilityai/sd-vae-ft-ema"  # the one behind DiT's published scores


def describe(path: Path, vae: str | None) -> ModelCard:
    weights = read_checkpoint(path)
    is_dit = LABEL_TABLE in weights
    if not is_dit and ("time_embed.0.weight" not in weights or POOL_BIAS in weights):
        raise RepgError(
            f"{path} is not an ADM, IDDPM or DiT denoiser. For other models give a diffusers folder or hub id."
        )
    count = len(weights[LABEL_TABLE]) - 1 if is_dit else len(weights.get("label_emb.weight", ()))
    classes = imagenet_classes() if count == 1000 else numbered(count)
    identity = path_hash(path)
    card = ModelCard(path.name, identity, is_dit, classes, lambda hardware: load(path, vae, hardware))
    if is_dit:
        return replace(card, cfg=1.5)
    side = _architecture(path, weights).image_size
    return replace(card, image_size=(side, side))


def load(path: Path, vae: str | None, hardware: Hardware) -> Model:
    weights = read_checkpoint(path)
    if LABEL_TABLE in weights:
        return load_dit(weights, _settings_beside(path).get("num_heads"), vae or DIT_VAE, hardware)
    return load_adm(weights, _architecture(path, weights), hardware)


def load_classifier(path: Path, hardware: Hardware) -> NoisyClassifier:
    weights = read_checkpoint(path)
    if POOL_BIAS not in weights:
        raise RepgError(f"{path} is not an ADM classifier. Give a file such as 64x64_classifier.pt.")
    return NoisyClassifier(weights, _architecture(path, weights), hardware.wide_range)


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
