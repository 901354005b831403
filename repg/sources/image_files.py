"""Sources whose images Pillow decodes one at a time."""

import logging
import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from PIL import Image

from ..system.files import content_hash
from .base import ImageSet, Labels, UnreadableImage
from .decoding import alpha_of, decoding, is_deep, load, open_header, shrink, to_rgb, upright

log = logging.getLogger(__name__)


class PillowImages(ImageSet):
    """Gives meaning to what a file says beside its pixels: orientation, colour profile, transparency."""

    _told_of_frames = False

    @abstractmethod
    def _header(self, index: int) -> AbstractContextManager[Image.Image]:
        """An image that may not be decoded yet, and that the caller may change."""

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        with self._decoded(index, at_least) as image:
            return shrink(to_rgb(image), at_least)

    def read_without_profile(self, index: int) -> Image.Image:
        with self._decoded(index) as image:
            return to_rgb(image, use_profile=False)

    def read_mask(self, index: int) -> Image.Image | None:
        with self._decoded(index) as image:
            return alpha_of(image)

    def is_plain(self, index: int) -> bool:
        try:
            with decoding(self.describe(index)), self._header(index) as image:
                return not (image.info.get("icc_profile") or is_deep(image))
        except UnreadableImage:
            return False

    @contextmanager
    def _decoded(self, index: int, at_least: int | None = None) -> Iterator[Image.Image]:
        name = self.describe(index)
        with decoding(name), self._header(index) as image:
            # The further frames of a camera's JPEG (MPO) are previews and gain maps.
            if not self._told_of_frames and image.format != "MPO" and getattr(image, "is_animated", False):
                self._told_of_frames = True
                log.warning("%s has several frames. Of such files in %s, only the first is read.", name, self.name)
            load(image, name, at_least)
            yield upright(image)


class ImageFiles(PillowImages):
    """Files at the given paths below `root`."""

    def __init__(self, name: str, root: Path, paths: Sequence[str], labels: Labels | None) -> None:
        self.name, self.root, self.paths, self.labels = name, root, paths, labels

    def __len__(self) -> int:
        return len(self.paths)

    def describe(self, index: int) -> str:
        return self.paths[index]

    def _open(self, index: int) -> IO[bytes]:
        return open(self.root / self.paths[index], "rb")

    @contextmanager
    def _header(self, index: int) -> Iterator[Image.Image]:
        with self._open(index) as file:
            yield open_header(file)

    def _content_hash(self) -> str:
        paths = (os.path.join(self.root, path) for path in self.paths)
        return content_hash([path if os.access(path, os.R_OK) else os.devnull for path in paths])
