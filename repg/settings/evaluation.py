"""The options of scoring."""

from dataclasses import dataclass

from .options import option


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How images are scored."""

    network: str = option(str, "The features to compare in: inception (the default) or an encoder.", "inception")
    inception_weights: str | None = option(str, "A local copy of torch-fidelity's Inception weights.")
    judge: str | None = option(str, "The encoder that judges classes, or 'none'. Default: timm:resnet50.a1_in1k.")
