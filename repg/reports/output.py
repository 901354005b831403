"""The files that a comparison leaves."""

import json
from pathlib import Path

from ..system.files import sole_writer, write_text
from . import page
from .latex import as_latex
from .results import Comparison
from .table import as_csv, as_markdown


def write_report(comparison: Comparison, output: Path) -> None:
    files = {
        "results.json": json.dumps(comparison.to_dict(), indent=2) + "\n",
        "results.csv": "\ufeff" + as_csv(comparison),  # Excel reads UTF-8 only after this mark
        "results.md": as_markdown(comparison),
        "results.tex": as_latex(comparison),
        "report.html": page.render(comparison),
    }
    with sole_writer(output):
        for name, text in files.items():
            write_text(output / name, text)
