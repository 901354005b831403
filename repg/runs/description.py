"""What a run records of its settings, and how two runs are told apart."""

import hashlib
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..guidance.masks import read_mask
from ..guidance.rules import rule_named
from ..models import ModelCard
from ..settings.guidance import Guidance
from ..settings.loras import Lora
from ..settings.record import stored_value
from ..settings.run import Settings
from ..sources import open_images
from ..system.files import digest

_OPTIONS = {field.name: field.metadata for field in fields(Settings)}
_FOR_LABELS = (
    "prototypes",
    "classes",
    "class_names",
    "strength",
)  # all that guidance's options mean to an unguided run


def describe(
    settings: Settings, settled: Settings | None, model: ModelCard, weaker_model: ModelCard | None
) -> dict[str, dict[str, Any]]:
    """The `settings` and `derived` parts of a record."""
    values, hashes = settings.values(), {"pixel": model.identity, "latent": model.identity}
    derived: dict[str, Any] = {"model": model.name}
    if weaker_model:
        hashes["autoguidance"] = weaker_model.identity
    if settings.init is not None:
        hashes["init"] = open_images(settings.init).fingerprint
    if settled is None:
        values |= {name: None for name in settings.values(Guidance) if name not in _FOR_LABELS}
    else:
        bank = settled.prototypes
        values = {name: getattr(settled, name) if value is None else value for name, value in values.items()}
        values["loss"] = settled.loss
        derived |= {"bank": bank.identity, "encoder": bank.encoder.name, "k": bank.k, "select": bank.selection}
        derived["recipe"] = rule_named(settled.rule).revision
        hashes["negatives"] = settled.negatives and settled.negatives.identity
        hashes["mask"] = "" if settled.mask is None else _tensor_hash(read_mask(settled.mask))
        hashes["loss"] = _loss_hash(settled.loss, bank.prototypes.shape[1]) if callable(settled.loss) else ""
    kept = {name: value for name, value in values.items() if _OPTIONS[name].get("kept", True) and name != "seeds"}
    stored = {name: _stored(name, value, hashes.get(name)) for name, value in kept.items()}
    return {"settings": {name: value for name, value in stored.items() if value is not None}, "derived": derived}


def distinguishing(record: dict[str, Any]) -> dict[str, Any]:
    """All that decides a run's images, but for their seeds. Files count by their hashes: they may be renamed."""
    settings = {name: value for name, value in record["settings"].items() if _OPTIONS[name].get("identity", True)}
    facts = {"recipe": record["derived"].get("recipe"), "bank": record["derived"].get("bank")}
    facts |= {"model": settings.pop("pixel", None) or settings.pop("latent", None)} | settings
    if "lora" in facts:
        facts["lora"] = [f"{lora['hash']}:{lora['weight']}" for lora in facts["lora"]]
    return {name: value["hash"] if isinstance(value, dict) else value for name, value in facts.items()}


def _stored(name: str, value: Any, known_hash: str | None) -> Any:
    names = _OPTIONS[name].get("names")
    if name == "lora":
        return [stored_value(lora.file) | {"weight": lora.weight} for lora in map(Lora.parse, value)] or None
    if name == "prompt" and len(value) == 1:
        return value[0]
    if value is None or value is False or _OPTIONS[name].get("many"):
        return list(value) if value else None
    if names is None or (isinstance(value, str) and (value in names or name == "encoder")):
        return value
    return stored_value(value, known_hash)


def _loss_hash(loss: Callable[..., Tensor], width: int) -> str:
    """Of what it does, since a function may change under one name."""
    generator = torch.Generator().manual_seed(0)
    features, noise = torch.randn(2, 16, width, generator=generator)
    targets = F.normalize(features + torch.linspace(0, 4, 16)[:, None] * noise)
    return _tensor_hash(torch.as_tensor(loss(F.normalize(features), targets)).round(decimals=4))


def _tensor_hash(values: Tensor) -> str:
    return digest(hashlib.sha256(values.detach().cpu().numpy().tobytes()).hexdigest(), values.shape)
