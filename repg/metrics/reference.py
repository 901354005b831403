"""What samples are scored against: real images, their stored statistics, or both."""

from functools import cached_property
from pathlib import Path

from ..sources import Images, ImageSet, Labels, open_images
from ..sources.arrays import stored_statistics
from ..system.errors import RepgError
from ..system.progress import Progress, silent
from .fit_checks import check_count, check_sizes
from .statistics import Statistics, as_statistics, read_statistics_only
from .views import Resized, readable_part


class Reference:
    def __init__(self, source: Images, resize: bool = False, progress: Progress = silent) -> None:
        self._resize, self._progress = resize, progress
        self._statistics_only = read_statistics_only(source)
        self.images = None if self._statistics_only else open_images(source)
        self.name = Path(str(source)).stem if self.images is None else self.images.name
        if self.images is not None:
            check_count(len(self.images), self.name)
        elif resize:
            raise RepgError(f"{self.name} holds statistics and no images to resize. Leave out --resize-reference.")

    def fit_to(self, sizes: set[tuple[int, int]]) -> None:
        """Refuse samples of another size, or take their size if that was asked for. It may not be known yet."""
        if self.images is None or not sizes:
            return
        if not self._resize:
            check_sizes(sizes, self.images)
        elif len(sizes) > 1:
            raise RepgError("The samples have several sizes, so the reference cannot take theirs. Give them one size.")
        elif self.images.sizes() != sizes:
            self.images = Resized(self.images, min(sizes))

    @property
    def labels(self) -> Labels | None:
        return None if self.images is None else self.images.labels

    @cached_property
    def readable(self) -> ImageSet | None:
        if self.images is None:
            return None
        readable = readable_part(self.images, self._progress)
        check_count(len(readable), self.name)
        return readable

    @property
    def statistics(self) -> Statistics:
        """Those stored beside images describe them at their own size, so a resized reference has none."""
        if self.images is None:
            return self._statistics_only
        return as_statistics(stored_statistics(self.images), self.name)

    @property
    def notes(self) -> list[str]:
        if self.images is None:
            lacking = "KID" if "sfid" in self._statistics_only else "sFID, KID"
            return [
                f"{self.name} holds only statistics, which cannot give {lacking}, precision, recall, density, "
                "coverage, contrast or class scores. Those need real images."
            ]
        if isinstance(self.images, Resized):
            width, height = self.images.size
            return [f"The reference was resized to {width}x{height} (centre crop, bicubic), which moves every score."]
        return []
