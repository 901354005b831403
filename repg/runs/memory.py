"""What to tell someone whose run does not fit, even one image at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..system.errors import RepgError, is_out_of_memory
from .plan import Plan


@contextmanager
def memory_explained(plan: Plan) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        on_device = plan.hardware.device.type != "cpu" and "out of memory" in str(error)  # else the host's ran out
        remedies = " or ".join(_remedies(plan, on_device))
        raise RepgError(
            f"Out of memory. Use {remedies}, and close other programs: what was finished is kept."
        ) from error


def _remedies(plan: Plan, on_device: bool) -> Iterator[str]:
    settings = plan.settings
    if plan.model.takes_prompts and on_device and settings.offload != "sequential":
        yield "--offload sequential" if settings.offload == "model" else "--offload model|sequential"
    if plan.guidance and settings.decoder not in (None, "auto", "fitted"):
        yield "--decoder auto"
    if plan.hardware.dtype == torch.float32:
        yield "--precision bfloat16" if plan.hardware.device.type == "cpu" else "--precision float16"
    yield "a lower --resolution" if plan.model.takes_prompts else "a smaller model"
