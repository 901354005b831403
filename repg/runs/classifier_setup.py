"""The classifier baseline that a plan asks for, with ADM's and ProG's own defaults."""

from pathlib import Path

import torch
from torch import Tensor

from ..models import Model, load_classifier
from ..sampling.classifier_guidance import ClassifierGuidance
from ..sources.containers import open_arrays, reading
from ..system.errors import RepgError
from .plan import Plan

_CLASSIFIER_SCALES = {64: 1.0, 128: 0.5, 256: 1.0, 512: 4.0}


def classifier_guidance(plan: Plan, model: Model) -> ClassifierGuidance:
    settings, size, unconditional = plan.settings, model.shape[-1], not plan.model.classes
    classifier = load_classifier(settings.classifier, size, plan.hardware)
    if classifier.classes != len(plan.classes):
        raise RepgError(
            f"The classifier has {classifier.classes} classes, not {len(plan.classes)}. Name them with --class-names."
        )
    scale, decay = 10.0 if unconditional else _CLASSIFIER_SCALES.get(size, 1.0), 0.96 if size <= 64 else 0.94
    similarity = None
    if settings.class_similarity:
        scale = 0.3 if size <= 64 else scale
        similarity = _read_similarity(Path(settings.class_similarity), classifier.classes).to(plan.hardware.device)
    return ClassifierGuidance(
        classifier,
        model.sigmas,
        scale if settings.classifier_scale is None else settings.classifier_scale,
        settings.classifier_methods,
        similarity,
        decay if settings.prog_decay is None else settings.prog_decay,
        unconditional,
    )


def _read_similarity(path: Path, classes: int) -> Tensor:
    with reading(path):
        matrix = torch.from_numpy(open_arrays(path)["arr_0"][...]).float()
    if matrix.shape != (classes, classes) or not (matrix.sum(1) > 0).all():
        raise RepgError(
            f"{path} is not a {classes} x {classes} matrix whose rows have positive sums. Give ProG's own file."
        )
    return matrix
