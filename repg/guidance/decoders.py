"""Differentiable ways from a latent x0 to an image in [-1, 1]."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


@dataclass(frozen=True)
class ColourAxes:
    """How an even change of x0's channels changes the image's colour."""

    colours: Tensor  # (3, channel): the colour that each channel adds
    directions: Tensor  # (3, channel): the smallest change that adds 1 to red, to green and to blue
    lightness: Tensor  # (channel,): the unit change that lightens most


@dataclass(frozen=True)
class Decoder:
    decode: Callable[[Tensor], Tensor]
    heavy: bool = False  # decode one image at a time, so that memory does not grow with the batch
    beside_model: bool = False  # it runs on the model's device, which need not be the encoder's
    _axes: dict[object, ColourAxes] = field(default_factory=dict, repr=False, compare=False)

    def __call__(self, latents: Tensor) -> Tensor:
        return self.decode(latents)

    def running_on(self, device: torch.device) -> "Decoder":
        return replace(self, decode=lambda latents: self.decode(latents.to(device)).to(latents.device))

    @torch.no_grad()
    def colour_axes(self, like: Tensor) -> ColourAxes:
        channels, key = like.shape[1], (like.shape[1], like.device)
        if key not in self._axes:
            probes = torch.cat([torch.zeros(1, channels), torch.eye(channels) / 2]).to(like)
            sides = [min(side, 8) for side in like.shape[2:]]
            means = torch.cat([self(probe[None, :, None, None].repeat(1, 1, *sides)).mean((2, 3)) for probe in probes])
            colours = 2 * (means[1:] - means[0]).T.float().cpu()
            axes = colours, torch.linalg.pinv(colours.T, rtol=1e-2), F.normalize(colours.sum(0), dim=0)
            self._axes[key] = ColourAxes(*(axis.to(like.device) for axis in axes))
        return self._axes[key]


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
