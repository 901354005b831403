"""The scores that need a judge, which learns the classes from a labelled reference."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..encoders import canonical_name, load_encoder
from ..encoders.extractor import EncoderExtractor
from ..encoders.features import CachedFeatures, cached_features
from ..sources import ImageSet
from ..system import processes
from ..system.errors import RepgError
from ..system.hardware import Hardware
from ..system.progress import Progress
from .class_metrics import Judge, colour_cast, relative_spread
from .estimate import Estimate
from .reference import Reference

_JUDGES = ("timm:resnet50.a1_in1k", "timm:resnet18.a1_in1k")


def has_guided(name: str, guides: Sequence[str | None]) -> bool:
    """Whatever the tag of its weights."""
    return name.partition(".")[0] in {guide.partition(".")[0] for guide in guides if guide}


def choose_judge(asked: str | None, guides: Sequence[str | None]) -> str | None:
    if asked == "none":
        return None
    candidates = [canonical_name(asked)] if asked else _JUDGES
    for name in candidates:
        if not has_guided(name, guides):
            return name
    raise RepgError(f"{candidates[0]} guided these images, so it cannot judge them. Choose another --judge, or none.")


class ClassScorer:
    def __init__(self, name: str, reference: Reference, hardware: Hardware, progress: Progress) -> None:
        self.name, self.reference, self.hardware, self.progress = name, reference, hardware, progress

    @cached_property
    def network(self) -> EncoderExtractor:
        assert self.reference.images
        small = self.reference.images.is_small
        return EncoderExtractor(load_encoder(self.name, hardware=self.hardware, small_images=small))

    def score(self, images: ImageSet, labels: np.ndarray) -> dict[str, Estimate]:
        """`labels` gives each image's class among the reference's."""
        own = self._features(images)
        return processes.on_main(lambda: self._estimates(own, torch.from_numpy(labels[own.readable])))

    def subject_kept(self, images: ImageSet, baseline: ImageSet) -> Estimate:
        after, before = self._features(images), self._features(baseline)
        return processes.on_main(lambda: self._judge.agreement(after.read("features"), before.read("features")))

    def _features(self, images: ImageSet) -> CachedFeatures:
        _ = self._real  # every process helps to compute them, and only the main one goes on to use them
        return cached_features(images, self.network, progress=self.progress)

    def _estimates(self, own: CachedFeatures, labels: Tensor) -> dict[str, Estimate]:
        real, real_labels = self._real
        if not torch.isin(labels, real_labels).all():
            raise RepgError(f"A class has no readable image in {self.reference.name}. Mend it, or use --judge none.")
        features, real_features = own.read("features"), real.read("features")
        colours = own.read("colour"), labels, real.read("colour"), real_labels
        found = {
            "accuracy": self._judge.accuracy(features, labels),
            "variety": relative_spread(F.normalize(features), labels, F.normalize(real_features), real_labels),
            "colour_cast": colour_cast(*colours),
            "colour_spread": relative_spread(*colours),
        }
        return {metric: estimate for metric, estimate in found.items() if estimate}

    @cached_property
    def _real(self) -> tuple[CachedFeatures, Tensor]:
        images = self.reference.readable
        assert images and images.labels
        features = cached_features(images, self.network, progress=self.progress)
        return features, torch.from_numpy(images.labels.indexes[features.readable])

    @cached_property
    def _judge(self) -> Judge:
        features, labels = self._real
        return Judge(features.read("features"), labels)
