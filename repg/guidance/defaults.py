"""The one place where guidance gets its defaults."""

from dataclasses import replace
from typing import Any, TypeVar

from ..banks.bank import Bank
from ..banks.choice import BankMaker
from ..banks.combining import join
from ..settings.guidance import Guidance
from ..sources import names_source
from ..system.errors import RepgError
from .rules import rule_named

Wanted = TypeVar("Wanted", bound=Guidance)


def settle(wanted: Wanted, maker: BankMaker, conditioned: bool) -> Wanted:
    """With its banks loaded and nothing left open. `conditioned`: the model is told its subject, by prompt or class.

    Settling again changes nothing.
    """
    bank, target = maker.make(wanted.prototypes), wanted.target
    if _is_photos(target, bank):
        photos = maker.make_to_suit(target, bank)
        if len(photos.classes) > 1:
            raise RepgError("The target's photos are in several classes. Give one folder of them.")
        target = photos.classes[0] if photos.classes[0] not in bank.classes else f"{photos.classes[0]} (target)"
        bank, aim = join([bank, replace(photos, classes=(target,))]), "resemble"
    else:
        aim = _suited_aim(wanted, bank, conditioned)
    if target not in (None, "nearest"):
        target = bank.classes[bank.class_list.find(target)]
    negatives = None if wanted.negatives is None else maker.make_to_suit(wanted.negatives, bank)
    rule, can_contrast = wanted.rule or "relative", len(bank.classes) > 1 or negatives is not None
    # With nothing to contrast with, that loss is a constant and would not guide at all.
    loss = (
        wanted.loss if callable(wanted.loss) or wanted.loss == "cosine" else "contrastive" if can_contrast else "cosine"
    )
    if negatives and loss != "contrastive":
        raise RepgError("Only the contrastive loss moves away from negatives. Use it, or leave them out.")
    if not isinstance(wanted.loss, str | None) and not callable(wanted.loss):
        raise RepgError("The loss must be contrastive, cosine, or a function of (features, targets).")
    defaults = rule_named(rule).defaults(wanted.aim or aim)
    left_open = {name: value for name, value in defaults.items() if getattr(wanted, name) is None}
    spent: dict[str, Any] = dict.fromkeys(("k", "select", "photo_weights", "photo_masks"))  # they are in the bank now
    return replace(
        wanted, prototypes=bank, target=target, negatives=negatives, rule=rule, loss=loss, **left_open, **spent
    )


def target_classes(settled: Guidance) -> list[int] | None:
    """The bank's classes, which seeds take in turn. None if each image goes toward what it is nearest."""
    bank: Bank = settled.prototypes
    if settled.target not in (None, "nearest"):
        return [bank.class_list.find(settled.target)]
    if settled.classes and not settled.target:
        return bank.class_list.select(settled.classes)
    # At high noise every image is nearest the same few classes, so there is no steering toward the nearest.
    return list(range(len(bank.classes))) if settled.aim in ("steer", "resemble") else None


def _suited_aim(wanted: Guidance, bank: Bank, conditioned: bool) -> str:
    if len(bank.classes) == 1 and bank.counts.all():  # photos, not words
        return "resemble"
    asks_for_class = wanted.target != "nearest" and bool(wanted.target or wanted.classes)
    return "steer" if asks_for_class and not conditioned else "refine"


def _is_photos(target: Any, bank: Bank) -> bool:
    """A class of the bank wins over a folder of the same name."""
    if not isinstance(target, str):
        return target is not None
    return target != "nearest" and bank.class_list.match(target) is None and names_source(target)
