"""What a diffusers scheduler says of how its network was trained."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from ..system.errors import RepgError
from ..system.hardware import Hardware
from .model import Model, Process
from .networks import DiscreteDenoiser, EdmDenoiser, FlowDenoiser
from .schedules import flow_table, sigmas_of


def process_of(scheduler: str, config: Mapping[str, Any]) -> Process:
    """From the scheduler's class name and config."""
    if "FlowMatch" in scheduler or config.get("prediction_type") == "flow_prediction":
        return "flow"
    if scheduler.startswith("EDM"):
        return "edm"
    if "beta_schedule" in config:
        return "ddpm"
    raise RepgError(
        f"repg cannot read the noise levels of {scheduler or 'this scheduler'}. Use a DDPM, flow or EDM scheduler, "
        "or wrap the network in a repg.Model."
    )


def model_for(
    network: nn.Module, shape: tuple[int, int, int], process: Process, config: Mapping[str, Any], hardware: Hardware
) -> Model:
    from diffusers import DDPMScheduler, EDMEulerScheduler

    if process == "flow":
        flow = FlowDenoiser(
            network, hardware, config.get("num_train_timesteps", 1000), bool(config.get("invert_sigmas"))
        )
        shift_key = "shift" if "FlowMatch" in config.get("_class_name", "") else "flow_shift"
        # A dynamic shift is worked out by the pipeline's own code, which a folder does not hold.
        shift = 1 if config.get("use_dynamic_shifting") else config.get(shift_key, 1)
        return Model(flow, shape, sigmas=flow_table(shift), flow_shift=shift)
    if process == "edm":
        edm = EDMEulerScheduler.from_config(dict(config)).config
        denoiser = EdmDenoiser(network, hardware, edm.sigma_data, edm.prediction_type)
        return Model(denoiser, shape, sigmas=(edm.sigma_min, edm.sigma_max))
    scheduler: Any = DDPMScheduler.from_config(dict(config))
    abar = np.cumprod(1 - scheduler.betas.double().numpy()).clip(min=2**-32)  # zero-SNR schedules end at 0
    sigmas, predicts, clips = sigmas_of(abar), scheduler.config.prediction_type, scheduler.config.clip_sample
    return Model(DiscreteDenoiser(network, hardware, sigmas, predicts, clips), shape, sigmas=sigmas)
