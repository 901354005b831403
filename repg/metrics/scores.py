"""The scores of one set of images."""

from dataclasses import dataclass, field
from typing import Any

from .estimate import Estimate

# New ones go last, so that the columns of results.csv stay where they were.
METRICS = (
    *("fid", "sfid", "is", "kid", "precision", "recall", "accuracy", "variety", "colour_cast", "colour_spread"),
    *("contrast", "density", "coverage", "subject_kept"),
)
NETWORK_METRICS = ("fid", "sfid", "is", "kid", "precision", "recall", "density", "coverage")


@dataclass
class Scores:
    network: str
    samples: int
    reference: int | None  # unknown if it is only statistics
    estimates: dict[str, Estimate] = field(default_factory=dict)
    judge: str | None = None
    notes: list[str] = field(default_factory=list)
    other_networks: list[str] = field(default_factory=list)
    guides: list[str] = field(default_factory=list)  # the networks that also guided

    def __getitem__(self, metric: str) -> float:
        return self.estimates[metric].value

    @property
    def networks(self) -> list[str]:
        return [self.network, *self.other_networks]

    def key(self, metric: str, network: str) -> str:
        """Where `estimates` has a network's score: "kid" for the first network, and "kid@dinov2-small" for another."""
        return metric if network == self.network else f"{metric}@{network}"

    @property
    def possible_keys(self) -> list[str]:
        return [*METRICS, *(self.key(metric, name) for name in self.other_networks for metric in NETWORK_METRICS)]

    def to_dict(self) -> dict[str, Any]:
        """Every metric and its standard error; None where one does not apply."""
        result: dict[str, Any] = {}
        for key in self.possible_keys:
            estimate = self.estimates.get(key)
            result |= {key: estimate and estimate.value, f"{key}_error": estimate and estimate.error}
        described = ("network", "networks", "judge", "samples", "reference", "notes")
        return result | {name: getattr(self, name) for name in described}
