"""Loading a plan's model onto its device."""

from typing import Any

from ..models.pipeline_files import add_loras
from ..models.pipeline_placement import place_pipeline
from ..settings.loras import Lora
from ..system.errors import explained
from .plan import Plan


def load_for(plan: Plan) -> Any:
    """A Model, or a diffusers pipeline if it takes prompts."""
    settings, loaded = plan.settings, plan.model.load(plan.hardware)
    if not plan.model.takes_prompts:
        return loaded
    if settings.init is not None:
        from diffusers import AutoPipelineForImage2Image

        with explained(f"{plan.model.name} cannot start from an image", "Leave --init out."):
            loaded = AutoPipelineForImage2Image.from_pipe(loaded)
        loaded.set_progress_bar_config(disable=True)
    add_loras(loaded, [Lora.parse(text) for text in settings.lora])
    return place_pipeline(loaded, plan.hardware, settings.offload)


def loading_key(plan: Plan) -> object:
    """Equal for plans that can share one loaded model."""
    settings = plan.settings
    return plan.model.identity, plan.hardware, settings.vae, settings.lora, settings.offload, settings.init is None
