"""Faster float32 linear layers on AVX-512 CPUs.

torch gives their products to MKL, and convolutions to oneDNN, which is twice as fast on AMD's processors.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def convolve_linear_layers(network: nn.Module) -> None:
    """It changes `network`."""
    for layer in network.modules():
        if type(layer) is nn.Linear and torch.backends.cpu.get_cpu_capability() == "AVX512":
            layer.__class__ = _ConvolvedLinear


class _ConvolvedLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if input.ndim != 3 or not input.is_cpu or input.dtype != torch.float32:
            return super().forward(input)
        column = input[:, :, None].permute(0, 3, 1, 2)  # the tokens, as a channels-last image one cell wide
        return F.conv2d(column, self.weight[:, :, None, None], self.bias).permute(0, 2, 3, 1).squeeze(2)
