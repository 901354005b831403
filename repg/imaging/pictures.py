"""From tensors to pictures and PNG files."""

import json
import logging
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin
from torch import Tensor

from ..system.errors import RepgError
from ..system.files import StrPath, atomic

_GAP, _MARGIN = 2, 4
_NARROWEST_CAPTIONS, _LONGEST_CAPTION = 140, 100  # pixels, characters

log = logging.getLogger(__name__)


def check_finite(values: Tensor) -> None:
    if not values.isfinite().all():
        raise RepgError(
            "Sampling produced NaN or infinite values. Lower the strength or CFG scale, or use float32 precision."
        )


def to_uint8(images: Tensor) -> np.ndarray:
    """NCHW in [-1, 1] to NHWC RGB."""
    check_finite(images)
    pixels = ((images.float() + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)
    return pixels.expand(-1, 3, -1, -1).permute(0, 2, 3, 1).contiguous().cpu().numpy()


def grid(rows: Sequence[Sequence[np.ndarray]], captions: Sequence[str] = ()) -> Image.Image:
    """Lay out equally sized images on white, with a caption left of each row if any are given."""
    height, width = (side + _GAP for side in rows[0][0].shape[:2])
    lettered = [_lettering(_one_line(caption), 12) for caption in captions]
    widths = (math.ceil(font.getlength(text)) + 2 * _MARGIN for text, font in lettered)
    left = max(_NARROWEST_CAPTIONS, *widths) if captions else 0
    sheet = Image.new("RGB", (left + width * max(map(len, rows)) - _GAP, height * len(rows) - _GAP), "white")
    for y, (text, font) in enumerate(lettered):
        ImageDraw.Draw(sheet).text((_MARGIN, height * (y + 0.5)), text, "black", font, anchor="lm")
    for y, row in enumerate(rows):
        for x, image in enumerate(row):
            sheet.paste(Image.fromarray(image), (left + x * width, y * height))
    return sheet


def text_card(text: str) -> Image.Image:
    lines = [part for line in text.splitlines() for part in textwrap.wrap(line, 60, subsequent_indent="    ")]
    lettered = [_lettering(line, 16) for line in lines]
    width = max([512, *(math.ceil(font.getlength(line)) + 24 for line, font in lettered)])
    card = Image.new("RGB", (width, 22 * len(lines) + 24), "white")
    for y, (line, font) in enumerate(lettered):
        ImageDraw.Draw(card).text((12, 12 + 22 * y), line, "black", font)
    return card


def save_png(image: Image.Image, path: StrPath, settings: Mapping[str, Any] | None = None) -> None:
    text = PngImagePlugin.PngInfo()
    if settings is not None:
        text.add_text("repg", json.dumps(settings))
    with atomic(path) as partial:
        image.save(partial, "PNG", pnginfo=text, compress_level=3)


def _one_line(caption: str) -> str:
    line = " ".join(caption.split())
    return line if len(line) <= _LONGEST_CAPTION else line[: _LONGEST_CAPTION - 3] + "..."


def _lettering(text: str, size: int) -> tuple[str, ImageFont.FreeTypeFont | ImageFont.ImageFont]:
    """The text, and the font that has most of its letters. Those that it lacks are spelt as code points, not boxes."""
    if text.isascii():
        return text, ImageFont.load_default(size)  # which has little else
    best, missing = "", set(text)
    for path in _font_files():
        lacking = {letter for letter in text if ord(letter) not in _letters_in(path)}
        if not best or len(lacking) < len(missing):
            best, missing = path, lacking
        if not missing:
            break
    if missing:
        _ask_for_font()
    spelt = "".join(f"[U+{ord(letter):04X}]" if letter in missing else letter for letter in text)
    return spelt, ImageFont.truetype(best, size)


def _font_files() -> Iterator[str]:
    """Matplotlib brings Latin, Greek, Cyrillic, Arabic and Hebrew. Other scripts need one of the system's fonts."""
    import matplotlib

    yield f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf"
    yield from _system_fonts()


@cache
def _system_fonts() -> list[str]:
    from matplotlib.font_manager import findSystemFonts

    usable = (path for path in findSystemFonts() if "lastresort" not in path.lower())  # which has only boxes
    return sorted(usable, key=lambda path: ("sans" not in path.lower(), "regular" not in path.lower(), path))


@lru_cache(maxsize=4096)
def _letters_in(path: str) -> np.ndarray:
    from matplotlib.ft2font import FT2Font

    with suppress(OSError, RuntimeError):  # a damaged font, or one of bitmaps
        if (font := FT2Font(path)).scalable:
            return np.fromiter(font.get_charmap(), np.int32)
    return np.zeros(0, np.int32)


@cache
def _ask_for_font() -> None:
    log.warning(
        "No font here has some letters of the names, so their code points are drawn. Install Noto Sans for them."
    )
