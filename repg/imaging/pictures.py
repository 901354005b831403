"""From tensors to pictures and PNG files."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, PngImagePlugin
from torch import Tensor

from ..system.errors import RepgError
from ..system.files import StrPath, atomic

_GAP, _CAPTION_WIDTH = 2, 140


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
    left = _CAPTION_WIDTH if captions else 0
    sheet = Image.new("RGB", (left + width * max(map(len, rows)) - _GAP, height * len(rows) - _GAP), "white")
    for y, caption in enumerate(captions):
        ImageDraw.Draw(sheet).text(
            (4, height * (y + 0.5)), caption.replace("\n", " ")[:22], "black", anchor="lm", font_size=12
        )
    for y, row in enumerate(rows):
        for x, image in enumerate(row):
            sheet.paste(Image.fromarray(image), (left + x * width, y * height))
    return sheet


def text_card(text: str) -> Image.Image:
    lines = [part for line in text.splitlines() for part in textwrap.wrap(line, 60, subsequent_indent="    ")]
    card = Image.new("RGB", (512, 22 * len(lines) + 24), "white")
    ImageDraw.Draw(card).multiline_text((12, 12), "\n".join(lines), "black", font_size=16)
    return card


def save_png(image: Image.Image, path: StrPath, settings: Mapping[str, Any] | None = None) -> None:
    text = PngImagePlugin.PngInfo()
    if settings is not None:
        text.add_text("repg", json.dumps(settings))
    with atomic(path) as partial:
        image.save(partial, "PNG", pnginfo=text, compress_level=3)
