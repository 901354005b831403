"""The diffusers scheduler that --sampler and --spacing name."""

import inspect
from typing import Any

from ..sampling.scheduler_levels import SchedulerLevels
from ..system.errors import RepgError

_SCHEDULERS: dict[str, tuple[str, dict[str, Any]]] = {
    "dpmpp-2m": ("DPMSolverMultistepScheduler", {"algorithm_type": "dpmsolver++"}),
    "dpmpp-2m-sde": ("DPMSolverMultistepScheduler", {"algorithm_type": "sde-dpmsolver++"}),
    "ddpm": ("DDPMScheduler", {"clip_sample": False}),  # latents do not lie in [-1, 1]
    "ddim": ("DDIMScheduler", {"clip_sample": False}),
    "euler": ("EulerDiscreteScheduler", {}),
    "euler-a": ("EulerAncestralDiscreteScheduler", {}),
    "heun": ("HeunDiscreteScheduler", {}),
    "unipc": ("UniPCMultistepScheduler", {}),
    "lcm": ("LCMScheduler", {}),
}
_EDM_SCHEDULERS = {
    "dpmpp-2m": "EDMDPMSolverMultistepScheduler",
    "dpmpp-2m-sde": "EDMDPMSolverMultistepScheduler",
    "euler": "EDMEulerScheduler",
}


def scheduler_for(own: Any, sampler: str | None, spacing: str | None) -> Any:
    """`own` is the pipeline's scheduler, whose config says how the model was trained."""
    import diffusers

    kind, changes, process = type(own), dict[str, Any](), SchedulerLevels(own).process
    if process == "flow":
        if sampler and not (sampler == "euler" and "Euler" in kind.__name__):
            raise RepgError(f"--sampler {sampler} does not apply to a flow model, which uses its own. Leave it out.")
    elif sampler:
        if process == "edm" and sampler not in _EDM_SCHEDULERS:
            raise RepgError(
                f"--sampler {sampler} does not apply to an EDM pipeline. Use: {', '.join(_EDM_SCHEDULERS)}."
            )
        name, changes = _SCHEDULERS[sampler]
        kind = getattr(diffusers, _EDM_SCHEDULERS[sampler] if process == "edm" else name)
    if spacing:
        if spacing != "karras" or "use_karras_sigmas" not in inspect.signature(kind).parameters:
            remedy = "Leave it out, or use --spacing karras with --sampler dpmpp-2m."
            raise RepgError(f"--spacing {spacing} does not apply to {kind.__name__}. {remedy}")
        changes = changes | {"use_karras_sigmas": True}
    return kind.from_config(own.config, **changes) if sampler or spacing else own
