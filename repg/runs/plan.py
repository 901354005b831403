"""Settling every default and catching every mistake that can be caught before a network is loaded."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..banks.bank import Bank
from ..banks.choice import BankMaker
from ..guidance import settle
from ..labels.classes import EVERY_CLASS, ClassList, are_numbers, describe, imagenet_classes, read_class_names
from ..models import ModelCard, find_model
from ..models.catalogue import describe_own
from ..settings.record import flattened
from ..settings.run import Settings
from ..settings.seeds import parse_seeds
from ..system.errors import RepgError
from ..system.files import digest
from ..system.hardware import Hardware
from ..system.progress import Progress, silent
from . import description
from .model_options import check_options, with_defaults
from .pipeline_inputs import prompts_of


@dataclass(frozen=True)
class Plan:
    settings: Settings
    model: ModelCard
    hardware: Hardware
    classes: tuple[str, ...]  # what the labels index: the model's classes, or else the bank's
    labels: list[int]  # seed s takes entry s mod n; empty if the images have no class
    guidance: Settings | None  # settled, with the bank's class for each entry of `labels`; None when unguided
    weaker_model: ModelCard | None = None  # for autoguidance

    @cached_property
    def seeds(self) -> list[int]:
        return parse_seeds(self.settings.seeds)

    def label_of(self, seed: int) -> int:
        return self.labels[seed % len(self.labels)]

    @cached_property
    def prompts(self) -> tuple[str, ...]:
        return prompts_of(self.settings)

    def prompt_of(self, seed: int) -> str:
        return self.prompts[seed % len(self.prompts)]

    @cached_property
    def record(self) -> dict[str, Any]:
        """Everything but the seed that decides an image."""
        described = description.describe(self.settings, self.guidance, self.model, self.weaker_model)
        return described | {"classes": list(self.classes), "labels": self.labels}

    @property
    def description(self) -> dict[str, Any]:
        return flattened(self.record)

    @cached_property
    def identity(self) -> str:
        return digest(description.distinguishing(self.record), self.classes, self.labels)[:8]


def make_plan(settings: Settings, progress: Progress = silent) -> Plan:
    if not isinstance(settings, Settings):
        raise RepgError(f"A {type(settings).__name__} does not describe a run. Give repg.Settings(...).")
    hardware = Hardware.choose(settings.device, settings.precision)
    model = _card_of(settings.pixel or settings.latent or "cifar10", settings, hardware)
    if model.takes_prompts:
        hardware = Hardware.choose(settings.device, settings.precision, large=True)
    check_options(settings, model)
    settings = with_defaults(settings, model, hardware)
    weaker_model = _weaker_model(settings, model, hardware)
    own_classes = _own_classes(settings, model)
    if settings.strength == 0 and (own_classes or not settings.classes):
        settings = replace(settings, prototypes=None)
    elif settings.prototypes is None:
        settings = replace(settings, prototypes=model.bank)

    maker = BankMaker(settings, hardware, model.draws_small_images, progress)
    guidance = None if settings.strength == 0 else settle(settings, maker, bool(model.classes or model.takes_prompts))
    if own_classes:
        classes = own_classes
    elif guidance:
        classes = guidance.prototypes.class_list
    else:
        classes = ClassList(maker.classes(settings.prototypes) if settings.classes else (), "the bank")
    labels = classes.select(settings.classes or ([EVERY_CLASS] if own_classes else []))
    names = [classes.names[label] for label in labels]
    if guidance and not guidance.target:
        guidance = replace(guidance, classes=_bank_classes(guidance.prototypes, names, guidance.aim))
    everything = len(labels) > 1 and labels == list(range(len(classes.names)))
    settings = replace(
        settings, classes=("all" if classes.match("all") is None else EVERY_CLASS,) if everything else tuple(names)
    )
    return Plan(settings, model, hardware, classes.names if labels else (), labels, guidance, weaker_model)


def _card_of(source: Any, settings: Settings, hardware: Hardware) -> ModelCard:
    return find_model(source, settings.vae) if isinstance(source, str) else describe_own(source, hardware.device)


def _weaker_model(settings: Settings, model: ModelCard, hardware: Hardware) -> ModelCard | None:
    if settings.autoguidance is None:
        return None
    weaker = _card_of(settings.autoguidance, settings, hardware)
    if weaker.takes_prompts or (weaker.latent, len(weaker.classes)) != (model.latent, len(model.classes)):
        raise RepgError(
            f"{weaker.name} is not a weaker version of {model.name}. Give one of the same kind, with the same classes."
        )
    return weaker


def _own_classes(settings: Settings, model: ModelCard) -> ClassList | None:
    """Those that the model, or else its classifier, must be told."""
    if not model.classes and not settings.classifier_methods:
        return None
    names = read_class_names(settings.class_names) if settings.class_names else model.classes or imagenet_classes()
    if model.classes and len(names) != len(model.classes):
        raise RepgError(
            f"--class-names lists {len(names)} classes, and the model has {len(model.classes)}. Name each once."
        )
    return ClassList(names, "the model" if model.classes else "the classifier")


def _bank_classes(bank: Bank, names: list[str], aim: str | None) -> tuple[str, ...]:
    if aim == "resemble" and len(bank.classes) == 1:
        return ()
    matches = [bank.class_list.match(name) for name in names]
    if None in matches:
        missing = names[matches.index(None)]
        numbered = are_numbers(bank.classes) or are_numbers(names)
        remedy = "Name the numbered classes with --class-names" if numbered else "Choose a --class that it has"
        raise RepgError(
            f"The bank has no class to match the model's {describe(missing)!r}. {remedy}, or give --target."
        )
    return tuple(bank.classes[match] for match in matches if match is not None)
