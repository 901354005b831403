"""A small network that decodes the latents of Stable Diffusion 1.5, and so of DiT and SiT, at half their resolution."""

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ..banks.header import shipped_folder
from ..imaging.resizing import resize
from .decoders import Decoder

_CHANNELS, _FACTOR = 4, 8
_MOST_UNEXPLAINED = 0.17  # of the variance of the fitted decoder's picture; for the right VAE it is 0.1


@torch.inference_mode(False)
def distilled_if_it_fits(fitted: Decoder, channels: int) -> Decoder:
    """Otherwise `fitted`. No name or config tells which latents a VAE has, so the two must draw the same picture."""
    if channels != _CHANNELS:
        return fitted
    with torch.device("meta"):
        network = distilled_network()
    network.load_state_dict(load_file(shipped_folder() / "decoders/sd.safetensors"), assign=True)
    network.float().requires_grad_(False)

    def decode(latents: Tensor) -> Tensor:
        half_size = network.to(latents.device)(latents.float())
        return resize(half_size, _FACTOR * latents.shape[2], _FACTOR * latents.shape[3])

    probe = resize(0.7 * torch.randn(4, channels, 4, 4, generator=torch.Generator().manual_seed(0)), 12, 12)
    ours, theirs = decode(probe), fitted(probe)
    fits = ours.shape == theirs.shape and (ours - theirs).square().mean() < _MOST_UNEXPLAINED * theirs.var()
    return Decoder(decode) if fits else fitted


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(nn.SiLU(), _convolution(width, width), nn.SiLU(), _convolution(width, width))

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def distilled_network() -> nn.Sequential:
    """Smooth throughout, since its gradient is what matters."""
    coarse = _convolution(4, 64), _Residual(64), _Residual(64), _Residual(64), nn.Conv2d(64, 128, 1), nn.PixelShuffle(2)
    return nn.Sequential(*coarse, _Residual(32), nn.SiLU(), _convolution(32, 12), nn.PixelShuffle(2))


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)
