"""SiT (Ma et al., 2024) and REPA (Yu et al., 2025) checkpoints: DiT's network, trained as a flow."""

from collections.abc import Mapping
from typing import Any

from ..system.errors import RepgError
from ..system.hardware import Hardware
from ..system.weights import StateDict
from .dit import build_dit, with_vae
from .model import Model
from .networks import FlowDenoiser
from .schedules import flow_table

PROJECTOR = "projectors.0.0.weight"  # REPA's, used only by its training loss
_SUPPORTED = {"path_type": ("linear",), "prediction": ("velocity", "v")}


def check_training(name: str, settings: Mapping[str, Any]) -> None:
    for option, values in _SUPPORTED.items():
        if str(settings.get(option, values[0])).lower() not in values:
            raise RepgError(
                f"{name} was trained with {option} {settings[option]}, and repg reads only a velocity on the linear "
                "path. Wrap its network in a repg.Model."
            )


def load_sit(weights: StateDict, family: str, heads: int | None, vae: str, hardware: Hardware) -> Model:
    """Time runs from noise to the image in the `family` sit, and the other way in repa."""
    network = build_dit(_as_dit(weights), heads)
    denoiser = FlowDenoiser(network, hardware, reversed_time=family == "sit")
    return with_vae(denoiser, vae, sigmas=flow_table(1), flow_shift=1)


def _as_dit(weights: StateDict) -> StateDict:
    """REPA's early checkpoints number the blocks after the projector from 0 again, as `decoder_blocks`."""
    early_blocks = len({key.split(".")[1] for key in weights if key.startswith("blocks.")})
    converted: StateDict = {}
    for key, value in weights.items():
        if key.startswith("decoder_blocks."):
            _, number, rest = key.split(".", 2)
            converted[f"blocks.{early_blocks + int(number)}.{rest}"] = value
        elif not key.startswith("projectors."):
            converted[key] = value
    return converted
