"""The report's pictures. Their number does not grow with the number of images."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..labels.classes import synonyms
from ..sources import Run
from ..sources.base import SMALL_IMAGE
from ..sources.run_folder import read_trace
from .rows import Row
from .traces import traced_steps

_MOST_IN_A_ROW, _MOST_STRIPS, _BUDGET = 12, 3, 120
_SIDE, _FRAME_SIDE = 448, 160


@dataclass(frozen=True)
class Picture:
    url: str
    caption: str


def pictures(rows: list[Row]) -> dict[Row, list[Picture]]:
    """A run's first images. Other sources are often sorted by class, so theirs are spread evenly."""
    total = len(rows[0].images)
    count = min(total, _MOST_IN_A_ROW, max(2, _BUDGET // len(rows)))
    spread = [place * total // count for place in range(count)]
    return {
        row: [
            Picture(_embedded(row.images.read(index, _SIDE), _SIDE), _caption(row, index))
            for index in (range(count) if row.run else spread)
        ]
        for row in rows
    }


def strips(rows: list[Row]) -> list[tuple[str, dict[Row, list[Picture]]]]:
    """For each of the first seeds of these paired rows: its caption, and each row's predicted x0 over time."""
    found = []
    for index in range(min(len(rows[0].images), _MOST_STRIPS, max(1, _BUDGET // (8 * len(rows))))):
        frames = {row: _frames(row.run, index) for row in rows if row.run}
        if traced := {row: own for row, own in frames.items() if own}:
            found.append((_caption(rows[0], index), traced))
    return found


def _frames(run: Run, index: int) -> list[Picture]:
    trace = read_trace(run.folder, run.seeds[index])
    if trace is None:
        return []
    captions = [f"frame {place + 1}" for place in range(len(trace))]
    if steps := traced_steps(run, len(trace)):
        levels = [f"\nnoise {_short(run.sigmas[step])}" if run.sigmas else "" for step in steps]
        captions = [f"step {step + 1}{level}" for step, level in zip(steps, levels, strict=True)]
    urls = [_embedded(Image.fromarray(frame), _FRAME_SIDE) for frame in np.asarray(trace)]
    return [Picture(*parts) for parts in zip(urls, captions, strict=True)]


def _short(sigma: float) -> str:
    return f"{sigma:.0f}" if sigma >= 10 else f"{sigma:.2g}"


def _caption(row: Row, index: int) -> str:
    place, labels = f"seed {row.run.seeds[index]}" if row.run else f"image {index + 1}", row.images.labels
    return f"{place}, {synonyms(labels.classes[labels.indexes[index]])[0]}" if labels else place


def _embedded(image: Image.Image, side: int) -> str:
    kind = "png" if max(image.size) <= SMALL_IMAGE else "jpeg"  # JPEG would blur what a reader looks for in tiny images
    shrunk, file = image.copy(), io.BytesIO()
    shrunk.thumbnail((side, side))
    shrunk.save(file, kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
