"""Which settings a model can use, and their defaults for it."""

from dataclasses import replace
from typing import Any

from ..models import ModelCard
from ..settings.options import flag_named
from ..settings.run import Settings
from ..system.errors import RepgError

SAMPLER_OPTIONS = ("sampler", "spacing", "variance", "cfg_channels", "unconditional", "classifier_guidance")
CLASSIFIER_OPTIONS = ("classifier", "classifier_scale", "class_similarity", "prog_decay")


def check_options(settings: Settings, model: ModelCard) -> None:
    """An option that this model would ignore is refused."""
    if model.latent != bool(settings.latent):
        kind = "latent" if model.latent else "pixel"
        raise RepgError(f"{model.name} is a {kind} model. Give it with --{kind}.")
    if model.takes_prompts and settings.prompt is None:
        raise RepgError(f"{model.name} draws from text. Give a --prompt.")
    unusable = [
        *(SAMPLER_OPTIONS if model.takes_prompts else ("prompt", "resolution")),
        *(("classifier_guidance", "unconditional") if model.latent else ("vae", "decoder", "cfg_channels")),
    ]
    for name in unusable:
        if getattr(settings, name) not in (None, "none"):
            raise RepgError(f"{flag_named(name)} does not apply to {model.name}. Leave it out.")
    if model.takes_prompts and settings.compile:
        raise RepgError("--compile does not apply to a pipeline. Compile it yourself, and use repg.guided() in Python.")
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


def with_defaults(settings: Settings, model: ModelCard) -> Settings:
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
    unused = CLASSIFIER_OPTIONS if not methods else () if "prog" in methods else ("class_similarity", "prog_decay")
    changes |= dict.fromkeys(unused)
    return replace(settings, classifier_guidance="+".join(methods) or None, **changes)
