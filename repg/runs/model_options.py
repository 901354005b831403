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

APG_DEFAULTS = {"apg_eta": 0.0, "apg_norm": 0.0, "apg_momentum": -0.5}
CFG_VARIANTS = ("cfg_interval", "autoguidance", "apg")
CFG_OPTIONS = ("cfg_channels", "unconditional", *CFG_VARIANTS, *APG_DEFAULTS)
SAMPLER_OPTIONS = ("variance", *CFG_OPTIONS, "classifier_guidance")
PIPELINE_OPTIONS = ("prompt", "prompts", "negative_prompt", "lora", "init", "denoise", "resolution", "offload")
CLASSIFIER_OPTIONS = ("classifier", "classifier_scale", "class_similarity", "prog_decay")


def check_options(settings: Settings, model: ModelCard) -> None:
    """An option that this model would ignore is refused."""
    if model.latent != bool(settings.latent):
        kind = "latent" if model.latent else "pixel"
        raise RepgError(f"{model.name} is a {kind} model. Give it with --{kind}.")
    if not model.takes_prompts and settings.sampler in PIPELINE_SAMPLERS:
        raise RepgError(f"--sampler {settings.sampler} is for pipelines. Use one of: {', '.join(SAMPLERS)}.")
    if settings.sampler == "euler-maruyama" and model.process != "flow":
        raise RepgError("--sampler euler-maruyama is for flow models that take no prompt, such as SiT. Use another.")
    unusable = [
        *(() if model.process == "ddpm" else ("classifier_guidance",)),  # its classifier is told a DDPM timestep
        *(SAMPLER_OPTIONS if model.takes_prompts else PIPELINE_OPTIONS),
        *(("classifier_guidance", "unconditional") if model.latent else ("vae", "decoder", "cfg_channels")),
    ]
    for name in unusable:
        if _is_given(getattr(settings, name)):
            raise RepgError(f"{flag_named(name)} does not apply to {model.name}. Leave it out.")
    if model.takes_prompts and settings.prototypes is None and settings.strength != 0:
        raise RepgError(f"No shipped bank suits a prompt. Give {model.name} --prototypes, such as a folder of photos.")
    if model.takes_prompts and settings.compile:
        raise RepgError("--compile does not apply to a pipeline. Compile it yourself, and use repg.guided() in Python.")
    _check_cfg(settings, model)
    methods = settings.classifier_methods
    if "prog" in methods and not settings.class_similarity:
        raise RepgError("ProG needs a matrix of similarities between classes. Give it with --class-similarity.")
    if "pxp" in methods and settings.sampler not in (None, "ddpm"):
        raise RepgError("PxP is defined for ancestral sampling only. Use --sampler ddpm.")
    if settings.classifier and settings.classifier_guidance is None:
        raise RepgError("--classifier alone does nothing. Add --classifier-guidance adm-g, or another baseline.")


def _is_given(value: object) -> bool:
    return not (value is None or value is False or (isinstance(value, str | tuple) and value in ((), "none")))


def _check_cfg(settings: Settings, model: ModelCard) -> None:
    """A --cfg of 1 and --no-apg switch the other options off, so that a comparison can have rows with and without."""
    for name in CFG_VARIANTS:
        if _is_given(getattr(settings, name)) and settings.cfg is None and model.cfg == 1:
            raise RepgError(f"{flag_named(name)} acts only through CFG, which is off. Give a --cfg above 1.")
    for name in APG_DEFAULTS:
        if getattr(settings, name) is not None and settings.apg is None:
            raise RepgError(f"{flag_named(name)} alone does nothing. Add --apg.")
    if settings.cfg in (None, 1) or model.latent or model.has_null_label or _is_given(settings.autoguidance):
        return
    if not model.classes:
        raise RepgError(
            f"{model.name} is unconditional, so CFG does not apply. Leave --cfg out, or use --autoguidance."
        )
    if not settings.unconditional and model.name != "adm-256":
        raise RepgError(f"CFG on {model.name} needs a second, unconditional network. Give it with --unconditional.")


def with_defaults(settings: Settings, model: ModelCard, hardware: Hardware) -> Settings:
    """Fill in defaults and drop what has no effect, so that equal runs have equal descriptions."""
    cfg, methods = model.cfg if settings.cfg is None else settings.cfg, settings.classifier_methods
    changes: dict[str, Any] = {"cfg": cfg and float(cfg), "precision": hardware.precision}
    changes["decoder"] = (settings.decoder or "auto") if model.latent else None
    if not model.latent:
        changes["pixel"] = settings.pixel or model.name
    if hardware.device.type == "cpu" and settings.offload not in (None, "none"):
        raise RepgError("--offload is for a GPU, and this run is on the CPU. Leave it out.")
    if model.takes_prompts:
        settings = with_input_defaults(settings)
    else:
        changes |= _sampler_defaults(settings, model)
    changes |= dict.fromkeys(CFG_OPTIONS) if cfg == 1 else _cfg_defaults(settings, model)
    unused = CLASSIFIER_OPTIONS if not methods else () if "prog" in methods else ("class_similarity", "prog_decay")
    changes |= dict.fromkeys(unused)
    return replace(settings, classifier_guidance="+".join(methods) or None, **changes)


def _cfg_defaults(settings: Settings, model: ModelCard) -> dict[str, Any]:
    changes: dict[str, Any] = dict.fromkeys(APG_DEFAULTS)
    if settings.apg:
        given = {name: getattr(settings, name) for name in APG_DEFAULTS}
        changes = APG_DEFAULTS | {name: value for name, value in given.items() if value is not None}
    if _is_given(settings.autoguidance):
        return changes | {"unconditional": None}
    twin = "adm-256-uncond" if model.name == "adm-256" else None
    return changes | {"autoguidance": None, "unconditional": settings.unconditional or twin}


def _sampler_defaults(settings: Settings, model: ModelCard) -> dict[str, Any]:
    needed = rule_named(settings.rule).sampler
    if needed and settings.strength != 0 and settings.sampler not in (None, needed):
        raise RepgError(f"This rule is defined for ancestral sampling only. Use --sampler {needed}, or another --rule.")
    as_in_the_papers = settings.classifier_guidance is not None or settings.variance
    usual = "euler" if model.process == "flow" else "dpmpp-2m-sde" if model.latent else "dpmpp-2m"
    sampler = settings.sampler or needed or ("ddpm" if as_in_the_papers else usual)
    is_solver = sampler.startswith("dpmpp")
    return {
        "sampler": sampler,
        "spacing": settings.spacing or ("karras" if is_solver else "even"),
        "steps": settings.steps or (model.solver_steps if is_solver else model.steps),
    }
