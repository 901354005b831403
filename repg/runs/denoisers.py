"""The denoiser that a plan asks for: its model, compiled and wrapped in CFG."""

import logging
from collections.abc import Callable
from functools import partial

import numpy as np
from torch import Tensor

from ..guidance.schedule import EVERYWHERE
from ..models import Denoiser, Model, Prediction, cfg, find_model
from ..settings.numbers import parse_range
from ..settings.run import Settings
from ..system import processes
from ..system.errors import RepgError, first_line, is_out_of_memory
from .plan import Plan

_COMPILE_FROM = 200_000  # image-steps, past which a minute of compiling pays for itself

log = logging.getLogger(__name__)


def denoiser_factory(plan: Plan, model: Model) -> Callable[[], Denoiser]:
    """Loads the networks once. Each batch then gets its own denoiser, since APG remembers earlier steps."""
    settings, predict = plan.settings, _predictor(plan, model)
    if settings.cfg in (None, 1):
        return lambda: predict
    with_cfg = _cfg_wrapper(plan, model, predict)
    interval = parse_range(settings.cfg_interval) if settings.cfg_interval else EVERYWHERE
    return lambda: cfg.in_interval(with_cfg(_mix(settings)), predict, *interval)


def _mix(settings: Settings) -> cfg.Mix:
    assert settings.cfg is not None
    if settings.apg:
        mix = cfg.projected_mix(settings.cfg, settings.apg_eta or 0, settings.apg_norm, settings.apg_momentum or 0)
    else:
        mix = cfg.linear_mix(settings.cfg)
    return cfg.first_channels(mix, settings.cfg_channels) if settings.cfg_channels else mix


def _cfg_wrapper(plan: Plan, model: Model, predict: Denoiser) -> Callable[[cfg.Mix], Denoiser]:
    """By what it moves away from: a weaker model, the null class or an unconditional network."""
    if plan.weaker_model:
        weaker = plan.weaker_model.load(plan.hardware)
        if weaker.shape != model.shape:
            raise RepgError(f"{plan.weaker_model.name} and {plan.model.name} differ in size. Give two of one size.")
        return partial(cfg.autoguidance, predict, _predictor(plan, weaker))
    if model.null_label is not None:
        return partial(cfg.null_label_cfg, predict, model.null_label)
    if plan.settings.unconditional is None:
        raise RepgError(f"{plan.model.name} has no null class for CFG. Give the Model its null_label.")
    card = find_model(str(plan.settings.unconditional))
    other = None if card.classes or card.latent else card.load(plan.hardware)
    if other is None or other.shape != model.shape or not np.array_equal(other.sigmas, model.sigmas):
        raise RepgError(
            f"{card.name} is not an unconditional twin of {plan.model.name}. Give one of the same size and schedule."
        )
    return partial(cfg.two_network_cfg, predict, _predictor(plan, other))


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
