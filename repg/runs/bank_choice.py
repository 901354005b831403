"""The bank that a run's settings ask for: a file, a shipped one, or one made on the spot."""

from pathlib import Path

from ..banks.bank import Bank, load_bank
from ..banks.build import build_bank, reselect
from ..banks.header import is_bank
from ..encoders import canonical_name
from ..labels.classes import are_numbers
from ..models import ModelCard
from ..settings.run import Settings
from ..sources import FeatureSet, ImageSet, open_source
from ..system.errors import RepgError
from ..system.files import digest
from ..system.hardware import Hardware
from ..system.progress import Progress


def choose_bank(settings: Settings, model: ModelCard, hardware: Hardware, progress: Progress) -> tuple[Bank, str]:
    """And its identity. One made here is known by what it was made from, since its rounding varies by machine."""
    source = _source(settings, model)
    if isinstance(source, Bank):
        _check_encoder(settings, source)
        bank = reselect(source, settings.k, settings.select)
        return bank, source.identity if bank is source else digest(source.identity, bank.k, bank.selection)
    bank = build_bank(
        source,
        settings.encoder,
        size=settings.size,
        encoder_weights=settings.encoder_weights,
        k=settings.k,
        select=settings.select,
        thumbnails=False,
        hardware=hardware,
        progress=progress,
    )
    labels = source.labels and source.labels.indexes.tolist()
    return bank, digest(source.fingerprint, labels, bank.classes, bank.encoder, bank.k, bank.selection)


def bank_classes(settings: Settings, model: ModelCard) -> tuple[str, ...]:
    """The bank's classes, without the encoder that building it would take."""
    source = _source(settings, model)
    if isinstance(source, Bank):
        return source.classes
    return source.labels.classes if source.labels else (source.name,)


def _source(settings: Settings, model: ModelCard) -> Bank | ImageSet | FeatureSet:
    source = settings.prototypes or model.bank
    if source is None:
        raise RepgError(f"No shipped bank suits {model.name}. Give --prototypes a bank or images, or use --strength 0.")
    if isinstance(source, Bank):
        return source
    if isinstance(source, str) and (is_bank(source) or not Path(source).expanduser().exists()):
        return load_bank(source)
    opened = open_source(source)
    return open_source(opened, settings.class_names) if opened.labels and are_numbers(opened.labels.classes) else opened


def _check_encoder(settings: Settings, bank: Bank) -> None:
    spec = bank.encoder
    other_name = settings.encoder and canonical_name(settings.encoder) != spec.name
    if other_name or (spec.size and settings.size not in (None, spec.size)):
        raise RepgError(
            f"The bank does not fit the encoder: it was built with {spec.name} at {spec.size} px. "
            f"Give --prototypes your images, or a bank built with {settings.encoder or spec.name} at that size."
        )
