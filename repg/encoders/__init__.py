"""Frozen image encoders, by name."""

from importlib import import_module

import torch
from torch import nn

from ..system import limits
from ..system.errors import RepgError, explained
from ..system.files import StrPath
from ..system.hardware import Hardware
from . import own_module
from .encoder import Encoder, EncoderSpec

__all__ = [
    "DEFAULT_ENCODER",
    "ENCODER_NAMES",
    "Encoder",
    "EncoderSpec",
    "canonical_name",
    "load_encoder",
    "reload_encoder",
]

DEFAULT_ENCODER = "dinov2-small"
_FAMILIES = {
    "dinov2-small": "dinov2",
    "dinov2-base": "dinov2",
    "dinov2-large": "dinov2",
    "mocov2": "self_supervised",
    "mocov3": "self_supervised",
    "simsiam": "self_supervised",
    "timm": "timm_models",
    "open_clip": "clip",
}
ENCODER_NAMES = (*(name for name in _FAMILIES if name not in ("timm", "open_clip")), "clip")


def canonical_name(name: str) -> str:
    """The one spelling that banks store. Hub ids and bare timm names are accepted too."""
    name = "open_clip:ViT-B-32/openai" if name == "clip" else name.removeprefix("facebook/")
    return name if name.partition(":")[0] in _FAMILIES else f"timm:{name.removeprefix('timm/')}"


def load_encoder(
    name: str | nn.Module = DEFAULT_ENCODER,
    size: int | None = None,
    weights: StrPath | None = None,
    hardware: Hardware | None = None,
    small_images: bool = False,
) -> Encoder:
    """Load an encoder that looks at `size` pixels, or adopt a module. `small_images` picks a cheaper default size."""
    if isinstance(name, Encoder):
        return name
    if size is not None and not 14 <= size <= limits.ENCODER_SIZE:
        raise RepgError(f"An encoder cannot look at {size} pixels. Give a --size from 14 to {limits.ENCODER_SIZE}.")
    with torch.inference_mode(False):  # weights made in inference mode could never pass a gradient
        if isinstance(name, str):
            name = canonical_name(name)
            family = import_module(f".{_FAMILIES[name.partition(':')[0]]}", __name__)
            loaded = family.load(name, size, small_images, None if weights is None else str(weights))
        else:
            loaded = own_module.load(name, size)
            name = own_module.PREFIX + type(name).__name__
        spec = EncoderSpec(
            name, loaded.size, loaded.weights_hash, loaded.mean, loaded.std, loaded.random_crop, weights is not None
        )
        with explained(f"{name} cannot embed images of {spec.size} pixels", "Choose another --size or encoder."):
            return Encoder(spec, loaded, (hardware or Hardware.choose()).wide_range)


def reload_encoder(
    spec: EncoderSpec,
    given: str | nn.Module | None = None,
    weights: StrPath | None = None,
    hardware: Hardware | None = None,
    small_images: bool = False,
) -> Encoder:
    """The very encoder that made a bank. A module that is `given` is checked against it."""
    if not isinstance(given, nn.Module):
        given = spec.name
        if given.startswith(own_module.PREFIX):
            raise RepgError(f"The bank was built with the module {given}. Pass that as `encoder`, in Python.")
        if spec.own_weights and weights is None:
            raise RepgError(f"The bank was built with {given} weights from a file. Give it with --encoder-weights.")
    encoder = load_encoder(given, spec.size, weights, hardware, small_images)
    encoder.spec.check_fits(spec)
    return encoder
