"""Differentiable ways from a latent x0 to an image in [-1, 1]."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


@dataclass(frozen=True)
class Decoder:
    decode: Callable[[Tensor], Tensor]
    heavy: bool = False  # decode one image at a time, so that memory does not grow with the batch

    def __call__(self, latents: Tensor) -> Tensor:
        return self.decode(latents)


PIXELS = Decoder(lambda images: images.expand(-1, 3, -1, -1))


def linear_decoder(weight: Tensor, bias: Tensor) -> Decoder:
    """Each latent cell and its neighbours map to a block of pixels. `weight` is (3 * block^2, channels, k, k)."""
    block, margin = round((len(weight) / 3) ** 0.5), weight.shape[-1] // 2

    def decode(latents: Tensor) -> Tensor:
        padded = F.pad(latents, [margin] * 4, mode="replicate")
        return F.pixel_shuffle(F.conv2d(padded, weight.to(latents), bias.to(latents)), block)

    return Decoder(decode)


def checkpoint_blocks(network: nn.Module) -> None:
    """Make a VAE recompute its blocks in the backward pass instead of storing their insides. It changes `network`."""
    for child in network.children():
        if any(word in type(child).__name__ for word in ("Resnet", "Residual", "Attn", "Attention", "Upsample")):
            child.forward = partial(checkpoint, child.forward, use_reentrant=False)
        else:
            checkpoint_blocks(child)
