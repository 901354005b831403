"""Representative Guidance: better diffusion images, with no training."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .banks.bank import Bank, load_bank
    from .banks.build import build_bank
    from .banks.choice import combine_banks
    from .banks.from_text import bank_from_text
    from .banks.inspection import contact_sheet, similarity, summarise
    from .encoders import Encoder, load_encoder
    from .guidance import Guide
    from .metrics.evaluation import evaluate
    from .metrics.scores import Scores
    from .models import Model
    from .models.catalogue import load_model
    from .reports.comparison import compare, compare_runs
    from .reports.results import Comparison
    from .runs.sampling_job import sample
    from .sampling.guided_pipeline import guided
    from .settings.evaluation import Evaluation
    from .settings.presets import preset
    from .settings.run import Settings
    from .sources import ImageArray, Run, open_images
    from .system.errors import RepgError
    from .system.hardware import Hardware

__version__ = "0.3.0"

# Imported on first use, so that `repg --help` does not wait for torch.
_MODULES = {
    "banks.bank": ("Bank", "load_bank"),
    "banks.build": ("build_bank",),
    "banks.choice": ("combine_banks",),
    "banks.from_text": ("bank_from_text",),
    "banks.inspection": ("contact_sheet", "similarity", "summarise"),
    "encoders": ("Encoder", "load_encoder"),
    "system.errors": ("RepgError",),
    "system.hardware": ("Hardware",),
    "guidance": ("Guide",),
    "models": ("Model",),
    "models.catalogue": ("load_model",),
    "metrics.evaluation": ("evaluate",),
    "metrics.scores": ("Scores",),
    "settings.presets": ("preset",),
    "reports.comparison": ("compare", "compare_runs"),
    "reports.results": ("Comparison",),
    "runs.sampling_job": ("sample",),
    "sampling.guided_pipeline": ("guided",),
    "settings.evaluation": ("Evaluation",),
    "settings.run": ("Settings",),
    "sources": ("ImageArray", "Run", "open_images"),
}
__all__ = [name for names in _MODULES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
