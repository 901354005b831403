"""report.html: one offline file, whose size does not grow with the number of images."""

import base64
import io
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from ..imaging.pictures import grid
from ..labels.classes import synonyms
from ..sources import Run
from ..sources.run_folder import read_trace
from .plots import incoherence_plot, strength_plot
from .results import Comparison
from .table import comparison_rows

_PAIRS, _STRIPS, _PICTURE_BUDGET, _SIDE = 12, 3, 120, 320


def render(comparison: Comparison) -> str:
    rows = comparison.rows
    baseline = rows[0].run
    shown = range(min(len(baseline), _PAIRS, max(2, _PICTURE_BUDGET // len(rows))))
    traced = [
        seed for seed in baseline.seeds[:_STRIPS] if all(read_trace(row.run.folder, seed) is not None for row in rows)
    ]
    template = jinja2.Environment(autoescape=True).from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    return template.render(
        comparison=comparison,
        table=comparison_rows(comparison),
        strength_plot=_svg(strength_plot(comparison)),
        incoherence_plot=_svg(incoherence_plot(comparison)),
        captions=[_caption(baseline, index) for index in shown],
        pictures=[[_embedded(row.run.read(index), _SIDE) for index in shown] for row in rows],
        strips={
            seed: [_strip(row.run, seed) for row in rows]
            for seed in traced[: max(1, _PICTURE_BUDGET // (8 * len(rows)))]
        },
        blocky=max(baseline.read(0).size) <= 64,
    )


def _caption(run: Run, index: int) -> str:
    return f"seed {run.seeds[index]}" + (
        f", {synonyms(run.labels.classes[run.labels.indexes[index]])[0]}" if run.labels else ""
    )


def _strip(run: Run, seed: int) -> str:
    return _embedded(grid([list(np.asarray(read_trace(run.folder, seed)))]), 1024)


def _embedded(image: Image.Image, side: int) -> str:
    lossless = image.height <= 64  # JPEG would blur exactly what a reader looks for in tiny images
    image.thumbnail((side, side))
    file = io.BytesIO()
    image.save(file, "PNG" if lossless else "JPEG", quality=88)
    return _data_url("png" if lossless else "jpeg", file.getvalue())


def _svg(plot: bytes | None) -> str | None:
    return None if plot is None else _data_url("svg+xml", plot)


def _data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
