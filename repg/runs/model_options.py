"""Which settings a model can use, and their defaults for it."""

from dataclasses import replace
from typing import Any

from ..guidance.rules import rule_named
from ..models import ModelCard
from ..settings.options import flag_named
from ..settings.run import PIPELINE_SAMPLERS, SAMPLERS, Settings
from ..system.errors import RepgError
from ..system.hardware import Hardware
from .pipeline_inputs import with_input_defaults

SAMPLER_OPTIONS = ("variance", "cfg_channels", "unconditional", "classifier_guidance")
PIPELINE_OPTIONS = ("prompt", "prompts", "negative_prompt", "lora", "init", "denoise", "resolution", "offload")
CLASSIFIER_OPTIONS = ("classifier", "classifier_scale", "class_similarity", "prog_decay")


def check_options(settings: Settings, model: ModelCard) -> None:
    """An option that this model would ignore is refused."""
    if model.latent != bool(settings.latent):
        kind = "latent" if model.latent else "pixel"
        raise RepgError(f"{model.name} is a {kind} model. Give it with --{kind}.")
    if not model.takes_prompts and settings.sampler in PIPELINE_SAMPLERS:
        raise RepgError(f"--sampler {settings.sampler} is for pipelines. Use one of: {', '.join(SAMPLERS)}.")
    unusable = [
        *(SAMPLER_OPTIONS if model.takes_prompts else PIPELINE_OPTIONS),
        *(("classifier_guidance", "unconditional") if model.latent else ("vae", "decoder", "cfg_channels")),
    ]
    for name in unusable:
        value = getattr(settings, name)
        if value is not None and not (isinstance(value, str | tuple) and value in ((), "none")):
            raise RepgError(f"{flag_named(name)} does not apply to {model.name}. Leave it out.")
    if model.takes_prompts and settings.prototypes is None and settings.strength != 0:
        raise RepgError(f"No shipped bank suits a prompt. Give {model.name} --prototypes, such as a folder of photos.")
    if model.takes_prompts and settings.compile:
        raise RepgError("--compile does not apply to a pipeline. Compile it yourself, and use repg.guided() in Python.")
    if settings.cfg not in (None, 1) and not (model.latent or model.has_null_label):
        if not model.classes:
            raise RepgError(f"{model.name} is unconditional, so CFG does not apply. Leave --cfg out.")
        if not settings.unconditional and model.name != "adm-256":
            raise RepgError(f"CFG on {model.name} needs a second, unconditional network. Give it with --unconditional.")
    methods = settings.classifier_methods
    if "prog" in methods and not settings.class_similarity:
        raise RepgError("ProG needs a matrix of similarities between classes. Give it with --class-similarity.")
    if "pxp" in methods and settings.sampler not in (None, "ddpm"):
        raise RepgError("PxP is defined for ancestral sampling only. Use --sampler ddpm.")
    if settings.classifier and settings.classifier_guidance is None:
        raise RepgError("--classifier alone does nothing. Add --classifier-guidance adm-g, or another baseline.")


def with_defaults(settings: Settings, model: ModelCard, hardware: Hardware) -> Settings:
    """Fill in defaults and drop what has no effect, so that equal runs have equal descriptions."""
    cfg, methods = model.cfg if settings.cfg is None else settings.cfg, settings.classifier_methods
    changes: dict[str, Any] = {"cfg": cfg and float(cfg), "precision": hardware.precision}
    changes["decoder"] = (settings.decoder or "fitted") if model.latent else None
    if not model.latent:
        changes["pixel"] = settings.pixel or model.name
    if hardware.device.type == "cpu" and settings.offload not in (None, "none"):
        raise RepgError("--offload is for a GPU, and this run is on the CPU. Leave it out.")
    if model.takes_prompts:
        settings = with_input_defaults(settings)
    else:
        changes |= _sampler_defaults(settings, model)
    if cfg == 1:
        changes |= {"unconditional": None, "cfg_channels": None}
    elif model.name == "adm-256":
        changes["unconditional"] = settings.unconditional or "adm-256-uncond"
    unused = CLASSIFIER_OPTIONS if not methods else () if "prog" in methods else ("class_similarity", "prog_decay")
    changes |= dict.fromkeys(unused)
    return replace(settings, classifier_guidance="+".join(methods) or None, **changes)


def _sampler_defaults(settings: Settings, model: ModelCard) -> dict[str, Any]:
    needed = rule_named(settings.rule).sampler
    if needed and settings.strength != 0 and settings.sampler not in (None, needed):
        raise RepgError(f"This rule is defined for ancestral sampling only. Use --sampler {needed}, or another --rule.")
    as_in_the_papers = settings.classifier_guidance is not None or settings.variance
    sampler = settings.sampler or needed or ("ddpm" if as_in_the_papers else "dpmpp-2m")
    is_solver = sampler.startswith("dpmpp")
    return {
        "sampler": sampler,
        "spacing": settings.spacing or ("karras" if is_solver else "even"),
        "steps": settings.steps or (model.solver_steps if is_solver else model.steps),
    }
