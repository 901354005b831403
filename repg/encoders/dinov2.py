"""DINOv2, from its publisher's Hugging Face files, on timm's vision transformer (fused attention, quick import)."""

import re

import timm
import torch
from timm.layers import resample_abs_pos_embed

from ..system.errors import RepgError, explained
from ..system.hub import hub_file
from ..system.weights import StateDict, load_strictly, read_checkpoint, renamed, weights_hash
from .encoder import Backbone

PATCH = 14

_TO_TIMM = [
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layer", "blocks"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^layernorm", "norm"),
]


def load(name: str, size: int | None, small_images: bool, file: str | None) -> Backbone:
    size = size or (98 if small_images else 224)
    if size % PATCH:
        raise RepgError(f"DINOv2 cannot take --size {size}. Use a multiple of {PATCH}, such as 112 or 224.")
    weights = _fuse_attention(
        renamed(read_checkpoint(file or hub_file(f"facebook/{name}", "model.safetensors")), _TO_TIMM)
    )
    weights.pop("mask_token", None)
    identity = weights_hash(weights.values())
    with explained(f"These weights do not fit {name}", "Check that this is the right file."):
        weights["pos_embed"] = resample_abs_pos_embed(weights["pos_embed"], [size // PATCH] * 2, antialias=False)
    with torch.device("meta"):
        network = timm.create_model(f"vit_{name.removeprefix('dinov2-')}_patch14_dinov2", img_size=size)
    load_strictly(network, weights, name)
    return Backbone(network, size, identity)


def _fuse_attention(weights: StateDict) -> StateDict:
    for key in [key for key in weights if ".query." in key]:
        parts = [weights.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        weights[re.sub(r"attention\.attention\.query", "attn.qkv", key)] = torch.cat(parts)
    return weights
