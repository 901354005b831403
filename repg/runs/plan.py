"""Settling every default and catching every mistake that can be caught before a network is loaded."""

import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from ..banks.bank import Bank, load_bank
from ..banks.build import build_bank, reselect
from ..banks.header import is_bank
from ..classes import ClassList, are_numbers, describe, imagenet_classes, read_class_names
from ..encoders import canonical_name
from ..errors import RepgError
from ..files import digest
from ..guidance import Recipe, recipe_for
from ..hardware import Hardware
from ..models import ModelCard, find_model
from ..models.diffusers_models import local_identity
from ..progress import Progress, silent
from ..settings import Settings, flag_named, parse_seeds
from ..sources import ImageSet, open_source

_SAMPLER_OPTIONS = ("sampler", "spacing", "variance", "cfg_channels", "unconditional", "classifier_guidance")
_FILE_OPTIONS = ("vae", "unconditional", "decoder", "classifier", "class_similarity")
_CLASSIFIER_OPTIONS = ("classifier", "classifier_scale", "class_similarity", "prog_decay")


@dataclass(frozen=True)
class Plan:
    settings: Settings
    model: ModelCard
    hardware: Hardware
    classes: tuple[str, ...]  # what the labels index: the model's classes, or else the bank's
    labels: list[int]  # seed s takes entry s mod n; empty if the images have no class
    bank: Bank | None = None  # these three are None when unguided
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
        for name in ("prompt", "resolution", "steps", "cfg", "vae", "decoder", *_SAMPLER_OPTIONS, *_CLASSIFIER_OPTIONS):
            value = getattr(settings, name)
            described[name] = local_identity(value) if value and name in _FILE_OPTIONS else value
        if self.bank and self.recipe:
            described |= {name: value for name, value in asdict(self.recipe).items() if value != math.inf}
            described |= {"bank": self.bank.identity, "encoder": self.bank.encoder.name, "k": self.bank.k}
            described |= {"select": self.bank.selection, "target": settings.target}
        return {name: value for name, value in described.items() if value is not None}

    @property
    def identity(self) -> str:
        return digest(self.description, self.classes, self.labels)[:8]


def make_plan(settings: Settings, progress: Progress = silent) -> Plan:
    model = find_model(settings.pixel or settings.latent or "cifar10", settings.vae)
    _check_options(settings, model)
    settings = _with_defaults(settings, model)
    hardware = Hardware.choose(settings.device, settings.precision)
    own_classes = _model_classes(settings, model)
    told = bool(own_classes or model.takes_prompts)
    recipe = recipe_for(settings, "refine" if told or not settings.classes else "steer")
    if recipe.rule == "authors" and recipe.strength and settings.sampler != "ddpm":
        raise RepgError(
            "The authors' rule is defined for ancestral sampling only. Use --sampler ddpm, or another --rule."
        )
    bank = _find_bank(settings, model, hardware, progress) if recipe.strength else None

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
            else ClassList(_bank_classes(settings, model) if settings.classes else (), "the bank")
        )
    needs_labels = own_classes or settings.classifier_methods
    labels = classes.select(settings.classes or (["all"] if needs_labels else []))
    names = classes.names if labels else ()
    if bank is None:
        return Plan(replace(settings, decoder=None), model, hardware, names, labels)
    return Plan(
        settings, model, hardware, names, labels, bank, recipe, _targets(settings, bank, [names[i] for i in labels])
    )


def _check_options(settings: Settings, model: ModelCard) -> None:
    """An option that this model would ignore is refused."""
    if model.latent != bool(settings.latent):
        kind = "latent" if model.latent else "pixel"
        raise RepgError(f"{model.name} is a {kind} model. Give it with --{kind}.")
    if model.takes_prompts and settings.prompt is None:
        raise RepgError(f"{model.name} draws from text. Give a --prompt.")
    unusable = [
        *(_SAMPLER_OPTIONS if model.takes_prompts else ("prompt", "resolution")),
        *(("classifier_guidance", "unconditional") if model.latent else ("vae", "decoder", "cfg_channels")),
    ]
    for name in unusable:
        if getattr(settings, name) not in (None, "none"):
            raise RepgError(f"{flag_named(name)} does not apply to {model.name}. Leave it out.")
    if settings.cfg not in (None, 1) and not model.latent:
        if not model.classes:
            raise RepgError(f"{model.name} is unconditional, so CFG does not apply. Leave --cfg out.")
        if not settings.unconditional and model.name != "adm-256":
            raise RepgError(f"CFG on {model.name} needs a second, unconditional network. Give it with --unconditional.")
    methods = settings.classifier_methods
    if "prog" in methods and not settings.class_similarity:
        raise RepgError("ProG needs a matrix of similarities between classes. Give it with --class-similarity.")
    if "pxp" in methods and settings.sampler == "ddim":
        raise RepgError("PxP is defined for ancestral sampling only. Use --sampler ddpm.")
    if settings.classifier and settings.classifier_guidance is None:
        raise RepgError("--classifier alone does nothing. Add --classifier-guidance adm-g, or another baseline.")


def _with_defaults(settings: Settings, model: ModelCard) -> Settings:
    """Fill in defaults and drop what has no effect, so that equal runs have equal descriptions."""
    cfg, methods = model.cfg if settings.cfg is None else settings.cfg, settings.classifier_methods
    changes: dict[str, Any] = {"steps": settings.steps or model.steps, "cfg": cfg and float(cfg)}
    changes["decoder"] = (settings.decoder or "fitted") if model.latent else None
    if not model.takes_prompts:
        changes |= {"sampler": settings.sampler or "ddpm", "spacing": settings.spacing or "even"}
    if cfg == 1:
        changes |= {"unconditional": None, "cfg_channels": None}
    elif model.name == "adm-256":
        changes["unconditional"] = settings.unconditional or "adm-256-uncond"
    unused = _CLASSIFIER_OPTIONS if not methods else () if "prog" in methods else ("class_similarity", "prog_decay")
    changes |= dict.fromkeys(unused)
    return replace(settings, classifier_guidance="+".join(methods) or None, **changes)


def _model_classes(settings: Settings, model: ModelCard) -> tuple[str, ...]:
    if not settings.class_names or not model.classes:
        return model.classes
    names = read_class_names(settings.class_names)
    if len(names) != len(model.classes):
        raise RepgError(
            f"--class-names lists {len(names)} classes, and the model has {len(model.classes)}. Name each once."
        )
    return names


def _bank_source(settings: Settings, model: ModelCard) -> Any:
    if (source := settings.prototypes or model.bank) is None:
        raise RepgError(f"No shipped bank suits {model.name}. Give --prototypes a bank or images, or use --strength 0.")
    return load_bank(source) if isinstance(source, str) and is_bank(source) else source


def _open_named(settings: Settings, source: str | ImageSet) -> Any:
    opened = open_source(source)
    numbered = opened.labels and are_numbers(opened.labels.classes)
    return open_source(opened, settings.class_names) if numbered and settings.class_names else opened


def _bank_classes(settings: Settings, model: ModelCard) -> tuple[str, ...]:
    """The bank's classes, without the encoder that building it would take."""
    source = _bank_source(settings, model)
    if isinstance(source, Bank):
        return source.classes
    opened = _open_named(settings, source)
    return opened.labels.classes if opened.labels else (opened.name,)


def _find_bank(settings: Settings, model: ModelCard, hardware: Hardware, progress: Progress) -> Bank:
    source = _bank_source(settings, model)
    if not isinstance(source, Bank):
        return build_bank(
            _open_named(settings, source),
            settings.encoder,
            size=settings.size,
            encoder_weights=settings.encoder_weights,
            k=settings.k,
            select=settings.select,
            thumbnails=False,
            hardware=hardware,
            progress=progress,
        )
    spec = source.encoder
    if (settings.encoder and canonical_name(settings.encoder) != spec.name) or (
        spec.size and settings.size not in (None, spec.size)
    ):
        raise RepgError(
            f"The bank does not fit the encoder: it was built with {spec.name} at {spec.size} px. "
            f"Give --prototypes your images, or a bank built with {settings.encoder or spec.name} at that size."
        )
    return reselect(source, settings.k, settings.select)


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
