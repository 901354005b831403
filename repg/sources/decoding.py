"""From an image file, as people save them, to upright 8-bit sRGB."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from ..system import limits
from ..system.errors import RepgError, first_line, is_out_of_memory
from .base import UnreadableImage

LARGEST_14_BIT = 2**14 - 1  # cameras and scanners keep 10 to 14 bits in 16, unscaled

# Pillow hands some other formats, such as EPS, to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF")
_WIDE_PRIMARIES = (9, 11, 12)  # ITU-T H.273: BT.2020, DCI-P3 and Display P3

register_heif_opener()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # limits.PIXELS_PER_IMAGE rules instead


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Whatever goes wrong with one image makes it unreadable, short of passing a limit."""
    try:
        yield
    except Image.DecompressionBombError:
        limit = f"{limits.PIXELS_PER_IMAGE:,} pixels, the limit for one image"
        raise RepgError(f"{name} has over {limit}. Shrink or remove it.") from None
    except UnidentifiedImageError:
        raise UnreadableImage("not an image in a supported format") from None
    except Exception as error:
        if isinstance(error, RepgError | UnreadableImage) or is_out_of_memory(error):
            raise
        raise UnreadableImage(getattr(error, "strerror", None) or first_line(error)) from error


def open_header(file: IO[bytes]) -> Image.Image:
    return Image.open(file, formats=_FORMATS)


def load(image: Image.Image, name: str, at_least: int | None = None) -> None:
    """Decode the pixels, unless there are too many or it is unclear which value is white."""
    if image.width * image.height > limits.PIXELS_PER_IMAGE:
        raise Image.DecompressionBombError
    if at_least:
        image.draft(None, (at_least, at_least))  # JPEG can decode straight to a fraction of its size
    deep = is_deep(image)
    image.load()
    if not deep:
        return
    if image.mode.startswith("I"):
        low, high = (int(extreme(np.asarray(image))) for extreme in (np.min, np.max))
    else:  # of 16-bit colour, Pillow keeps the high bytes
        low, high = 0, int(np.asarray(image.convert("RGB")).max()) * 256 + 255
    if (low, high) != (0, 0) and not (low >= 0 and LARGEST_14_BIT < high < 2**16):
        raise RepgError(
            f"The values of {name} lie between {low} and {high}, so their range is ambiguous: it is not clearly "
            "0..65535. Save it with 8 bits, or scaled to all 16."
        )


def is_deep(header: Image.Image) -> bool:
    """Whether whole numbers of over 8 bits are stored. For colour, only the decoder's arguments say so."""
    return header.mode.startswith("I") or any(re.search(";16[BLN]", str(t.args)) for t in getattr(header, "tile", ()))


def upright(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    return image


def to_rgb(image: Image.Image, use_profile: bool = True) -> Image.Image:
    if image.mode == "F":
        raise UnreadableImage("floating-point pixels have no agreed range; save it with 8 or 16 bits")
    profile = image.info.get("icc_profile") if use_profile else None
    if use_profile and not profile and image.info.get("nclx_profile", {}).get("color_primaries") in _WIDE_PRIMARIES:
        raise UnreadableImage("wide-gamut colour without an ICC profile; export it as sRGB")
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip at 255
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    if image.has_transparency_data:
        image = image.convert("RGBA")
    colours = _to_srgb(image, profile) if profile else image.convert("RGB")
    if image.mode != "RGBA":
        return colours
    colours.putalpha(image.getchannel("A"))  # shown on white, since the colours under clear pixels are arbitrary
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), colours).convert("RGB")


def alpha_of(image: Image.Image) -> Image.Image | None:
    if not image.has_transparency_data:
        return None
    alpha = image.convert("RGBA").getchannel("A")
    return None if alpha.getextrema() == (255, 255) else alpha


def shrink(image: Image.Image, at_least: int | None) -> Image.Image:
    """Average whole blocks of pixels, which is cheap, while each side keeps `at_least` pixels."""
    factors = (max(1, image.width // at_least), max(1, image.height // at_least)) if at_least else (1, 1)
    return image.reduce(factors) if factors != (1, 1) else image


def _to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    transform = _transform(profile)
    # Converting a file to RGB often leaves its old grey or CMYK profile behind, which no longer describes it.
    if transform is None or (transform.input_mode == "CMYK") != (image.mode == "CMYK"):
        return image.convert("RGB")
    if transform.input_mode == "L" and np.ptp(np.asarray(image.convert("RGB")), axis=2).any():
        return image.convert("RGB")
    return transform.apply(image.convert(transform.input_mode))


@lru_cache(maxsize=16)
def _transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """Building one takes longer than applying it, and a data set has few profiles."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}.get(source.profile.xcolor_space)
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB") if mode else None
    except (OSError, ImageCms.PyCMSError):
        raise UnreadableImage("its colour profile is damaged; save it again as sRGB") from None
