"""Images from a text-to-image pipeline and its own scheduler."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from PIL import ImageOps
from torch import Tensor

from ..sampling.guided_pipeline import vae_of
from ..sampling.pipeline_hook import PipelineHook
from ..settings.run import Settings
from ..system.errors import RepgError, first_line
from .generator import Generator, Watch
from .pipeline_inputs import read_init
from .pipeline_schedulers import scheduler_for
from .plan import Plan


class PipelineGenerator(Generator):
    def __init__(self, plan: Plan, pipeline: Any) -> None:
        settings, self.pipeline = plan.settings, pipeline
        self.scheduler = scheduler_for(pipeline.scheduler, settings.sampler, settings.spacing)
        self.options = _call_options(settings, pipeline)
        super().__init__(plan, vae_of(pipeline))
        width, height = settings.image_size or (1024, 1024)
        self.batch_size = plan.hardware.batch_size(width * height)

    def check(self) -> None:
        """A pipeline shows its schedule, and checks its arguments, only when called. So one step is taken."""

        class Enough(Exception):
            pass

        def stop(x0: Tensor, steps: int) -> None:
            raise Enough

        try:
            with suppress(Enough):
                self.generate(self.plan.seeds[:1], stop)
        except ValueError as error:
            raise RepgError(
                f"{self.plan.model.name} refuses these settings ({first_line(error)}). Change them."
            ) from error

    def generate(self, seeds: Sequence[int], watch: Watch) -> Tensor:
        pipeline, own_scheduler = self.pipeline, self.pipeline.scheduler
        options = self.options | {
            "prompt": [self.plan.prompt_of(seed) for seed in seeds],
            "generator": [torch.Generator().manual_seed(seed) for seed in seeds],
        }
        options |= {name: [options[name]] * len(seeds) for name in ("negative_prompt", "image") if name in options}
        pipeline.scheduler = self.scheduler  # for this call only: a comparison's rows share the pipeline
        try:
            hook = PipelineHook(pipeline, self.guide, watch, seeds)
            with hook.attached():
                output = pipeline(output_type="pt", **options)
        except Exception:
            pipeline.maybe_free_model_hooks()  # or the network that was at work would stay on the device
            raise
        finally:
            pipeline.scheduler = own_scheduler
        self.trajectory = hook.batches[-1] if hook.batches else None
        flags = getattr(output, "nsfw_content_detected", None) or ()
        self.blanked = [seed for seed, flagged in zip(seeds, flags, strict=False) if flagged]
        return 2 * output.images.float() - 1


def _call_options(settings: Settings, pipeline: Any) -> dict[str, Any]:
    takes = inspect.signature(pipeline.__call__).parameters
    options: dict[str, Any] = {"num_inference_steps": settings.steps, "guidance_scale": settings.cfg}
    if settings.image_size and (settings.init is None or "width" in takes):  # the others keep their image's size
        options["width"], options["height"] = settings.image_size
    if settings.init is not None:
        assert settings.image_size and settings.denoise
        if (settings.steps or takes["num_inference_steps"].default) * settings.denoise < 1:
            raise RepgError(f"--denoise {settings.denoise} leaves no step to take. Raise it, or use more --steps.")
        options |= {"image": ImageOps.fit(read_init(settings.init), settings.image_size), "strength": settings.denoise}
    if settings.negative_prompt is not None:
        if "negative_prompt" not in takes:
            raise RepgError(f"{type(pipeline).__name__} takes no negative prompt. Leave it out.")
        # Flux's and Qwen-Image's guidance_scale is an input of the network, and makes no second pass.
        scale = "true_cfg_scale" if "true_cfg_scale" in takes else "guidance_scale"
        if (takes[scale].default if settings.cfg is None else settings.cfg) <= 1:
            raise RepgError("A negative prompt acts only through CFG. Give a --cfg above 1, or leave it out.")
        options |= {"guidance_scale": None, scale: settings.cfg, "negative_prompt": settings.negative_prompt}
    return {name: value for name, value in options.items() if value is not None}
