"""The guide: what is wanted, with its networks loaded."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from ..banks.bank import Bank
from ..banks.choice import BankMaker
from ..encoders import Encoder, reload_encoder
from ..labels.classes import describe
from ..models.vae import as_vae
from ..settings.guidance import Guidance
from ..settings.numbers import parse_range
from ..system.errors import RepgError, explained
from ..system.hardware import Hardware
from .defaults import settle, target_classes
from .masks import read_mask
from .rules import rule_named
from .schedule import EVERYWHERE, Multistep, Range, Schedule
from .targets import Targets
from .trajectory import Trajectory
from .vae_decoders import decoder_for


class Guide:
    """It never changes, so one guide serves any number of batches, schedules and samplers.

    `options` are the fields of `Guidance`. `conditioned` says that the model is told its subject, by a prompt or a
    class, and `small_images` that it draws at most 64 pixels a side.
    """

    @torch.inference_mode(False)  # autograd refuses tensors made in inference mode, so all are copied outside it
    def __init__(
        self,
        prototypes: Any,
        classes: str | Sequence[str] = (),
        *,
        vae: Any = None,
        conditioned: bool = False,
        small_images: bool = False,
        hardware: Hardware | None = None,
        **options: Any,
    ) -> None:
        wanted = Guidance.of(prototypes=prototypes, classes=classes, **options)
        self.wanted = wanted = settle(wanted, BankMaker(wanted, hardware, small_images), conditioned)
        self.bank: Bank = wanted.prototypes
        self.classes = target_classes(wanted)
        self.mask = None if wanted.mask is None else read_mask(wanted.mask)
        self.encoder = reload_encoder(self.bank.encoder, wanted.encoder, wanted.encoder_weights, hardware, small_images)
        for bank in filter(None, (self.bank, wanted.negatives)):
            _check_fits(bank, self.encoder)
        self.device = self.encoder.hardware.device
        decoder = decoder_for(as_vae(vae), wanted.decoder, self.encoder.hardware)
        self.rule = rule_named(wanted.rule)(wanted, self.encoder, decoder)

    @property
    def target_in_words(self) -> str:
        names = [describe(self.bank.classes[label]) for label in dict.fromkeys(self.classes or ())]
        if len(names) > 3:
            return f"{len(names):,} classes in turn"
        return ", ".join(names) or "whatever each image is nearest"

    def begin(
        self,
        seeds: Iterable[int],
        sigmas: Iterable[float],
        classes: Sequence[str | int] | None = None,
        limits: Range = EVERYWHERE,
        multistep: Multistep = None,
    ) -> Trajectory:
        """For one batch, with a seed for each image, and its whole falling schedule.

        Seed s takes entry s mod n of the guide's n classes, unless `classes` names one for each image. No step that
        starts outside `limits` is guided. `multistep` is for a sampler that extrapolates x0 from earlier steps: "ode"
        for DPM-Solver++(2M), and "sde" if it also adds noise.
        """
        with explained("The seeds must be whole numbers from 0", "Give one for each image."):
            seeds = [int(np.uint64(operator.index(seed))) for seed in seeds]
        if classes is None:
            chosen = self.classes and [self.classes[seed % len(self.classes)] for seed in seeds]
        else:
            chosen = [self.bank.class_list.find(str(name)) for name in classes]
        if not seeds or len(chosen or seeds) != len(seeds):
            raise RepgError("Guidance needs one seed for each image, and one class if any. Give as many of each.")
        window = parse_range(self.wanted.window) if self.wanted.window else None
        targets = Targets.draw(seeds, chosen, self.bank, self.device)
        return Trajectory(self.rule, targets, Schedule(sigmas, multistep), window, limits, self.mask)


def _check_fits(bank: Bank, encoder: Encoder) -> None:
    encoder.spec.check_fits(bank.encoder)
    if bank.prototypes.shape[1] != encoder.width:
        raise RepgError(
            f"The bank does not fit the encoder: its features are {bank.prototypes.shape[1]} wide, and "
            f"{encoder.spec.name} gives {encoder.width}. Build the bank again."
        )
