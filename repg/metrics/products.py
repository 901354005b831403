"""Dot products between rows, where the metrics spend their time."""

import torch
import torch.nn.functional as F
from torch import Tensor


def dot_rows(a: Tensor, b: Tensor) -> Tensor:
    """a @ b.T"""
    if a.device.type == "cpu" and a.dtype == torch.float32 and min(len(a), len(b)) >= 256:
        # As a 1x1 convolution it runs on oneDNN, which is twice as fast as torch's BLAS on AMD processors.
        rows = a.contiguous()[None, :, None].permute(0, 3, 1, 2)
        return F.conv2d(rows, b[:, :, None, None]).permute(0, 2, 3, 1)[0, :, 0]
    return a @ b.T
