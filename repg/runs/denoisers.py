"""The denoiser that a plan asks for: its model, compiled and wrapped in CFG."""

import logging

import numpy as np
from torch import Tensor

from ..models import Denoiser, Model, Prediction, find_model
from ..models.cfg import null_label_cfg, two_network_cfg
from ..system import processes
from ..system.errors import RepgError, first_line, is_out_of_memory
from .plan import Plan

_COMPILE_FROM = 200_000  # image-steps, past which a minute of compiling pays for itself

log = logging.getLogger(__name__)


def denoiser_for(plan: Plan, model: Model) -> Denoiser:
    settings, predict = plan.settings, _predictor(plan, model)
    if settings.cfg is None or settings.cfg == 1:
        return predict
    if model.null_label is not None:
        return null_label_cfg(predict, model.null_label, settings.cfg, settings.cfg_channels)
    if settings.unconditional is None:
        raise RepgError(f"{plan.model.name} has no null class for CFG. Give the Model its null_label.")
    card = find_model(str(settings.unconditional))
    other = None if card.classes or card.latent else card.load(plan.hardware)
    if other is None or other.shape != model.shape or not np.array_equal(other.sigmas, model.sigmas):
        raise RepgError(
            f"{card.name} is not an unconditional twin of {plan.model.name}. Give one of the same size and schedule."
        )
    return two_network_cfg(predict, _predictor(plan, other), settings.cfg)


def _predictor(plan: Plan, model: Model) -> Denoiser:
    """Compiling happens in the first call, and only then shows whether this machine can do it."""
    if not _wants_compiling(plan):
        return model.predict
    from torch._dynamo.exc import TorchDynamoException

    current = model.compiled()

    def predict(x: Tensor, sigma: float, labels: Tensor | None) -> Prediction:
        nonlocal current
        try:
            return current.predict(x, sigma, labels)
        except TorchDynamoException as error:
            if is_out_of_memory(error):
                raise
            if plan.settings.compile:
                raise RepgError(f"torch.compile failed ({first_line(error)}). Leave --compile out.") from error
            log.warning("torch.compile failed (%s): going on without it.", first_line(error))
            current = model
        return model.predict(x, sigma, labels)

    return predict


def _wants_compiling(plan: Plan) -> bool:
    if plan.settings.compile is not None:
        return plan.settings.compile
    work = len(plan.seeds) * (plan.settings.steps or 0) // processes.count()
    return plan.hardware.device.type == "cuda" and work >= _COMPILE_FROM
