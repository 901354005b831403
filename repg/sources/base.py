"""What every source of images offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from ..labels.name_lists import names_of_labels
from ..labels.spelling import are_numbers, in_order
from ..system import limits
from ..system.errors import RepgError
from ..system.files import digest

SMALL_IMAGE = 64  # up to this many pixels a side, a smaller encoder input loses little and costs far less


@dataclass(frozen=True)
class Labels:
    """Class names, and for each image an index into them."""

    classes: tuple[str, ...]
    indexes: np.ndarray
    origin: str = "the source's own record"  # completes "The labels come from ..."

    @classmethod
    def from_names(cls, names: Sequence[str], origin: str = "the names given") -> "Labels":
        classes = in_order(set(names))
        limits.check(len(classes), limits.CLASSES, "The number of classes", "Check that the labels are classes.")
        position = {name: index for index, name in enumerate(classes)}
        return cls(classes, np.array([position[name] for name in names], dtype=np.int64), origin)

    @property
    def names(self) -> list[str]:
        """The class of each image."""
        return [self.classes[index] for index in self.indexes]

    def renamed(self, class_names: str) -> "Labels":
        """Give numeric labels the names in `cifar10`, `imagenet` or a file."""
        if not are_numbers(self.classes):
            raise RepgError(f"The classes already have names, such as {self.classes[0]!r}. Leave out --class-names.")
        numbers = [int(number) for number in self.classes]
        if len(set(numbers)) < len(numbers):
            raise RepgError("Two classes have the same number, as 1 and 01 do. Spell each number one way.")
        origin = f"{self.origin}, named by {Path(class_names).name}"
        return Labels(names_of_labels(numbers, class_names), self.indexes, origin)


class ImageSet(ABC):
    """Images in a fixed order, read one at a time."""

    name: str  # for messages and reports, so never a path
    labels: Labels | None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        """One upright sRGB image. With `at_least`, a large one may be shrunk toward that many pixels a side."""

    @abstractmethod
    def _content_hash(self) -> str: ...

    def read_without_profile(self, index: int) -> Image.Image:
        """Like `read`, but with the stored RGB values whatever colour profile they have, as ADM reads ImageNet."""
        return self.read(index)

    def read_mask(self, index: int) -> Image.Image | None:
        """The image's alpha in mode "L", upright and at full size. None if no pixel is transparent."""
        return None

    def is_plain(self, index: int) -> bool:
        """False for a file with a colour profile or over 8 bits a channel, which repg 0.1 read in another way."""
        return True

    def describe(self, index: int) -> str:
        return f"image {index}"

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever an image or their order does."""
        return digest(len(self), self._content_hash())

    @property
    def is_small(self) -> bool:
        return all(max(image.size) <= SMALL_IMAGE for image in self._probes(at_least=SMALL_IMAGE + 1))

    def sizes(self) -> set[tuple[int, int]]:
        return {image.size for image in self._probes()}

    def _probes(self, at_least: int | None = None) -> Iterator[Image.Image]:
        """A few images, spread over the set."""
        for index in sorted({round(place) for place in np.linspace(0, len(self) - 1, 16)}):
            with suppress(UnreadableImage):  # reported when the whole set is read
                yield self.read(index, at_least)


class UnreadableImage(Exception):
    """One bad image, which is skipped and reported while the rest of its set is used."""
