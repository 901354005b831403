"""From an image file, as people save them, to upright 8-bit RGB."""

import warnings
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ..system import limits
from ..system.errors import RepgError, first_line, is_out_of_memory
from .base import UnreadableImage

# Pillow hands some other formats, such as EPS, to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
# Formats that cannot be decoded are listed too, so that such files are reported and not passed over.
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".avif"}
    | {".heic", ".heif", ".jxl"}
)

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # limits.PIXELS_PER_IMAGE rules instead


def decode(file: IO[bytes], name: str, at_least: int | None = None) -> Image.Image:
    too_large = f"{name} has over {limits.PIXELS_PER_IMAGE:,} pixels, the limit for one image. Shrink or remove it."
    try:
        image: Image.Image = Image.open(file, formats=_FORMATS)
        if image.width * image.height > limits.PIXELS_PER_IMAGE:
            raise Image.DecompressionBombError
        if at_least:
            image.draft(None, (at_least, at_least))  # JPEG can decode straight to a fraction of its size
        ImageOps.exif_transpose(image, in_place=True)
        return shrink(to_rgb(image), at_least)
    except Image.DecompressionBombError:
        raise RepgError(too_large) from None
    except UnidentifiedImageError:
        raise UnreadableImage("not an image in a supported format") from None
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise UnreadableImage(first_line(error)) from error


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise UnreadableImage("floating-point pixels have no agreed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip at 255
        image = Image.fromarray((np.asarray(image).clip(0, 65535) / 257).round().astype(np.uint8))
    if image.has_transparency_data:  # shown on white, since the colours under clear pixels are arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def shrink(image: Image.Image, at_least: int | None) -> Image.Image:
    """Average whole blocks of pixels, which is cheap, while each side keeps `at_least` pixels."""
    factors = (max(1, image.width // at_least), max(1, image.height // at_least)) if at_least else (1, 1)
    return image.reduce(factors) if factors != (1, 1) else image
