"""report.html: one offline file, whose size does not grow with the number of images."""

from pathlib import Path

import jinja2

from ..sources.base import SMALL_IMAGE
from .cells import cell
from .pictures import pictures, strips
from .plots import incoherence_plot, score_plot
from .results import Comparison
from .table import seconds_text

_TEMPLATES = Path(__file__).with_name("templates")


def render(comparison: Comparison) -> str:
    baseline, *others = rows = comparison.rows
    paired = [row for row in others if row.is_paired_with(baseline)]
    longest_side = max(max(size) for row in rows for size in row.sizes)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template("page.html").render(
        comparison=comparison,
        recommended=comparison.recommended,
        models=list(dict.fromkeys(row.settings["model"] for row in rows if row.run)),
        cell=cell,
        seconds_text=seconds_text,
        glossary={column.title: column for column in comparison.columns}.values(),
        score_plot=score_plot(comparison),
        incoherence_plot=incoherence_plot(comparison),
        paired=paired,
        unpaired=[row for row in others if row not in paired],
        pictures=pictures(rows),
        strips=strips([baseline, *paired]),
        latent=any(row.settings.keys() & {"latent", "decoder"} for row in (baseline, *paired)),
        image_scale="blocky" if longest_side <= SMALL_IMAGE else "large" if longest_side >= 256 else "",
    )
