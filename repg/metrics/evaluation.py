"""Scoring sets of images against one reference."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import processes
from ..encoders import Encoder, canonical_name, load_encoder
from ..errors import RepgError
from ..features import CachedFeatures, cached_features
from ..files import StrPath
from ..hardware import Hardware
from ..progress import Progress, silent
from ..settings import Evaluation
from ..sources import ImageSet, Labels, Run, open_images
from ..sources.arrays import stored_statistics
from .class_metrics import Judge, colour_cast, relative_spread
from .estimate import Estimate
from .fit_checks import check_count, check_sizes, reference_classes
from .frechet import Gaussian, frechet_distance
from .inception import Inception
from .inception_score import inception_score
from .kid import kernel_distance
from .precision_recall import neighbour_radii, precision_recall

METRICS = ("fid", "sfid", "is", "kid", "precision", "recall", "accuracy", "variety", "colour_cast", "colour_spread")
_JUDGES = ("timm:resnet50.a1_in1k", "timm:resnet18.a1_in1k")
_PUBLISHABLE = 50_000

log = logging.getLogger(__name__)


@dataclass
class Scores:
    network: str
    samples: int
    reference: int
    estimates: dict[str, Estimate] = field(default_factory=dict)
    judge: str | None = None
    notes: list[str] = field(default_factory=list)

    def __getitem__(self, metric: str) -> float:
        return self.estimates[metric].value

    def to_dict(self) -> dict[str, Any]:
        """Every metric and its standard error; None where one does not apply."""
        result: dict[str, Any] = {}
        for metric in METRICS:
            estimate = self.estimates.get(metric)
            result |= {metric: estimate and estimate.value, f"{metric}_error": estimate and estimate.error}
        return result | {name: getattr(self, name) for name in ("network", "judge", "samples", "reference", "notes")}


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
        judges = (
            _JUDGES
            if evaluation.judge is None
            else []
            if evaluation.judge == "none"
            else [canonical_name(evaluation.judge)]
        )
        used = {name.partition(".")[0] for name in guides if name}  # whatever the tag of its weights
        self.judge_name = next((name for name in judges if name.partition(".")[0] not in used), None)
        if judges and not self.judge_name:
            raise RepgError(
                f"{judges[0]} guided these images, so it cannot judge them. Choose another --judge, or none."
            )

    @cached_property
    def network(self) -> Inception | Encoder:
        if self.network_name == "inception":
            return Inception(self.evaluation.inception_weights, self.hardware.device)
        return load_encoder(self.network_name, hardware=self.hardware)

    def prepare(self, sizes: set[tuple[int, int]], labels: Labels | None, indexed: bool = True) -> None:
        """Raise or say now whatever would otherwise spoil the scores after hours of sampling or encoding."""
        check_sizes(sizes, self.reference)
        matches, note = self._match_classes(labels, indexed)
        if matches is None and note and note not in self._said:
            self._said.add(note)
            log.info(note)
        _ = self.network, matches is None or self._judge

    def _match_classes(self, labels: Labels | None, indexed: bool) -> tuple[Any, str | None]:
        if self.judge_name is None:
            return None, None
        matches, note = reference_classes(labels, self.reference.labels, indexed)
        if matches is None and self.evaluation.judge:
            raise RepgError(f"{note} Use class folders on both sides, or leave --judge out.")
        return matches, note

    def score(self, images: ImageSet) -> Scores:
        matches, note = self._match_classes(images.labels, isinstance(images, Run))
        own, real = self.features(images), self._reference_features
        for cached, name in ((own, images.name), (real, self.reference.name)):
            check_count(int(cached.readable.sum()), name)
        scores = processes.on_main(lambda: self._distances(images, own, real))
        if matches is not None and images.labels:
            labels = torch.from_numpy(matches[images.labels.indexes][own.readable])
            judged, judged_real = (
                cached_features(side, self._judge, progress=self.progress) for side in (images, self.reference)
            )
            scores.estimates |= processes.on_main(lambda: self._class_scores(judged, labels, judged_real))
            scores.judge = self.judge_name
        scores.notes += [note] if note else []
        return scores

    def features(self, images: ImageSet) -> CachedFeatures:
        return cached_features(images, self.network, progress=self.progress)

    def kernel_distance(self, features: Tensor) -> Estimate:
        return kernel_distance(self._for_products(features), self._real)

    def _distances(self, images: ImageSet, own: CachedFeatures, real: CachedFeatures) -> Scores:
        features, is_inception = own.read("features"), isinstance(self.network, Inception)
        scores = Scores(self.network_name, len(features), len(self._real))
        found, stored = scores.estimates, stored_statistics(images) if is_inception else {}
        for metric, layer, suffix in [("fid", "features", ""), ("sfid", "spatial", "_s")][: 1 + is_inception]:
            if fitted := _stored_gaussian(stored, layer, suffix, self.network):
                found[metric] = frechet_distance(fitted, self._gaussians[metric])
            else:
                rows = features if metric == "fid" else own.read(layer)
                found[metric] = frechet_distance(Gaussian.fit(rows), self._gaussians[metric], rows)
        if isinstance(self.network, Inception) and self.network.has_classifier:
            found["is"] = inception_score(own.read("logits"))
        elif is_inception:
            scores.notes.append("These Inception weights have no final layer, so there is no Inception Score.")
        found["kid"] = self.kernel_distance(features)
        found["precision"], found["recall"] = precision_recall(self._for_products(features), self._real, self._radii)
        if len(features) < _PUBLISHABLE and not stored:
            scores.notes.append(
                f"With {len(features):,} samples, FID is biased and not comparable with FID-50k. KID is unbiased."
            )
        if self.network_name in self.guides:
            scores.notes.append(
                f"{self.network_name} guided these images, so its scores flatter them. Use another --network."
            )
        return scores

    def _class_scores(self, own: CachedFeatures, labels: Tensor, real: CachedFeatures) -> dict[str, Estimate]:
        assert self.reference.labels
        real_labels = torch.from_numpy(self.reference.labels.indexes[real.readable])
        if not torch.isin(labels, real_labels).all():
            raise RepgError(f"A class has no readable image in {self.reference.name}. Mend it, or use --judge none.")
        features, real_features, colours, real_colours = (
            side.read(name) for name in ("features", "colour") for side in (own, real)
        )
        found = {
            "accuracy": Judge(real_features, real_labels).accuracy(features, labels),
            "variety": relative_spread(F.normalize(features), labels, F.normalize(real_features), real_labels),
            "colour_cast": colour_cast(colours, labels, real_colours, real_labels),
            "colour_spread": relative_spread(colours, labels, real_colours, real_labels),
        }
        return {metric: estimate for metric, estimate in found.items() if estimate}

    def _for_products(self, features: Tensor) -> Tensor:
        return (
            features.to(self.hardware.device) if self.hardware.device.type == "cuda" else features
        )  # MPS lacks float64

    @cached_property
    def _judge(self) -> Encoder:
        return load_encoder(str(self.judge_name), hardware=self.hardware, small_images=self.reference.is_small)

    @cached_property
    def _reference_features(self) -> CachedFeatures:
        return self.features(self.reference)

    @cached_property
    def _real(self) -> Tensor:
        return self._for_products(self._reference_features.read("features"))

    @cached_property
    def _radii(self) -> Tensor:
        return neighbour_radii(self._real)

    @cached_property
    def _gaussians(self) -> dict[str, Gaussian]:
        if not isinstance(self.network, Inception):
            return {"fid": Gaussian.fit(self._real.cpu())}
        stored, real = stored_statistics(self.reference), self._reference_features
        return {
            metric: _stored_gaussian(stored, layer, suffix, self.network) or Gaussian.fit(real.read(layer))
            for metric, layer, suffix in (("fid", "features", ""), ("sfid", "spatial", "_s"))
        }


def _stored_gaussian(stored: dict[str, Any], layer: str, suffix: str, network: Inception | Encoder) -> Gaussian | None:
    """ADM's batches hold statistics of the whole data set, which win over those of the images beside them."""
    if f"mu{suffix}" not in stored:
        return None
    mean, covariance, width = stored[f"mu{suffix}"], stored.get(f"sigma{suffix}"), network.widths[layer]
    if covariance is None or (mean.shape, covariance.shape) != ((width,), (width, width)):
        raise RepgError(f"The stored mu{suffix} and sigma{suffix} are not Inception's. Remove them from the file.")
    return Gaussian(torch.from_numpy(mean).double(), torch.from_numpy(covariance).double())
