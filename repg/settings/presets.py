"""The RepG rows of the paper's Table 1, with the values of its Table 6."""

from dataclasses import dataclass
from typing import Any

from ..system.errors import RepgError
from .run import Settings


@dataclass(frozen=True)
class Preset:
    row: str
    published: tuple[float, float, float, float]  # FID, sFID, precision and recall, on 50,000 images
    settings: dict[str, Any]

    def describe(self) -> str:
        return "{}. Published: FID {:.2f}, sFID {:.2f}, precision {:.2f}, recall {:.2f}".format(
            self.row, *self.published
        )


_PAPER = {
    "rule": "authors",
    "loss": "contrastive",
    "encoder": "mocov2",
    "select": "closest",
    "steps": 250,
    "sampler": "ddpm",
    "precision": "float32",
}
_AT_64 = _PAPER | {"size": 64, "k": 5, "temperature": 1, "strength": 10}
_AT_256 = _PAPER | {"size": 256, "k": 10, "temperature": 2, "strength": 20}

PRESETS = {
    "iddpm-64": Preset("IDDPM + RepG, 64 px", (2.53, 3.44, 0.75, 0.60), _AT_64 | {"pixel": "iddpm-64"}),
    "adm-64": Preset("ADM + RepG, 64 px", (1.69, 3.42, 0.75, 0.62), _AT_64 | {"pixel": "adm-64"}),
    "adm-64-cfg": Preset(
        "ADM-CLSFree + RepG, 64 px", (1.67, 3.44, 0.78, 0.61), _AT_64 | {"pixel": "adm-64", "cfg": 1.1, "strength": 8}
    ),
    "adm-256": Preset("ADM + RepG, 256 px", (7.83, 5.79, 0.72, 0.61), _AT_256 | {"pixel": "adm-256"}),
    "adm-256-cfg": Preset(
        "ADM-CLSFree + RepG, 256 px", (3.34, 4.60, 0.85, 0.52), _AT_256 | {"pixel": "adm-256", "cfg": 1.6}
    ),
    "dit-256-cfg": Preset(
        "DiT-CLSFree + RepG, 256 px",
        (2.17, 4.59, 0.80, 0.60),
        _AT_256 | {"latent": "dit-xl-256", "cfg": 1.5, "cfg_channels": 3, "strength": 15, "decoder": "full"},
    ),
}


def preset(name: str, **changes: Any) -> Settings:
    """A preset's settings. Whatever is given in `changes` wins."""
    if name not in PRESETS:
        raise RepgError(f"There is no preset {name!r}. Use one of: {', '.join(PRESETS)}.")
    replaced = ["pixel", "latent"] if changes.get("pixel") or changes.get("latent") else []
    return Settings.of(**{key: value for key, value in PRESETS[name].settings.items() if key not in replaced} | changes)
