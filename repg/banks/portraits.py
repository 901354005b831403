"""What a bank keeps of each prototype's own image, beside its features."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import ImageOps
from torch import Tensor

from ..encoders import Encoder
from ..encoders.extractor import EncoderExtractor
from ..encoders.features import decoding_threads
from ..imaging.looks import look_of
from ..sources import ImageSet


def thumbnails_and_looks(images: ImageSet, places: Sequence[int]) -> tuple[Tensor, Tensor]:
    side = 64 if len(places) <= 1000 else 32

    def portray(place: int) -> tuple[np.ndarray, np.ndarray]:
        image = images.read(place, side)
        return np.asarray(ImageOps.fit(image, (side, side))), np.asarray(image.resize((32, 32)))

    with decoding_threads() as pool:
        thumbnails, whole = (torch.from_numpy(np.stack(part)) for part in zip(*pool.map(portray, places), strict=True))
    return thumbnails, torch.cat([look_of(part.permute(0, 3, 1, 2) / 127.5 - 1) for part in whole.split(1024)])


@torch.no_grad()
def textures(images: ImageSet, places: Sequence[int], encoder: Encoder) -> Tensor | None:
    """None if the encoder has no patch tokens."""
    extractor, found = EncoderExtractor(encoder), []
    for place in places:
        _, texture = encoder.with_texture(extractor.as_batch([extractor.load(images, place)]))
        if texture is None:
            return None
        found.append(texture.cpu())
    return torch.cat(found)
