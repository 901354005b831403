"""The bank that a user asks for: a file, a shipped one, or one made from images on the spot."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from ..encoders import canonical_name, load_encoder, reload_encoder
from ..labels.classes import are_numbers
from ..settings.guidance import BankOptions
from ..sources import FeatureSet, ImageSet, Labels, names_source, open_images, open_source
from ..system.errors import RepgError
from ..system.files import digest, path_hash
from ..system.hardware import Hardware
from ..system.progress import Progress, silent
from .bank import Bank, load_bank
from .build import build_bank, reselect
from .combining import join
from .header import is_bank
from .masked_photos import MaskedPhotos


@dataclass(frozen=True)
class BankMaker:
    options: BankOptions
    hardware: Hardware | None = None
    small_images: bool = False  # the model's are, so the encoder need not look at many pixels
    progress: Progress = silent

    def make(self, given: Any) -> Bank:
        source, options = self._open(given), self.options
        if isinstance(source, Bank):
            return self._adjusted(source)
        if options.photo_masks is not None:
            source = MaskedPhotos(open_images(source), options.photo_masks)
        choices: dict[str, Any] = options.values(BankOptions) | {"class_names": None, "photo_masks": None}
        if self.small_images and options.encoder is None and isinstance(source, ImageSet):
            choices["encoder"] = load_encoder(size=options.size, hardware=self.hardware, small_images=True)
        bank = build_bank(source, hardware=self.hardware, progress=self.progress, **choices)
        return _made_from(source, bank)

    def make_to_suit(self, given: Any, first: Bank) -> Bank:
        """A second bank. Images are embedded just as the first bank's were."""
        source, options = open_bank_or_images(given), self.options
        if isinstance(source, Bank):
            return source
        encoder = reload_encoder(
            first.encoder, options.encoder, options.encoder_weights, self.hardware, self.small_images
        )
        return _made_from(source, build_bank(source, encoder, progress=self.progress))

    def classes(self, given: Any) -> tuple[str, ...]:
        """Without the encoder that building the bank would take."""
        source = self._open(given)
        if isinstance(source, Bank):
            return source.classes
        return source.labels.classes if source.labels else (source.name,)

    def _open(self, given: Any) -> Bank | ImageSet | FeatureSet:
        source, names = open_bank_or_images(given), self.options.class_names
        if isinstance(source, Bank):
            if not (names and are_numbers(source.classes)):
                return source
            return replace(source, classes=Labels(source.classes, source.labels.numpy()).renamed(names).classes)
        return open_source(source, names) if source.labels and are_numbers(source.labels.classes) else source

    def _adjusted(self, bank: Bank) -> Bank:
        spec, options = bank.encoder, self.options
        if options.photo_weights or options.photo_masks is not None:
            raise RepgError("A finished bank keeps no photos to weight or mask. Give the photos as --prototypes.")
        other_name = isinstance(options.encoder, str) and canonical_name(options.encoder) != spec.name
        if other_name or (spec.size and options.size not in (None, spec.size)):
            asked = options.encoder if other_name else spec.name
            raise RepgError(
                f"The bank does not fit the encoder: it was built with {spec.name} at {spec.size} px. "
                f"Give --prototypes your images, or a bank built with {asked} at {options.size or spec.size} px."
            )
        chosen = reselect(bank, options.k, options.select)
        if chosen is not bank:
            chosen = replace(chosen, origin=digest(bank.identity, chosen.k, chosen.selection))
        if spec.weights_hash is None and (options.size or options.encoder_weights):
            # Features from elsewhere do not say which encoder to guide with, so that choice is part of the bank.
            weights = options.encoder_weights and path_hash(Path(options.encoder_weights))
            spec = replace(spec, size=spec.size or options.size)
            chosen = replace(chosen, encoder=spec, origin=digest(chosen.identity, spec.size, weights))
        return chosen


def open_bank_or_images(given: Any) -> Bank | ImageSet | FeatureSet:
    if given is None:
        raise RepgError("No shipped bank suits this model. Give --prototypes a bank or photos to guide toward.")
    if isinstance(given, Bank):
        return given
    if isinstance(given, str | os.PathLike) and (is_bank(given) or not names_source(given)):
        return load_bank(given)
    return open_source(given)


def combine_banks(banks: Sequence[Any], encoder: nn.Module | None = None) -> Bank:
    """One bank of all their prototypes. Images among them are embedded to suit the first bank."""
    if not isinstance(banks, list | tuple) or not banks:
        raise RepgError("There is nothing to combine. Give a list of banks, or of a bank and images.")
    maker = BankMaker(BankOptions(encoder=encoder))
    first = maker.make(banks[0])
    return join([first, *(maker.make_to_suit(other, first) for other in banks[1:])])


def _made_from(source: ImageSet | FeatureSet, bank: Bank) -> Bank:
    """Known by what it was made from, since its rounding varies by machine."""
    labels = source.labels and source.labels.indexes.tolist()
    facts = [source.fingerprint, labels, bank.classes, bank.encoder, bank.k, bank.selection]
    facts += [] if bank.layouts is None else ["layouts"]
    return replace(bank, origin=digest(*facts, *([] if bank.weights is None else bank.weights.tolist())))
