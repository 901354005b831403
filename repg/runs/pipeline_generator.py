"""Images from a text-to-image pipeline and its own scheduler."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..sampling.guided_pipeline import vae_of
from ..sampling.pipeline_hook import PipelineHook
from ..system.errors import RepgError
from .generator import Generator, Watch
from .plan import Plan


class PipelineGenerator(Generator):
    def __init__(self, plan: Plan, pipeline: Any) -> None:
        super().__init__(plan, vae_of(pipeline))
        settings, self.pipeline = plan.settings, pipeline
        width, height = map(int, settings.resolution.split("x")) if settings.resolution else (None, None)
        if any(side % 8 for side in (width, height) if side):
            raise RepgError(f"The resolution {settings.resolution} is not in multiples of 8. Try 768x512.")
        self.batch_size = plan.hardware.batch_size((width or 1024) * (height or 1024))
        given = {
            "num_inference_steps": settings.steps,
            "guidance_scale": settings.cfg,
            "width": width,
            "height": height,
        }
        self.options = {name: value for name, value in given.items() if value is not None}

    def generate(self, seeds: Sequence[int], watch: Watch) -> Tensor:
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        hook = PipelineHook(self.pipeline, self.guide, watch, seeds)
        with hook.attached():
            output = self.pipeline(
                prompt=[self.plan.settings.prompt] * len(seeds), generator=generators, output_type="pt", **self.options
            )
        self.trajectory = hook.batches[-1] if hook.batches else None
        return 2 * output.images.float() - 1
