"""How each score is titled, rounded and explained, and which way is better."""

from dataclasses import dataclass, replace
from typing import Literal

from ..metrics.scores import NETWORK_METRICS, Scores

Better = Literal["lower", "higher", "nearer 1"]
_ARROWS = {"lower": "↓", "higher": "↑", "nearer 1": "→1", None: ""}


@dataclass(frozen=True)
class Column:
    key: str  # in Scores.estimates
    title: str
    better: Better | None
    meaning: str
    scale: float = 1
    digits: int = 2
    network: str | None = None  # whose features it is in
    qualifier: str = ""  # what the title alone would leave unsaid

    @property
    def metric(self) -> str:
        return self.key.partition("@")[0]

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.qualifier})" if self.qualifier else self.title

    @property
    def in_prose(self) -> str:
        name = self.title.removesuffix(" x1000").removesuffix(" %")
        return (name if name.isupper() else name.lower()) + f" on {self.qualifier}" * bool(self.qualifier)

    @property
    def arrow(self) -> str:
        return _ARROWS[self.better]

    def show(self, value: float, sign: str = "") -> str:
        rounded = round(value * self.scale, self.digits)
        return f"{rounded:{sign}.{self.digits}f}" if rounded else f"{0:.{self.digits}f}"  # never "-0.00"

    def merit(self, value: float) -> float:
        """Higher for a better value."""
        return {"lower": -value, "higher": value, "nearer 1": -abs(value - 1), None: 0.0}[self.better]


_COLUMNS = (
    Column("kid", "KID x1000", "lower", "The kernel distance from the real images. Unbiased at any size.", 1000),
    Column("fid", "FID", "lower", "The Frechet distance from the real images. Few samples inflate it."),
    Column("sfid", "sFID", "lower", "FID on spatial features, which notice layout."),
    Column("is", "IS", "higher", "The Inception Score: clear and varied ImageNet objects."),
    Column("precision", "Precision", "higher", "The share of samples that lie near a real image.", digits=3),
    Column("recall", "Recall", "higher", "The share of real images that lie near a sample.", digits=3),
    Column("density", "Density", "higher", "How many real images a sample lies near; real ones score 1.", digits=3),
    Column(
        "coverage", "Coverage", "higher", "The share of real images with a sample among their neighbours.", digits=3
    ),
    Column("accuracy", "Accuracy %", "higher", "The share of samples that a judge puts in their own class.", 100, 1),
    Column(
        "subject_kept",
        "Subject kept %",
        "higher",
        "Of the clearer half of the first row's images, the share whose judged class is the same in this row. "
        "Refining should keep it high; steering changes subjects on purpose.",
        100,
        1,
    ),
    Column("variety", "Variety", "nearer 1", "The spread within classes, as a share of the real images'."),
    Column(
        "contrast", "Contrast", "nearer 1", "As a share of the real images': below 1 is washed out, above is burnt."
    ),
    Column("colour_cast", "Colour cast", "lower", "How far a class's mean colour is off, in levels of 255.", digits=1),
    Column("colour_spread", "Colour spread", "nearer 1", "The spread of mean colours, as a share of the real images'."),
)
# The I in their usual names stands for Inception.
_ON_OTHER_NETWORKS = {"fid": "FD", "kid": "KD x1000"}


def score_columns(scores: Scores) -> list[Column]:
    """Every column that such scores might have: each network's, and then the rest."""
    by_network = [
        _on_network(column, scores, network)
        for network in scores.networks
        for column in _COLUMNS
        if column.key in NETWORK_METRICS
    ]
    return by_network + [column for column in _COLUMNS if column.key not in NETWORK_METRICS]


def nearness_column(real: float | None) -> Column:
    meaning = (
        "How near the images are to the bank, in the guiding encoder's own view. Guidance pushes on this very score, "
        "so it shows that guidance acted, and not that the images are better."
    )
    qualifier = "guiding encoder's own view" + ("" if real is None else f"; real images {real:.3f}")
    return Column("nearness", "Nearness", None, meaning, digits=3, qualifier=qualifier)


def _on_network(column: Column, scores: Scores, network: str) -> Column:
    return replace(
        column,
        key=scores.key(column.key, network),
        title=column.title if network == "inception" else _ON_OTHER_NETWORKS.get(column.key, column.title),
        network=network,
        qualifier="" if scores.networks == ["inception"] else network,
    )
