"""Making a bank from images or their features."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import ImageOps
from torch import Tensor

from ..encoders import DEFAULT_ENCODER, Encoder, EncoderSpec, canonical_name, load_encoder
from ..encoders.extractor import EncoderExtractor
from ..encoders.features import CachedFeatures, cached_features, decoding_threads
from ..settings.run import DEFAULT_K, DEFAULT_SELECTION, SELECTIONS
from ..sources import FeatureSet, ImageSet, Labels, open_source
from ..system import limits, processes
from ..system.errors import RepgError
from ..system.files import StrPath
from ..system.hardware import Hardware
from ..system.progress import Progress, silent
from .bank import Bank
from .selection import held_out_accuracy, select_prototypes

_POOL_VALUES = 2**20  # 4 MB
_AUTHORS_ENCODERS = {128: "mocov2", 256: "mocov3", 2048: "simsiam"}
_WIDTHS = {"dinov2-small": 384, "dinov2-base": 768, "dinov2-large": 1024} | {v: k for k, v in _AUTHORS_ENCODERS.items()}

log = logging.getLogger(__name__)


def build_bank(
    source: StrPath | ImageSet | FeatureSet,
    encoder: str | Encoder | None = None,
    *,
    size: int | None = None,
    encoder_weights: StrPath | None = None,
    k: int | None = None,
    select: str | None = None,
    class_names: str | None = None,
    cache: StrPath | None = None,
    thumbnails: bool = True,
    hardware: Hardware | None = None,
    progress: Progress = silent,
) -> Bank:
    """Embed a source of images, and keep up to `k` prototypes for each of its classes."""
    k, select = _checked(k, select)
    opened = open_source(source, class_names)
    if isinstance(opened, FeatureSet):
        spec = _spec_of_features(opened, encoder, size, encoder_weights)
        labels = opened.labels or Labels.from_names([opened.name] * opened.features.shape[0])
        return _select(spec, opened.features, labels.classes, torch.from_numpy(labels.indexes), k, select)[0]
    if not isinstance(encoder, Encoder):
        encoder = load_encoder(encoder or DEFAULT_ENCODER, size, encoder_weights, hardware, opened.is_small)
    features, spec = cached_features(opened, EncoderExtractor(encoder), cache, progress), encoder.spec
    return processes.on_main(lambda: _from_images(opened, features, spec, k, select, thumbnails))


def reselect(bank: Bank, k: int | None, select: str | None) -> Bank:
    """The bank that the same images give with another K or selection."""
    k, select = _checked(k or bank.k, select or bank.selection) if k or select else (bank.k, bank.selection)
    if (k, select) == (bank.k, bank.selection):
        return bank
    if bank.pool is None or bank.pool_labels is None:
        raise RepgError(
            f"This bank was built with K={bank.k} and {bank.selection} selection, and keeps no other features. "
            "Give its images as --prototypes to choose again."
        )
    chosen, _ = _select(bank.encoder, bank.pool.numpy(), bank.classes, bank.pool_labels, k, select)
    return replace(chosen, colours=bank.colours)


def _checked(k: int | None, select: str | None) -> tuple[int, str]:
    k, select = DEFAULT_K if k is None else k, select or DEFAULT_SELECTION
    if not 1 <= k <= limits.PROTOTYPES_PER_CLASS:
        raise RepgError(
            f"K cannot be {k}. Give from 1 to the limit of {limits.PROTOTYPES_PER_CLASS:,} prototypes a class."
        )
    if select not in SELECTIONS:
        raise RepgError(f"There is no selection {select!r}. Use one of: {', '.join(SELECTIONS)}.")
    return k, select


def _select(
    spec: EncoderSpec, table: Any, classes: tuple[str, ...], labels: Tensor, k: int, select: str
) -> tuple[Bank, Tensor]:
    """The bank, and for each prototype the row that it is or most resembles."""
    limits.check(table.shape[1], limits.FEATURE_WIDTH, "The feature width", "Use another encoder.")
    selection = select_prototypes(table, labels, k, select)
    chosen, kept = selection.prototypes, labels >= 0
    bank = Bank(spec, classes, chosen.features, chosen.labels, labels[kept].bincount(), selection.space, select, k)
    if score := held_out_accuracy(selection.sample, k, select):
        bank = replace(bank, accuracy=score[0], accuracy_images=score[1])
    if len(labels) * table.shape[1] <= _POOL_VALUES:
        bank = replace(bank, pool=torch.from_numpy(np.asarray(table[:], np.float32))[kept], pool_labels=labels[kept])
    return bank, chosen.places


def _from_images(
    images: ImageSet, features: CachedFeatures, spec: EncoderSpec, k: int, select: str, thumbnails: bool
) -> Bank:
    named = images.labels or Labels.from_names([images.name] * len(images))
    present, indexes = np.unique(named.indexes[features.readable], return_inverse=True)
    classes = tuple(named.classes[index] for index in present)
    if lost := sorted(set(named.classes) - set(classes)):
        log.warning("Left out %d classes with no readable image: %s", len(lost), ", ".join(lost))
    labels = torch.full((len(images),), -1)
    labels[features.readable] = torch.from_numpy(indexes)
    with features.open() as group:
        bank, places = _select(spec, group["features"], classes, labels, k, select)
    return replace(
        bank,
        colours=_colour_statistics(features.read("colour") / 127.5 - 1, labels[labels >= 0]),
        thumbnails=_thumbnails(images, places.tolist()) if thumbnails else None,
        skipped=int((~features.readable).sum()),
    )


def _colour_statistics(colours: Tensor, labels: Tensor) -> Tensor:
    groups = colours[labels.argsort()].split(labels.bincount().tolist())
    return torch.stack([torch.cat([group.mean(0, keepdim=True), group.T.cov(correction=0)]) for group in groups])


def _thumbnails(images: ImageSet, places: list[int]) -> Tensor:
    side = 64 if len(places) <= 1000 else 32
    with decoding_threads() as pool:
        fitted = pool.map(lambda place: ImageOps.fit(images.read(place, side), (side, side)), places)
        return torch.from_numpy(np.stack([np.asarray(image) for image in fitted]))


def _spec_of_features(
    features: FeatureSet, encoder: str | Encoder | None, size: int | None, weights: StrPath | None
) -> EncoderSpec:
    """The encoder is not loaded: nothing in the file could show whether its weights are the ones that were used."""
    width = features.features.shape[1]
    if isinstance(encoder, Encoder):
        spec, expected = encoder.spec, encoder.width
    elif name := encoder or _AUTHORS_ENCODERS.get(width):
        spec = EncoderSpec(canonical_name(name), size, own_weights=weights is not None)
        expected = _WIDTHS.get(spec.name, width)
    else:
        raise RepgError(f"{features.name} holds {width}-wide features, not images. Name their encoder with --encoder.")
    if width != expected:
        raise RepgError(
            f"{features.name} holds {width}-wide features and {spec.name} gives {expected}. Name their own encoder."
        )
    return spec
