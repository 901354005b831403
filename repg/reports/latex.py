"""results.tex: a table to paste into a paper."""

from itertools import groupby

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
    """The networks' scores side by side, and the rest below them, since one line of both would not fit a page."""
    by_network = [column for column in comparison.columns if column.network]
    others = [column for column in comparison.columns if not column.network]
    panels = [_tabular(comparison.rows, by_network, timed=False)] if by_network else []
    panels.append(_tabular(comparison.rows, others, timed=True))
    nearness = [f"{column.heading}: {column.meaning}" for column in others if column.key == "nearness"]
    caption = [_escaped(comparison.summary), _MARKS, *map(_escaped, nearness + comparison.caveats)]
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}",
        r"\centering\small",
        r"\caption{" + "\n".join(caption) + "}",
        *(f"\\par\\medskip\n{panel}" for panel in panels),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _tabular(rows: list[Row], columns: list[Column], timed: bool) -> str:
    table = [["Variant", *(_escaped(row.name) for row in rows)]]
    table += [[_heading(column), *_cells(column, rows)] for column in columns]
    table += [["s/image", *map(seconds_text, rows)]] if timed else []
    heading, *body = [" & ".join(line) + r" \\" for line in zip(*table, strict=True)]
    lines = [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # shrinks, and never enlarges
        r"\begin{tabular}{l" + "r" * (len(table) - 1) + "}",
        r"\toprule",
        *_network_headings(columns),
        heading,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    return "\n".join(lines)


def _network_headings(columns: list[Column]) -> list[str]:
    titles, rules, start = [], [], 2
    for network, group in groupby(columns, key=lambda column: column.network):
        span = len(list(group))
        if network:
            titles.append(rf"\multicolumn{{{span}}}{{c}}{{{_escaped(network)}}}")
            rules.append(rf"\cmidrule(lr){{{start}-{start + span - 1}}}")
        start += span
    return [" & " + " & ".join(titles) + r" \\", " ".join(rules)] if titles else []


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
