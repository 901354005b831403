"""The cheap decoder: a linear map from 3x3 latent cells to a few pixels, fitted once for each VAE.

It is fitted on synthetic "dead leaves" pictures, which have the edges and spectrum of photographs and need no download.
"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from PIL import Image, ImageDraw, ImageFilter
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from ..imaging.resizing import resize
from ..system.errors import RepgError
from ..system.files import atomic, cache_folder
from .decoders import Decoder, linear_decoder

Encode = Callable[[Tensor], Tensor]
"""From images in [-1, 1] to latents."""

_PICTURES, _CELLS = 12, 16


def fitted_decoder(get_encode: Callable[[], Encode], factor: int, identity: str, device: torch.device) -> Decoder:
    """`identity` names the VAE in the cache, and `get_encode` is called only if it is not there."""
    path = cache_folder("decoders") / f"linear-2-{identity}.safetensors"
    try:
        fit = load(path.read_bytes())
    except (FileNotFoundError, SafetensorError):
        fit = _fit(get_encode(), factor)
        with atomic(path) as partial:
            partial.write_bytes(save(fit))
    with torch.inference_mode(False):
        coarse = linear_decoder(fit["weight"].to(device, copy=True), fit["bias"].to(device, copy=True))
    return Decoder(lambda latents: resize(coarse(latents), factor * latents.shape[2], factor * latents.shape[3]))


@torch.no_grad()
def _fit(encode: Encode, factor: int) -> dict[str, Tensor]:
    images = torch.stack([_dead_leaves(_CELLS * factor, seed) for seed in range(_PICTURES)])
    latents = torch.cat([encode(image[None]).cpu() for image in images]).double()
    if not latents.isfinite().all():
        raise RepgError("The VAE gave NaN or infinite latents. Run it in float32.")
    cells = rearrange(F.unfold(F.pad(latents, [1] * 4, mode="replicate"), 3), "n inputs cells -> (n cells) inputs")
    # About a pixel for each channel. A finer map adds only a grid pattern, which the encoder takes for texture.
    side = min(factor, round(latents.shape[1] ** 0.5))
    coarse = resize(images.double(), _CELLS * side, _CELLS * side)
    blocks = rearrange(coarse, "n c (h p) (w q) -> (n h w) (c p q)", p=side, q=side)
    centred = cells - cells.mean(0)
    gram = centred.T @ centred
    weight = torch.linalg.solve(gram + 0.01 * gram.diag().mean() * torch.eye(len(gram)), centred.T @ blocks)
    bias = blocks.mean(0) - cells.mean(0) @ weight
    return {
        "weight": rearrange(weight, "(c y x) out -> out c y x", y=3, x=3).float().contiguous(),
        "bias": bias.float(),
    }


def _dead_leaves(size: int, seed: int) -> Tensor:
    """Overlapping discs of every size, under grain and a tint."""
    chance = np.random.default_rng(seed)
    picture = Image.new("RGB", (2 * size, 2 * size), "grey")
    for radius in sorted(size / 32 * (1 + chance.pareto(1.2, 250)), reverse=True):
        x, y = chance.uniform(0, 2 * size, 2)
        colour = (chance.uniform(20, 235) + chance.normal(0, 30, 3)).clip(0, 255).astype(int)
        ImageDraw.Draw(picture).ellipse((x - radius, y - radius, x + radius, y + radius), tuple(colour))
    picture = picture.filter(ImageFilter.GaussianBlur(chance.uniform(0, 4))).reduce(2)
    leaves = np.asarray(picture).transpose(2, 0, 1) / 127.5 - 1

    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)).clip(min=1 / size)
    grain = np.fft.irfft2(np.fft.rfft2(chance.normal(size=(4, size, size))) / frequency ** chance.uniform(0.7, 1.5))
    grain = (grain[0] + 0.3 * grain[1:]) / grain.std() * chance.uniform(0, 0.25)
    tint = chance.normal(0, 0.25) + chance.normal(0, 0.1, (3, 1, 1))
    return torch.from_numpy(0.7 * leaves + grain + tint).float().clamp(-1, 1)
