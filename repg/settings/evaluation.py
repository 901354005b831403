"""The options of scoring."""

from collections.abc import Sequence
from dataclasses import dataclass

from .options import option


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How images are scored."""

    network: str | Sequence[str] = option(
        str, "The features to compare in: inception (the default) or an encoder. Repeatable.", "inception", many=True
    )
    inception_weights: str | None = option(str, "A local copy of torch-fidelity's Inception weights.")
    judge: str | None = option(str, "The encoder that judges classes, or 'none'. Default: timm:resnet50.a1_in1k.")
    resize_reference: bool = option(bool, "Crop and resize the reference to the samples' size.", False)

    @property
    def networks(self) -> list[str]:
        return [self.network] if isinstance(self.network, str) else list(self.network or ["inception"])
