"""Making a bank from images or their features."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..encoders import DEFAULT_ENCODER, Encoder, EncoderSpec, canonical_name, load_encoder
from ..encoders.extractor import EncoderExtractor
from ..encoders.features import CachedFeatures, cached_features
from ..settings.guidance import DEFAULT_K, DEFAULT_SELECTION, SELECTIONS
from ..settings.numbers import parse_weights
from ..sources import FeatureSet, Images, ImageSet, Labels, open_images, open_source
from ..system import limits, processes
from ..system.errors import RepgError
from ..system.files import StrPath
from ..system.hardware import Hardware
from ..system.progress import Progress, silent
from . import portraits
from .bank import Bank
from .class_statistics import class_layouts, gaussians
from .masked_photos import MaskedPhotos
from .selection import held_out, select_prototypes

_POOL_VALUES = 2**20  # 4 MB
_ENOUGH_HELD_OUT = 10
_AUTHORS_ENCODERS = {128: "mocov2", 256: "mocov3", 2048: "simsiam"}
_WIDTHS = {"dinov2-small": 384, "dinov2-base": 768, "dinov2-large": 1024} | {v: k for k, v in _AUTHORS_ENCODERS.items()}

log = logging.getLogger(__name__)


def build_bank(
    source: Images | FeatureSet,
    encoder: str | nn.Module | None = None,
    *,
    size: int | None = None,
    encoder_weights: StrPath | None = None,
    k: int | None = None,
    select: str | None = None,
    class_names: str | None = None,
    photo_weights: str | Sequence[float] | None = None,
    photo_masks: Images | None = None,
    cache: StrPath | None = None,
    thumbnails: bool = False,
    hardware: Hardware | None = None,
    progress: Progress = silent,
) -> Bank:
    """Embed a source of images, and keep up to `k` prototypes for each of its classes."""
    k, select = _checked(k, select)
    opened = open_source(source, class_names)
    if photo_masks is not None:
        opened = MaskedPhotos(open_images(opened), photo_masks)
    weights = None if photo_weights is None else _checked_weights(photo_weights, open_images(opened), k, select)
    if isinstance(opened, FeatureSet):
        spec = _spec_of_features(opened, encoder, size, encoder_weights)
        labels = opened.labels or Labels.from_names([opened.name] * opened.features.shape[0])
        bank, _ = _select(spec, opened.features, labels.classes, torch.from_numpy(labels.indexes), k, select)
    else:
        named = DEFAULT_ENCODER if encoder is None else encoder
        loaded = load_encoder(named, size, encoder_weights, hardware, opened.is_small)
        features = cached_features(opened, EncoderExtractor(loaded), cache, progress)
        bank = processes.on_main(lambda: _from_images(opened, features, loaded, k, select, weights))
    log.info(f"The labels come from {opened.labels.origin}." if opened.labels else f"{opened.name} is one class.")
    return replace(bank, saves_thumbnails=thumbnails)


def reselect(bank: Bank, k: int | None, select: str | None) -> Bank:
    """The bank that the same images give with another K or selection."""
    k, select = _checked(k or bank.k, select or bank.selection) if k or select else (bank.k, bank.selection)
    if (k, select) == (bank.k, bank.selection):
        return bank
    if bank.pool is None or bank.pool_labels is None or bank.weights is not None:
        raise RepgError(
            f"This bank was built with K={bank.k} and {bank.selection} selection, and keeps no other features. "
            "Give its images as --prototypes to choose again."
        )
    chosen, _ = _select(bank.encoder, bank.pool.numpy(), bank.classes, bank.pool_labels, k, select)
    # The images are gone, so each prototype takes the look of the old one of its class that is most like it.
    similarity = bank.space(chosen.prototypes) @ bank.space(bank.prototypes).T
    alike = similarity.masked_fill(chosen.labels[:, None] != bank.labels, -2).argmax(1)
    looks, textures = (None if kept is None else kept[alike] for kept in (bank.looks, bank.textures))
    of_classes = replace(chosen, colours=bank.colours, layouts=bank.layouts, image_side=bank.image_side)
    return replace(of_classes, looks=looks, textures=textures)


def _checked_weights(given: str | Sequence[float], images: ImageSet, k: int, select: str) -> Tensor:
    weights = parse_weights(given)
    if len(weights) != len(images):
        raise RepgError(f"There are {len(weights)} weights for {len(images)} photos. Give one for each.")
    if select == "mean" or (k < len(images) and not images.labels):
        raise RepgError(f"Weights need each photo to be a prototype. Use kmeans, with a K of {len(images)}.")
    return torch.tensor(weights)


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
    if scores := held_out(selection.sample, k, select):
        right, similarities = scores
        if len(classes) > 1:
            bank = replace(bank, accuracy=right.float().mean().item(), accuracy_images=len(right))
        if len(right) >= _ENOUGH_HELD_OUT:
            bank = replace(bank, nearness=torch.stack([similarities.mean(), similarities.std()]))
    if len(labels) * table.shape[1] <= _POOL_VALUES:
        bank = replace(bank, pool=torch.from_numpy(np.asarray(table[:], np.float32))[kept], pool_labels=labels[kept])
    return bank, chosen.places


def _from_images(
    images: ImageSet, features: CachedFeatures, encoder: Encoder, k: int, select: str, weights: Tensor | None
) -> Bank:
    named = images.labels or Labels.from_names([images.name] * len(images))
    used = features.readable & (True if weights is None else weights.numpy() > 0)
    present, indexes = np.unique(named.indexes[used], return_inverse=True)
    classes = tuple(named.classes[index] for index in present)
    if lost := sorted(set(named.classes) - set(classes)):
        log.warning("Left out %d classes with no readable image: %s", len(lost), ", ".join(lost))
    labels = torch.full((len(images),), -1)
    labels[used] = torch.from_numpy(indexes)
    with features.open() as group:
        bank, places = _select(encoder.spec, group["features"], classes, labels, k, select)
    thumbnails, looks = portraits.thumbnails_and_looks(images, places.tolist())
    return replace(
        bank,
        colours=gaussians(features.read("colour")[used[features.readable]] / 127.5 - 1, labels[used]),
        layouts=class_layouts(images, labels),
        looks=looks,
        textures=portraits.textures(images, places.tolist(), encoder) if len(classes) == 1 else None,
        weights=None if weights is None else weights[places],
        thumbnails=thumbnails,
        skipped=int((~features.readable).sum()),
        image_side=max(map(max, images.sizes())) if images.is_small else None,
    )


def _spec_of_features(
    features: FeatureSet, encoder: str | nn.Module | None, size: int | None, weights: StrPath | None
) -> EncoderSpec:
    """The encoder is not loaded: nothing in the file could show whether its weights are the ones that were used."""
    width = features.features.shape[1]
    if isinstance(encoder, nn.Module):
        loaded = load_encoder(encoder, size)
        spec, expected = loaded.spec, loaded.width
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
