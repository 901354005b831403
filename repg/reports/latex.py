"""results.tex: a table to paste into a paper."""

from .cells import cell
from .columns import Column
from .results import Comparison
from .rows import Row
from .table import seconds_text

_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
} | {character: f"\\{character}" for character in "&%$#_{}"}
_ARROWS = {"lower": r"$\downarrow$", "higher": r"$\uparrow$", "nearer 1": r"$\rightarrow\!1$", None: ""}
_MARK = r"$^\dagger$"
_MARKS = (
    f"Arrows point the better way, and the best value is bold. {_MARK} marks a value whose difference from the first "
    r"row is within noise (95\% interval)."
)


def as_latex(comparison: Comparison) -> str:
    panels = [_tabular(comparison.rows, network, columns) for network, columns in comparison.panels.items()]
    nearness = [f"{column.heading}: {column.meaning}" for column in comparison.columns if column.key == "nearness"]
    marks = [_MARKS] if comparison.columns else []
    caption = [_escaped(comparison.summary), *marks, *map(_escaped, nearness + comparison.caveats)]
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}",
        r"\centering\small\setlength{\tabcolsep}{5pt}",
        r"\caption{" + "\n".join(caption) + "}",
        *(f"\\par\\medskip\n{panel}" for panel in panels),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _tabular(rows: list[Row], network: str | None, columns: list[Column]) -> str:
    table = [["Variant", *(_escaped(row.name) for row in rows)]]
    table += [[_heading(column), *_cells(column, rows)] for column in columns]
    table += [] if network else [["s/image", *map(seconds_text, rows)]]
    heading, *body = [" & ".join(line) + r" \\" for line in zip(*table, strict=True)]
    lines = [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # shrinks, and never enlarges
        r"\begin{tabular}{l" + "r" * (len(table) - 1) + "}",
        r"\toprule",
        *(_spanning(network, len(columns)) if network else ()),
        heading,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    return "\n".join(lines)


def _spanning(title: str, span: int) -> list[str]:
    return [rf" & \multicolumn{{{span}}}{{c}}{{{_escaped(title)}}} \\", rf"\cmidrule(l){{2-{span + 1}}}"]


def _heading(column: Column) -> str:
    title = _escaped(column.title).replace("x1000", r"$\times 10^3$")
    return f"{title} {_ARROWS[column.better]}".strip()


def _cells(column: Column, rows: list[Row]) -> list[str]:
    """Values that print alike are bold alike."""
    values = [estimate.value for row in rows if (estimate := row.estimate(column.key))]
    best = column.show(max(values, key=column.merit)) if column.better and len(values) > 1 else None
    texts = []
    for shown in (cell(column, row, rows[0]) for row in rows):
        text = "--" if shown.value == "-" else shown.value.replace("-", "$-$")
        text = rf"\textbf{{{text}}}" if shown.value == best else text
        texts.append(text + rf"\rlap{{{_MARK}}}" * (shown.outcome == "noise"))  # overhangs, so digits stay in line
    return texts


def _escaped(text: str) -> str:
    printable = "".join(character for character in " ".join(text.split()) if character.isprintable())
    return printable.translate(str.maketrans(_ESCAPES)).replace("--", "-{}-")
