"""The scores in one network's features."""

from functools import cached_property

from ..encoders import load_encoder
from ..encoders.extractor import EncoderExtractor
from ..encoders.features import CachedFeatures, cached_features
from ..sources import ImageSet
from ..sources.arrays import stored_statistics
from ..system import processes
from ..system.errors import RepgError
from ..system.hardware import Hardware
from ..system.progress import Progress
from .distances import Distances
from .estimate import Estimate
from .inception import Inception
from .inception_score import inception_score
from .reference import Reference
from .statistics import as_statistics


class NetworkScorer:
    def __init__(
        self, name: str, reference: Reference, inception_weights: str | None, hardware: Hardware, progress: Progress
    ) -> None:
        if reference.images is None and name != "inception":
            raise RepgError(
                f"{reference.name} holds only Inception's statistics, so {name} has nothing to compare with. "
                "Give real images, or leave out --network."
            )
        self.name, self.reference, self.inception_weights = name, reference, inception_weights
        self.hardware, self.progress = hardware, progress

    @cached_property
    def network(self) -> Inception | EncoderExtractor:
        if self.name == "inception":
            return Inception(self.inception_weights, self.hardware.device)
        return EncoderExtractor(load_encoder(self.name, hardware=self.hardware))

    def score(self, images: ImageSet) -> dict[str, Estimate]:
        features = self._features(images)
        return processes.on_main(lambda: self._estimates(images, features))

    def kid_of_parts(self, images: ImageSet, parts: int) -> list[Estimate]:
        """For each of several equal, consecutive parts of `images`."""
        cached = self._features(images)
        return processes.on_main(lambda: [self._distances.kid(part) for part in cached.read("features").chunk(parts)])

    def _features(self, images: ImageSet) -> CachedFeatures:
        _ = self._reference_features  # every process helps to compute them, and only the main one goes on to use them
        return cached_features(images, self.network, progress=self.progress)

    def _estimates(self, images: ImageSet, features: CachedFeatures) -> dict[str, Estimate]:
        if not isinstance(self.network, Inception):
            return self._distances.to(features, {})
        found = self._distances.to(features, as_statistics(stored_statistics(images), images.name))
        if self.network.has_classifier:
            found["is"] = inception_score(features.read("logits"))
        return found

    @cached_property
    def _reference_features(self) -> CachedFeatures | None:
        real = self.reference.readable
        return None if real is None else cached_features(real, self.network, progress=self.progress)

    @cached_property
    def _distances(self) -> Distances:
        stored = self.reference.statistics if self.name == "inception" else {}
        return Distances(self._reference_features, stored, self.network.widths, self.hardware.device)
