"""Scoring sets of images against one reference."""

import logging
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..encoders import canonical_name, load_encoder
from ..encoders.extractor import EncoderExtractor
from ..encoders.features import CachedFeatures, cached_features
from ..settings.evaluation import Evaluation
from ..sources import ImageSet, Labels, Run, open_images
from ..sources.arrays import stored_statistics
from ..system import processes
from ..system.errors import RepgError
from ..system.files import StrPath
from ..system.hardware import Hardware
from ..system.progress import Progress, silent
from .class_metrics import Judge, colour_cast, relative_spread
from .contrast import ContrastMeter, relative_contrast
from .distances import Distances, Statistics
from .estimate import Estimate
from .fit_checks import check_count, check_sizes, reference_classes
from .inception import Inception
from .inception_score import inception_score
from .scores import Scores

_JUDGES = ("timm:resnet50.a1_in1k", "timm:resnet18.a1_in1k")
_PUBLISHABLE = 50_000

log = logging.getLogger(__name__)


def evaluate(
    samples: StrPath | ImageSet,
    reference: StrPath | ImageSet,
    evaluation: Evaluation | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Scores:
    """Score a run, or any source of images, against a reference."""
    images = open_images(samples)
    guides = [images.settings.get("encoder")] if isinstance(images, Run) else []
    evaluator = Evaluator(open_images(reference), evaluation or Evaluation(), guides, device, progress)
    check_count(len(images), images.name)
    evaluator.prepare(images.sizes(), images.labels, isinstance(images, Run))
    return evaluator.score(images)


class Evaluator:
    """Holds the networks and all that depends on the reference alone. `guides` names the encoders that guided."""

    def __init__(
        self,
        reference: ImageSet,
        evaluation: Evaluation,
        guides: Sequence[str | None],
        device: str | None,
        progress: Progress,
    ) -> None:
        check_count(len(reference), reference.name)
        self.reference, self.evaluation, self.guides, self.progress = reference, evaluation, guides, progress
        self._said: set[str] = set()
        self.hardware = Hardware.choose(device, "float32")
        self.network_name = "inception" if evaluation.network == "inception" else canonical_name(evaluation.network)
        self.judge_name = _choose_judge(evaluation.judge, guides)

    @cached_property
    def network(self) -> Inception | EncoderExtractor:
        if self.network_name == "inception":
            return Inception(self.evaluation.inception_weights, self.hardware.device)
        return EncoderExtractor(load_encoder(self.network_name, hardware=self.hardware))

    def prepare(self, sizes: set[tuple[int, int]], labels: Labels | None, indexed: bool = True) -> None:
        """Raise or say now whatever would otherwise spoil the scores after hours of sampling or encoding."""
        check_sizes(sizes, self.reference)
        matches, note = self._match_classes(labels, indexed)
        if matches is None and note and note not in self._said:
            self._said.add(note)
            log.info(note)
        _ = self.network, matches is None or self._judge

    def _match_classes(self, labels: Labels | None, indexed: bool) -> tuple[np.ndarray | None, str | None]:
        if self.judge_name is None:
            return None, None
        matches, note = reference_classes(labels, self.reference.labels, indexed)
        if matches is None and self.evaluation.judge:
            raise RepgError(f"{note} Use class folders on both sides, or leave --judge out.")
        return matches, note

    def score(self, images: ImageSet) -> Scores:
        matches, note = self._match_classes(images.labels, isinstance(images, Run))
        own, real = self._features(images), self._reference_features
        scores = Scores(self.network_name, int(own.readable.sum()), int(real.readable.sum()))
        scores.estimates = processes.on_main(lambda: self._distribution_scores(images, own))
        if contrast := self._contrast(images):
            scores.estimates["contrast"] = contrast
        if matches is not None and images.labels:
            labels = torch.from_numpy(matches[images.labels.indexes][own.readable])
            judged = [cached_features(side, self._judge, progress=self.progress) for side in (images, self.reference)]
            scores.estimates |= processes.on_main(lambda: self._class_scores(labels, *judged))
            scores.judge = self.judge_name
        scores.notes = self._caveats(scores) + ([note] if note else [])
        return scores

    def kid_of_parts(self, images: ImageSet, parts: int) -> list[Estimate]:
        """For each of several equal, consecutive parts of `images`."""
        cached, _ = self._features(images), self._reference_features
        return processes.on_main(lambda: [self._distances.kid(part) for part in cached.read("features").chunk(parts)])

    def _features(self, images: ImageSet) -> CachedFeatures:
        cached = cached_features(images, self.network, progress=self.progress)
        check_count(int(cached.readable.sum()), images.name)
        return cached

    def _contrast(self, images: ImageSet) -> Estimate | None:
        own, real = (cached_features(side, ContrastMeter()) for side in (images, self.reference))
        return processes.on_main(lambda: relative_contrast(own.read("contrast"), real.read("contrast")))

    def _distribution_scores(self, images: ImageSet, features: CachedFeatures) -> dict[str, Estimate]:
        found = self._distances.to(features, self._stored(images))
        if isinstance(self.network, Inception) and self.network.has_classifier:
            found["is"] = inception_score(features.read("logits"))
        return found

    def _class_scores(self, labels: Tensor, own: CachedFeatures, real: CachedFeatures) -> dict[str, Estimate]:
        assert self.reference.labels
        real_labels = torch.from_numpy(self.reference.labels.indexes[real.readable])
        if not torch.isin(labels, real_labels).all():
            raise RepgError(f"A class has no readable image in {self.reference.name}. Mend it, or use --judge none.")
        features, real_features = own.read("features"), real.read("features")
        colours = own.read("colour"), labels, real.read("colour"), real_labels
        found = {
            "accuracy": Judge(real_features, real_labels).accuracy(features, labels),
            "variety": relative_spread(F.normalize(features), labels, F.normalize(real_features), real_labels),
            "colour_cast": colour_cast(*colours),
            "colour_spread": relative_spread(*colours),
        }
        return {metric: estimate for metric, estimate in found.items() if estimate}

    def _caveats(self, scores: Scores) -> list[str]:
        notes, name = [], self.network_name
        if name == "inception" and "is" not in scores.estimates:
            notes.append("These Inception weights have no final layer, so there is no Inception Score.")
        if scores.samples < _PUBLISHABLE and scores.estimates["fid"].influence is not None:
            notes.append(f"With {scores.samples:,} samples, FID is biased and not comparable with FID-50k. Prefer KID.")
        if name in self.guides:
            notes.append(f"{name} guided these images, so its scores flatter them. Use another --network.")
        return notes

    def _stored(self, images: ImageSet) -> Statistics:
        return stored_statistics(images) if self.network_name == "inception" else {}

    @cached_property
    def _judge(self) -> EncoderExtractor:
        small = self.reference.is_small
        return EncoderExtractor(load_encoder(str(self.judge_name), hardware=self.hardware, small_images=small))

    @cached_property
    def _reference_features(self) -> CachedFeatures:
        return self._features(self.reference)

    @cached_property
    def _distances(self) -> Distances:
        return Distances(
            self._reference_features, self._stored(self.reference), self.network.widths, self.hardware.device
        )


def _choose_judge(asked: str | None, guides: Sequence[str | None]) -> str | None:
    if asked == "none":
        return None
    used = {name.partition(".")[0] for name in guides if name}  # whatever the tag of its weights
    candidates = [canonical_name(asked)] if asked else _JUDGES
    for name in candidates:
        if name.partition(".")[0] not in used:
            return name
    raise RepgError(f"{candidates[0]} guided these images, so it cannot judge them. Choose another --judge, or none.")
