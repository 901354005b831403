"""The prompts, the init image and the LoRAs of a text-to-image run, checked before its model loads."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from ..settings.loras import Lora
from ..settings.run import Settings
from ..sources import open_images
from ..system.errors import RepgError, explained

_DENOISE = 0.6
_LARGEST_AREA = 1024**2  # a larger init image is shrunk, unless a resolution is given


def with_input_defaults(settings: Settings) -> Settings:
    if not prompts_of(settings):
        raise RepgError("This model draws from text. Give a --prompt, or --prompts with a line for each.")
    loras = tuple(text for text in settings.lora if text != "none")
    for lora in map(Lora.parse, loras):
        if lora.file.suffix != ".safetensors" or not lora.file.is_file():
            raise RepgError(f"There is no LoRA {lora.file}. Give a .safetensors file, as FILE or FILE:0.8.")
    if any(side % 8 for side in settings.image_size or ()):
        raise RepgError(f"The resolution {settings.resolution} is not in multiples of 8. Try 768x512.")
    if settings.init is None:
        if settings.denoise is not None:
            raise RepgError("--denoise says how much of an image to draw again. Give that image with --init.")
        return replace(settings, lora=loras)
    width, height = read_init(settings.init).size
    scale = min(1, (_LARGEST_AREA / (width * height)) ** 0.5)
    own_size = "x".join(str(max(16, round(side * scale / 16) * 16)) for side in (width, height))
    return replace(
        settings, lora=loras, denoise=settings.denoise or _DENOISE, resolution=settings.resolution or own_size
    )


def prompts_of(settings: Settings) -> tuple[str, ...]:
    """Seed s takes entry s mod n."""
    if settings.prompts is None:
        return settings.prompt
    with explained(f"Could not read the prompts in {settings.prompts}", "Give a UTF-8 file with one on each line."):
        lines = Path(settings.prompts).expanduser().read_text(encoding="utf-8-sig").splitlines()
    return tuple(line.strip() for line in lines if line.strip())


def read_init(given: Any) -> Image.Image:
    images = open_images(given)
    if len(images) != 1:
        raise RepgError(f"--init has {len(images):,} images. Give one.")
    with explained(f"Could not read {images.name}", "Give another image with --init."):
        return images.read(0)
