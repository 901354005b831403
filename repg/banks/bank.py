"""A bank of prototypes, and its file."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from ..encoders import EncoderSpec
from ..imaging import layouts
from ..labels.classes import ClassList
from ..system import limits
from ..system.errors import RepgError
from ..system.files import StrPath, atomic, digest
from ..system.weights import weights_hash
from .header import BANK_FORMAT, SUFFIX, find_bank, read_header, reading
from .space import Space

_TENSORS: tuple[str, ...] = ("prototypes", "labels", "counts", "colours", "thumbnails", "pool", "pool_labels")
_TENSORS += ("looks", "textures", "weights", "nearness", "layouts")
_FACTS = ("classes", "selection", "k", "accuracy", "accuracy_images", "skipped", "image_side")


@dataclass(frozen=True, eq=False, repr=False)
class Bank:
    encoder: EncoderSpec
    classes: tuple[str, ...]
    prototypes: Tensor  # (prototype, feature), as the encoder gives them
    labels: Tensor  # (prototype,), ascending
    counts: Tensor  # (class,): the images behind each class
    space: Space
    selection: str
    k: int
    colours: Tensor | None = None  # (class, 4, 3): the mean of its images' mean colours, then their covariance
    layouts: Tensor | None = None  # (class, 193, 192): the mean of its images' layouts, then their covariance
    looks: Tensor | None = None  # (prototype, 4, 3): its image's mean colour, then the covariance of its pixels
    textures: Tensor | None = None  # (prototype, token): its image's mean patch token, in a bank of one class
    weights: Tensor | None = None  # (prototype,): how often each is drawn, against the rest of its class
    nearness: Tensor | None = None  # (2,): the mean and deviation of held-out images' similarity to the bank
    thumbnails: Tensor | None = None  # (prototype, height, width, 3)
    saves_thumbnails: bool = False  # they are the user's photos, so they leave memory only on request
    pool: Tensor | None = None  # a small source's every feature, so that K and selection can change without it
    pool_labels: Tensor | None = None
    accuracy: float | None = None
    accuracy_images: int = 0
    skipped: int = 0
    image_side: int | None = None  # of its images, if they are small: larger ones are compared at no finer detail
    origin: str | None = None  # for one made on the spot, a hash of what it was made from

    def __repr__(self) -> str:
        return f"Bank({self.encoder.name}, {len(self.classes)} classes, {len(self.prototypes)} prototypes)"

    @cached_property
    def class_list(self) -> ClassList:
        return ClassList(self.classes, "the bank")

    @cached_property
    def identity(self) -> str:
        """Changes with anything that could change a guided image."""
        if self.origin:
            return self.origin
        tensors = [self.prototypes, self.labels, self.counts, self.colours, self.space.centre, self.space.whitening]
        tensors += [self.looks, self.textures, self.weights, self.nearness, self.layouts]
        encoder = self.encoder.name, self.encoder.size, self.encoder.weights_hash, self.image_side
        return digest(encoder, self.classes, weights_hash(tensor for tensor in tensors if tensor is not None))

    @cached_property
    def real_nearness(self) -> tuple[float, float] | None:
        """The mean and deviation of real images' similarity to the nearest prototype."""
        if self.nearness is not None:
            return float(self.nearness[0]), float(self.nearness[1])
        # Too few images to hold any out, so prototypes stand in for them. One with no class-mate cannot: it is far
        # from all the others, and refining would take any image as near enough.
        rows = (self.labels.bincount()[self.labels] > 1).nonzero()[:, 0]
        if len(rows) < 3 or not self.counts.all():
            return None
        unit = self.space(self.prototypes)
        nearest = (unit[rows[:: -(-len(rows) // 1000)]] @ unit.T).topk(2).values[:, 1]
        return float(nearest.mean()), float(nearest.std())

    def save(self, path: StrPath) -> None:
        check_destination(Path(path))
        tensors = {name: getattr(self, name) for name in _TENSORS} | vars(self.space)
        if not self.saves_thumbnails:
            del tensors["thumbnails"]
        header = {"format": BANK_FORMAT, "encoder": asdict(self.encoder)} | {
            name: getattr(self, name) for name in _FACTS
        }
        stored = {name: tensor.contiguous().clone() for name, tensor in tensors.items() if tensor is not None}
        with atomic(path) as partial:
            partial.write_bytes(save(stored, {"repg": json.dumps(header)}))


def check_destination(path: Path) -> None:
    """A bank may replace a bank, and nothing else: models use the same suffix."""
    if path.suffix != SUFFIX:
        raise RepgError(f"A bank's name must end in {SUFFIX}. Try {path.stem}{SUFFIX}.")
    if path.exists():
        try:
            read_header(path)
        except RepgError:
            raise RepgError(f"{path} exists and is not a readable bank. Delete it, or choose another name.") from None


def load_bank(name: StrPath) -> Bank:
    """Load a file, or a shipped bank by name."""
    path = find_bank(name)
    header = read_header(path)
    with reading(path):
        tensors: dict[str, Any] = {key: value.clone() for key, value in load_file(path).items()}
        header.setdefault("image_side", None)  # format 1 has none
        spec, facts = header["encoder"], {fact: header[fact] for fact in _FACTS}
        facts["classes"] = tuple(map(str, facts["classes"]))
        bank = Bank(
            EncoderSpec(**spec | {"name": str(spec["name"]), "mean": tuple(spec["mean"]), "std": tuple(spec["std"])}),
            space=Space(tensors.pop("centre"), tensors.pop("whitening")),
            saves_thumbnails="thumbnails" in tensors,
            **facts,
            **tensors,
        )
        _check(bank)
    return bank


def _check(bank: Bank) -> None:
    """A bank may come from a stranger, so nothing in it is taken on trust."""
    (rows, width), classes = bank.prototypes.shape, len(bank.classes)
    limits.check(classes, limits.CLASSES, "The bank's number of classes", "Use a smaller bank.")
    limits.check(width, limits.FEATURE_WIDTH, "The bank's feature width", "Use another encoder.")
    numbers = [bank.encoder.size or 0, bank.image_side or 0, bank.k, bank.skipped, bank.accuracy_images]
    if not all(isinstance(number, int) for number in numbers) or not isinstance(bank.accuracy or 0.0, float):
        raise ValueError("its header has text in place of a number")
    pooled = 0 if bank.pool is None else len(bank.pool)
    expected = [
        (bank.prototypes, (rows, width), torch.float32),
        (bank.labels, (rows,), torch.int64),
        (bank.counts, (classes,), torch.int64),
        (bank.space.centre, (width,), torch.float32),
        (bank.space.whitening, (width, width), torch.float32),
        (bank.colours, (classes, 4, 3), torch.float32),
        (bank.layouts, (classes, 1 + layouts.WIDTH, layouts.WIDTH), torch.float32),
        (bank.looks, (rows, 4, 3), torch.float32),
        (bank.textures, (rows, 0 if bank.textures is None else bank.textures.shape[-1]), torch.float32),
        (bank.weights, (rows,), torch.float32),
        (bank.nearness, (2,), torch.float32),
        (bank.pool, (pooled, width), torch.float32),
        (bank.pool_labels, (pooled,), torch.int64),
    ]
    if bank.thumbnails is not None:
        expected.append((bank.thumbnails, (rows, *[bank.thumbnails.shape[1]] * 2, 3), torch.uint8))
    for tensor, shape, dtype in expected:
        if tensor is not None and (tensor.shape != shape or tensor.dtype != dtype or not tensor.isfinite().all()):
            raise ValueError("a tensor has the wrong shape or values")
    if bank.weights is not None and bank.weights.min() <= 0:
        raise ValueError("a weight is not positive")
    every_class = list(range(classes))
    if not classes or bank.labels.unique_consecutive().tolist() != every_class or len(set(bank.classes)) < classes:
        raise ValueError("its labels do not match its classes")
    if pooled and (bank.pool_labels is None or bank.pool_labels.unique().tolist() != every_class):
        raise ValueError("its pool does not match its classes")
    limits.check(int(bank.labels.bincount().max()), limits.PROTOTYPES_PER_CLASS, "The bank's K", "Use a smaller bank.")
