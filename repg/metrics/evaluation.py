"""Scoring sets of images against one reference."""

import logging
from collections.abc import Sequence

import numpy as np

from ..encoders import canonical_name
from ..encoders.features import cached_features
from ..settings.evaluation import Evaluation
from ..sources import Images, ImageSet, Labels, Run, open_images
from ..system import processes
from ..system.errors import RepgError
from ..system.hardware import Hardware
from ..system.progress import Progress, silent
from .class_scorer import ClassScorer, choose_judge, has_guided
from .contrast import ContrastMeter, relative_contrast
from .estimate import Estimate
from .fit_checks import check_count, has_classes, reference_classes, shortfalls
from .network_scorer import NetworkScorer
from .reference import Reference
from .scores import Scores
from .views import readable_part

_PUBLISHABLE = 50_000

log = logging.getLogger(__name__)


def evaluate(
    samples: Images,
    reference: Images,
    evaluation: Evaluation | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Scores:
    """Score a run, or any source of images, against a reference."""
    images = open_images(samples)
    guides = [images.settings.get("encoder")] if isinstance(images, Run) else []
    evaluator = Evaluator(reference, evaluation or Evaluation(), guides, device, progress)
    check_count(len(images), images.name)
    evaluator.prepare(images.sizes(), images.labels, isinstance(images, Run))
    readable = readable_part(images, progress)
    scores = evaluator.score(readable)
    scores.notes = [f"{images.name}: {note}" for note in shortfalls(images, readable)] + scores.notes
    return scores


class Evaluator:
    """Holds the networks and all that depends on the reference alone. `guides` names the encoders that guided."""

    def __init__(
        self,
        reference: Images,
        evaluation: Evaluation,
        guides: Sequence[str | None],
        device: str | None,
        progress: Progress,
    ) -> None:
        self.reference = Reference(reference, evaluation.resize_reference, progress)
        self.evaluation, self.guides = evaluation, guides
        self._said: set[str] = set()
        hardware = Hardware.choose(device, "float32")
        names = dict.fromkeys(name if name == "inception" else canonical_name(name) for name in evaluation.networks)
        self.scorers = [
            NetworkScorer(name, self.reference, evaluation.inception_weights, hardware, progress) for name in names
        ]
        judge = choose_judge(evaluation.judge, guides)
        self.judge = ClassScorer(judge, self.reference, hardware, progress) if judge else None

    def prepare(self, sizes: set[tuple[int, int]], labels: Labels | None, indexed: bool, as_row: bool = False) -> None:
        """Raise or say now whatever would otherwise spoil the scores after hours of sampling or encoding.

        A row of a comparison may lack labels and still have use for a judge: to say whether it keeps its subjects.
        """
        self.reference.fit_to(sizes)
        matches, note = self._match_classes(labels, indexed)
        judged = matches is not None or (as_row and labels is None and has_classes(self.reference.labels))
        if note and not judged and self.evaluation.judge:
            raise RepgError(f"{note} Use class folders on both sides, or leave --judge out.")
        if note and matches is None and self.reference.images and note not in self._said:
            self._said.add(note)
            log.info(note)
        _ = [scorer.network for scorer in self.scorers], judged and self.judge and self.judge.network

    def score(self, images: ImageSet, baseline: ImageSet | None = None) -> Scores:
        """`images` must all be readable. A `baseline` has the same seeds, in the same order."""
        check_count(len(images), images.name)
        real = self.reference.readable
        first, *others = [scorer.name for scorer in self.scorers]
        scores = Scores(first, len(images), None if real is None else len(real), other_networks=others)
        scores.guides = [name for name in scores.networks if has_guided(name, self.guides)]
        for scorer in self.scorers:
            scores.estimates |= {scores.key(metric, scorer.name): e for metric, e in scorer.score(images).items()}
        if real is not None and (contrast := _contrast(images, real)):
            scores.estimates["contrast"] = contrast
        matches, note = self._match_classes(images.labels, isinstance(images, Run))
        if self.judge and matches is not None and images.labels:
            scores.estimates |= self.judge.score(images, matches[images.labels.indexes])
            scores.judge = self.judge.name
        if self.judge and baseline is not None and real is not None and has_classes(real.labels):
            scores.estimates["subject_kept"] = self.judge.subject_kept(images, baseline)
            scores.judge = self.judge.name
        scores.notes = self.reference.notes + _caveats(scores) + ([note] if note and real is not None else [])
        return scores

    def _match_classes(self, labels: Labels | None, indexed: bool) -> tuple[np.ndarray | None, str | None]:
        return reference_classes(labels, self.reference.labels, indexed) if self.judge else (None, None)


def _contrast(images: ImageSet, real: ImageSet) -> Estimate | None:
    own, theirs = (cached_features(side, ContrastMeter()) for side in (images, real))
    return processes.on_main(lambda: relative_contrast(own.read("contrast"), theirs.read("contrast")))


def _caveats(scores: Scores) -> list[str]:
    notes = []
    if "inception" in scores.networks and scores.key("is", "inception") not in scores.estimates:
        notes.append("These Inception weights have no final layer, so there is no Inception Score.")
    if scores.samples < _PUBLISHABLE and scores.estimates["fid"].influence is not None:
        frechet, kernel = ("FID", "KID") if "inception" in scores.networks else ("FD", "KD")
        advice = f" Prefer {kernel}." if "kid" in scores.estimates else ""
        notes.append(
            f"With {scores.samples:,} samples, {frechet} is biased and not comparable with {frechet}-50k.{advice}"
        )
    return notes + [f"{name} also guided, so its scores flatter the guided images." for name in scores.guides]
