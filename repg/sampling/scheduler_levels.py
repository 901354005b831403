"""A diffusers scheduler's noise levels and scaling, in repg's terms."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from ..guidance.schedule import Multistep
from ..models.denoiser import edm_x0_weights, x0_weights
from ..models.diffusers_schedulers import process_of


class SchedulerLevels:
    def __init__(self, scheduler: Any) -> None:
        self.scheduler = scheduler
        self.process = process_of(type(scheduler).__name__, scheduler.config)
        self.predicts = (
            "flow_prediction" if self.process == "flow" else scheduler.config.get("prediction_type", "epsilon")
        )

    @property
    def multistep(self) -> Multistep:
        """For those that extrapolate x0 from earlier steps. Those that extrapolate the noise take no shift back."""
        config, name = self.scheduler.config, type(self.scheduler).__name__
        remembers = name.startswith(("DPMSolverMultistep", "EDMDPMSolver", "UniPC", "SASolver"))
        algorithm = config.get("algorithm_type", "")
        of_x0 = config.get("predict_x0", algorithm in ("dpmsolver++", "sde-dpmsolver++", "data_prediction"))
        if not (remembers and of_x0 and config.get("solver_order", config.get("predictor_order")) > 1):
            return None
        return "sde" if algorithm in ("sde-dpmsolver++", "data_prediction") else "ode"

    def hold_to_second_order(self) -> None:
        """For the next step. A third order would take the model's answer to each move for a trend, and make grain."""
        if self.multistep:  # these all warm up to their order, by counting the steps that they remember
            self.scheduler.lower_order_nums = min(self.scheduler.lower_order_nums, 1)

    def mixture(self, timestep: float) -> tuple[float, float]:
        """(signal, noise) such that `model_input` is signal * x0 + noise * epsilon."""
        if self.process == "edm":
            return 1.0, math.exp(4 * timestep)
        if self.process == "flow":
            time = min(timestep / self.scheduler.config.num_train_timesteps, 1)
            return 1 - time, time
        table = self.scheduler.alphas_cumprod
        abar = float(np.interp(timestep, np.arange(len(table)), table.float().cpu().numpy()))
        return abar**0.5, (1 - abar) ** 0.5

    def sigma(self, timestep: float) -> float:
        signal, noise = self.mixture(timestep)
        return noise / signal if signal else math.inf

    def x0_weights(self, timestep: float) -> tuple[float, float]:
        """(a, b) such that x0 = a * `model_input` + b * the model's output."""
        signal, noise = self.mixture(timestep)
        if self.process == "edm":
            return edm_x0_weights(self.predicts, noise, self.scheduler.config.sigma_data)
        if self.predicts == "epsilon" and not signal:  # the noise says nothing of x0
            return 1.0, 0.0
        return x0_weights(self.predicts, signal, noise)

    def model_input(self, x: Tensor, timestep: Any) -> Tensor:
        """Euler-type schedulers keep x at another scale. EDM's formulas take x before it is scaled."""
        return self.scheduler.scale_model_input(x, timestep) if self.process == "ddpm" else x

    def timesteps_from(self, first: float) -> list[float]:
        return [timestep for timestep in self.scheduler.timesteps.tolist() if timestep <= first]

    def schedule(self, first: float, denoising_end: float | None) -> list[float]:
        """From the timestep `first`, since img2img starts late, to 0 or to where SDXL hands over to a refiner."""
        timesteps = self.timesteps_from(first)
        if self.scheduler.order == 2:  # every other call is inside a step, and some of those at a level of their own
            timesteps = timesteps[::2]
        length = self.scheduler.config.num_train_timesteps
        cutoff = round(length * (1 - denoising_end)) if denoising_end else -math.inf  # EDM's timesteps pass 0
        later = [self.sigma(timestep) for timestep in timesteps if timestep < cutoff]
        return [*(self.sigma(timestep) for timestep in timesteps if timestep >= cutoff), later[0] if later else 0.0]
