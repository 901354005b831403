"""Photos cut down to the part that matters."""

import numpy as np
from PIL import Image

from ..sources import Images, ImageSet, open_images
from ..system.errors import RepgError


class MaskedPhotos(ImageSet):
    """Each is cropped to its mask's white part, and the rest takes that part's mean colour."""

    def __init__(self, photos: ImageSet, masks: Images) -> None:
        self.photos, self.name, self.labels = photos, photos.name, photos.labels
        self.masks = None if isinstance(masks, str) and masks == "alpha" else open_images(masks)
        if self.masks and len(self.masks) not in (1, len(photos)):
            raise RepgError(
                f"There are {len(self.masks)} masks for {len(photos)} photos. Give one each, or one for all."
            )
        if not self.masks and not any(map(photos.read_mask, range(len(photos)))):
            raise RepgError(f"No photo in {photos.name} has a transparent part. Give masks as images, or none.")

    def __len__(self) -> int:
        return len(self.photos)

    def describe(self, index: int) -> str:
        return self.photos.describe(index)

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        photo = self.photos.read(index)
        mask = self.masks.read(index % len(self.masks)) if self.masks else self.photos.read_mask(index)
        if mask is None:
            return photo
        mask = mask.convert("L").resize(photo.size, Image.Resampling.BILINEAR)
        if (box := mask.point(lambda level: level > 127).getbbox()) is None:
            raise RepgError(f"The mask of {self.describe(index)} is black. Paint the part that matters white.")
        photo, mask = photo.crop(box), mask.crop(box)
        colour = np.average(np.asarray(photo).reshape(-1, 3), axis=0, weights=np.asarray(mask).ravel())
        return Image.composite(photo, Image.new("RGB", photo.size, tuple(colour.round().astype(int))), mask)

    def _content_hash(self) -> str:
        return self.photos.fingerprint + (self.masks.fingerprint if self.masks else "alpha")
