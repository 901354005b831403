"""Settling every default and catching every mistake that can be caught before a network is loaded."""

import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from ..banks.bank import Bank
from ..guidance import Recipe, recipe_for
from ..labels.classes import ClassList, are_numbers, describe, imagenet_classes, read_class_names
from ..models import ModelCard, find_model
from ..models.catalogue import NAMES
from ..models.diffusers_models import local_identity
from ..settings.run import Settings
from ..settings.seeds import parse_seeds
from ..system.errors import RepgError
from ..system.files import digest
from ..system.hardware import Hardware
from ..system.progress import Progress, silent
from .bank_choice import bank_classes, choose_bank
from .model_options import CLASSIFIER_OPTIONS, SAMPLER_OPTIONS, check_options, with_defaults

_FILE_OPTIONS = ("vae", "unconditional", "decoder", "classifier", "class_similarity")


@dataclass(frozen=True)
class Plan:
    settings: Settings
    model: ModelCard
    hardware: Hardware
    classes: tuple[str, ...]  # what the labels index: the model's classes, or else the bank's
    labels: list[int]  # seed s takes entry s mod n; empty if the images have no class
    bank: Bank | None = None  # these four are None when unguided
    bank_id: str | None = None
    recipe: Recipe | None = None
    targets: list[int] | None = None  # the bank's class for each entry of `labels`; None for the nearest

    @cached_property
    def seeds(self) -> list[int]:
        return parse_seeds(self.settings.seeds)

    @cached_property
    def description(self) -> dict[str, Any]:
        """Everything but the seed that decides an image. Files appear as hashes, so it holds no local path."""
        settings = self.settings
        everything = self.labels == list(range(len(self.classes))) and len(self.classes) > 1
        described: dict[str, Any] = {
            "model": self.model.name,
            "model_id": self.model.identity,
            "class": "all" if everything else [self.classes[label] for label in self.labels] or None,
            "precision": self.hardware.precision,
            "strength": 0,
        }
        for name in ("prompt", "resolution", "steps", "cfg", "vae", "decoder", *SAMPLER_OPTIONS, *CLASSIFIER_OPTIONS):
            value = getattr(settings, name)
            is_file = value and name in _FILE_OPTIONS and value not in (*NAMES, "fitted", "full", "taesd")
            described[name] = local_identity(value) if is_file else value
        if self.bank and self.recipe:
            described |= {name: value for name, value in asdict(self.recipe).items() if value != math.inf}
            described |= {"bank": self.bank_id, "encoder": self.bank.encoder.name, "k": self.bank.k}
            described |= {"select": self.bank.selection, "target": settings.target}
        return {name: value for name, value in described.items() if value is not None}

    @property
    def identity(self) -> str:
        return digest(self.description, self.classes, self.labels)[:8]


def make_plan(settings: Settings, progress: Progress = silent) -> Plan:
    model = find_model(settings.pixel or settings.latent or "cifar10", settings.vae)
    check_options(settings, model)
    settings = with_defaults(settings, model)
    hardware = Hardware.choose(settings.device, settings.precision)
    own_classes = _model_classes(settings, model)
    told = bool(own_classes or model.takes_prompts)
    recipe = recipe_for(settings, "refine" if told or not settings.classes else "steer")
    if recipe.rule == "authors" and recipe.strength and settings.sampler != "ddpm":
        raise RepgError(
            "The authors' rule is defined for ancestral sampling only. Use --sampler ddpm, or another --rule."
        )
    bank, bank_id = choose_bank(settings, model, hardware, progress) if recipe.strength else (None, None)

    if own_classes:
        classes = ClassList(own_classes, "the model")
    elif settings.classifier_methods:
        classes = ClassList(
            read_class_names(settings.class_names) if settings.class_names else imagenet_classes(), "the classifier"
        )
    else:
        classes = (
            bank.class_list
            if bank
            else ClassList(bank_classes(settings, model) if settings.classes else (), "the bank")
        )
    needs_labels = own_classes or settings.classifier_methods
    labels = classes.select(settings.classes or (["all"] if needs_labels else []))
    names = classes.names if labels else ()
    if bank is None:
        return Plan(replace(settings, decoder=None), model, hardware, names, labels)
    targets = _targets(settings, bank, [names[label] for label in labels])
    return Plan(settings, model, hardware, names, labels, bank, bank_id, recipe, targets)


def _model_classes(settings: Settings, model: ModelCard) -> tuple[str, ...]:
    if not settings.class_names or not model.classes:
        return model.classes
    names = read_class_names(settings.class_names)
    if len(names) != len(model.classes):
        raise RepgError(
            f"--class-names lists {len(names)} classes, and the model has {len(model.classes)}. Name each once."
        )
    return names


def _targets(settings: Settings, bank: Bank, names: list[str]) -> list[int] | None:
    if settings.target:
        return None if settings.target == "nearest" else [bank.class_list.find(settings.target)]
    matches = [bank.class_list.match(name) for name in names]
    if None in matches:
        missing = names[matches.index(None)]
        numbered = are_numbers(bank.classes) or are_numbers(names)
        remedy = "Name the numbered classes with --class-names" if numbered else "Choose a --class that it has"
        raise RepgError(
            f"The bank has no class to match the model's {describe(missing)!r}. {remedy}, or give --target."
        )
    return [match for match in matches if match is not None] or None
