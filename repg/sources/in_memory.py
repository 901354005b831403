"""Images that a program holds: one of Pillow's, and several sources joined in a list."""

import bisect
import hashlib
import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from ..system.errors import RepgError
from ..system.files import digest
from .base import ImageSet, Labels, UnreadableImage
from .decoding import decoding, load
from .image_files import PillowImages

log = logging.getLogger(__name__)


class OneImage(PillowImages):
    def __init__(self, image: Image.Image) -> None:
        file = getattr(image, "filename", None)
        self.name, self.labels = Path(file).stem if file and isinstance(file, str) else "image", None
        try:
            with decoding(self.name):
                load(image, self.name)  # now, since threads cannot share its file
            if not image.width * image.height:
                raise UnreadableImage("it has no pixels")
        except UnreadableImage as problem:
            raise RepgError(f"Could not read a PIL image ({problem}). Give one that is open and whole.") from problem
        self._image = image

    def __len__(self) -> int:
        return 1

    def describe(self, index: int) -> str:
        return self.name

    def _header(self, index: int) -> AbstractContextManager[Image.Image]:
        return nullcontext(self._image.copy())

    def _content_hash(self) -> str:
        image = self._image.copy()
        meaning = [image.info.get(key) for key in ("icc_profile", "nclx_profile", "transparency")]
        meaning += [image.getpalette(None), image.getexif().get(ExifTags.Base.Orientation)]
        return digest(image.mode, image.size, meaning, hashlib.sha256(image.tobytes()).hexdigest())


class Joined(ImageSet):
    """Several sources, one after another. Classes of the same name become one."""

    def __init__(self, parts: Sequence[ImageSet]) -> None:
        self.name, self.parts = "images", parts
        self._starts = [0, *accumulate(map(len, parts))]
        labelled = [part.labels for part in parts if part.labels]
        self.labels = None
        if len(labelled) == len(parts):
            origin = " and ".join(dict.fromkeys(labels.origin for labels in labelled))
            if len({labels.classes for labels in labelled}) == 1:  # keeps their order, which numbers may index
                indexes = np.concatenate([labels.indexes for labels in labelled])
                self.labels = Labels(labelled[0].classes, indexes, origin)
            else:
                self.labels = Labels.from_names([name for labels in labelled for name in labels.names], origin)
        elif labelled:
            bare = next(part.name for part in parts if not part.labels)
            log.warning("Not all of the listed images have classes (%s has none), so they count as one class.", bare)

    def __len__(self) -> int:
        return self._starts[-1]

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        part, place = self._locate(index)
        return part.read(place, at_least)

    def read_without_profile(self, index: int) -> Image.Image:
        part, place = self._locate(index)
        return part.read_without_profile(place)

    def read_mask(self, index: int) -> Image.Image | None:
        part, place = self._locate(index)
        return part.read_mask(place)

    def describe(self, index: int) -> str:
        part, place = self._locate(index)
        return f"{part.describe(place)} of {part.name}" if len(part) > 1 else f"{part.describe(0)} (number {index})"

    def _content_hash(self) -> str:
        return digest([part.fingerprint for part in self.parts])

    def _locate(self, index: int) -> tuple[ImageSet, int]:
        index = range(len(self))[index]
        number = bisect.bisect_right(self._starts, index) - 1
        return self.parts[number], index - self._starts[number]
