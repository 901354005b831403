"""The denoiser that a plan asks for: its model, compiled and wrapped in CFG."""

from importlib.util import find_spec

import numpy as np

from ..models import Denoiser, Model, find_model
from ..models.cfg import null_label_cfg, two_network_cfg
from ..system import processes
from ..system.errors import RepgError
from .plan import Plan

_COMPILE_FROM = 200_000  # image-steps, past which a minute of compiling pays for itself


def denoiser_for(plan: Plan, model: Model) -> Denoiser:
    settings, compiled = plan.settings, _wants_compiling(plan)
    if compiled:
        model.compile()
    if settings.cfg is None or settings.cfg == 1:
        return model.predict
    if model.null_label is not None:
        return null_label_cfg(model.predict, model.null_label, settings.cfg, settings.cfg_channels)
    if settings.unconditional is None:
        raise RepgError(f"{plan.model.name} has no null class for CFG. Give the Model its null_label.")
    card = find_model(str(settings.unconditional))
    other = None if card.classes or card.latent else card.load(plan.hardware)
    if other is None or other.shape != model.shape or not np.array_equal(other.sigmas, model.sigmas):
        raise RepgError(
            f"{card.name} is not an unconditional twin of {plan.model.name}. Give one of the same size and schedule."
        )
    if compiled:
        other.compile()
    return two_network_cfg(model.predict, other.predict, settings.cfg)


def _wants_compiling(plan: Plan) -> bool:
    if plan.settings.compile is not None:
        return plan.settings.compile
    work = len(plan.seeds) * (plan.settings.steps or 0) // processes.count()
    return plan.hardware.device.type == "cuda" and work >= _COMPILE_FROM and find_spec("triton") is not None
