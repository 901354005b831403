"""ADM's classifier of noisy images: the first half of its UNet, then attention pooling."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ..system.hardware import Hardware
from ..system.weights import StateDict, load_strictly
from .adm import Architecture, convert, empty_unet

POOL_BIAS = "out.2.c_proj.bias"


class AttentionPool(nn.Module):
    def __init__(self, side: int, width: int, heads: int, classes: int) -> None:
        super().__init__()
        self.heads = heads
        self.positional_embedding = nn.Parameter(torch.empty(width, side**2 + 1))
        self.qkv_proj, self.c_proj = nn.Linear(width, 3 * width), nn.Linear(width, classes)

    def forward(self, maps: Tensor) -> Tensor:
        tokens = rearrange(maps, "n c h w -> n (h w) c")
        tokens = torch.cat([tokens.mean(1, keepdim=True), tokens], 1) + self.positional_embedding.T
        q, k, v = rearrange(self.qkv_proj(tokens), "n t (part head c) -> part n head t c", part=3, head=self.heads)
        return self.c_proj(F.scaled_dot_product_attention(q[:, :, :1], k, v).flatten(1))


class NoisyClassifier(nn.Module):
    """Maps (x_t, timestep) to logits."""

    def __init__(self, weights: StateDict, architecture: Architecture, hardware: Hardware) -> None:
        super().__init__()
        unet = empty_unet(architecture)
        self.time_proj, self.time_embedding = unet.time_proj, unet.time_embedding
        self.conv_in, self.down_blocks, self.mid_block = unet.conv_in, unet.down_blocks, unet.mid_block
        self.size, self.classes, self.hardware = architecture.image_size, len(weights[POOL_BIAS]), hardware
        width, side = unet.config.block_out_channels[-1], self.size >> (len(self.down_blocks) - 1)
        self.conv_norm_out = nn.GroupNorm(32, width)
        self.conv_out = AttentionPool(side, width, architecture.heads(width), self.classes)
        load_strictly(self, convert(weights, architecture), "an ADM classifier")
        hardware.place(self)

    def forward(self, x: Tensor, timestep: float) -> Tensor:
        maps = self.conv_in(self.hardware.feed(x))
        time = self.time_embedding(self.time_proj(torch.full((len(x),), timestep, device=x.device)).to(maps.dtype))
        for block in self.down_blocks:
            maps, _ = block(maps, time)
        return self.conv_out(F.silu(self.conv_norm_out(self.mid_block(maps, time)))).float()
