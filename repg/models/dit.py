"""DiT checkpoints in their original format, on diffusers' transformer."""

import math
from typing import Any

import torch

from ..system.errors import RepgError, explained
from ..system.hardware import Hardware
from ..system.weights import StateDict, load_strictly, renamed
from .model import Model
from .networks import DiscreteDenoiser, NetworkDenoiser
from .schedules import linear_schedule, sigmas_of
from .vae import Vae

_HEADS_BY_WIDTH = {384: 6, 768: 12, 1024: 16, 1152: 16}  # DiT-S, B, L and XL
_TO_DIFFUSERS = [
    (r"^x_embedder", "pos_embed"),
    (r"^final_layer\.adaLN_modulation\.1", "proj_out_1"),
    (r"^final_layer\.linear", "proj_out_2"),
    (r"^blocks", "transformer_blocks"),
    (r"adaLN_modulation\.1", "norm1.linear"),
    (r"attn\.proj", "attn1.to_out.0"),
    (r"mlp\.fc1", "ff.net.0.proj"),
    (r"mlp\.fc2", "ff.net.2"),
    (r"^t_embedder\.mlp\.0", "emb.timestep_embedder.linear_1"),
    (r"^t_embedder\.mlp\.2", "emb.timestep_embedder.linear_2"),
    (r"^y_embedder", "emb.class_embedder"),
]
LABEL_TABLE = "y_embedder.embedding_table.weight"


def load_dit(weights: StateDict, heads: int | None, vae: str, hardware: Hardware) -> Model:
    sigmas = sigmas_of(linear_schedule(1000))
    return with_vae(DiscreteDenoiser(build_dit(weights, heads), hardware, sigmas), vae, sigmas=sigmas)


def with_vae(denoiser: NetworkDenoiser, vae: str, **levels: Any) -> Model:
    """The model around a denoiser whose network `build_dit` made."""
    config: Any = denoiser.network.config
    shape, decoder = (
        (config.in_channels, config.sample_size, config.sample_size),
        Vae.load(vae, None, denoiser.hardware),
    )
    return Model(denoiser, shape, vae=decoder, null_label=config.num_embeds_ada_norm, **levels)


def build_dit(weights: StateDict, heads: int | None = None) -> Any:
    """Everything but the number of heads can be read from the shapes."""
    from diffusers import DiTTransformer2DModel
    from diffusers.models.embeddings import PatchEmbed

    with explained("This is not a whole DiT checkpoint", "Check that this is the right file."):
        width, channels, patch, _ = weights["x_embedder.proj.weight"].shape
        size = patch * math.isqrt(weights["pos_embed"].shape[1])
        outputs, classes = len(weights["final_layer.linear.bias"]) // patch**2, len(weights[LABEL_TABLE]) - 1
    depth = sum(key.endswith("attn.qkv.weight") for key in weights)
    heads = heads or _HEADS_BY_WIDTH.get(width)
    if heads is None:
        raise RepgError(
            f"No standard DiT is {width} wide, so its heads are unknown. Give num_heads in a .json file beside it."
        )
    with torch.device("meta"):
        network: Any = DiTTransformer2DModel(
            num_attention_heads=heads,
            attention_head_dim=width // heads,
            in_channels=channels,
            out_channels=outputs,
            num_layers=depth,
            sample_size=size,
            patch_size=patch,
            num_embeds_ada_norm=classes,
        )
    network.pos_embed = PatchEmbed(size, size, patch, channels, width)  # its table is computed, so it cannot be on meta
    load_strictly(network, _convert(weights, depth), "a DiT")
    restore_original_behaviour(network)
    return network


def _convert(weights: StateDict, depth: int) -> StateDict:
    converted: StateDict = {}
    for key, value in renamed(weights, _TO_DIFFUSERS).items():
        if key.startswith("emb."):
            converted |= {f"transformer_blocks.{block}.norm1.{key}": value for block in range(depth)}
        elif ".qkv." in key:
            converted |= {
                key.replace("attn.qkv", f"attn1.to_{n}"): v for n, v in zip("qkv", value.chunk(3), strict=True)
            }
        elif key != "pos_embed":
            converted[key] = value
    return converted


def restore_original_behaviour(network: Any) -> None:
    """Undo diffusers' two departures from DiT: its timestep frequencies and its norm's epsilon.

    Converted weights are known by their blocks all holding copies of one embedder. A network that was trained in
    diffusers has learned those departures, and is left alone.
    """
    blocks = network.transformer_blocks
    shared = blocks[0].norm1.emb
    pairs = (
        pair for block in blocks[1:] for pair in zip(shared.parameters(), block.norm1.emb.parameters(), strict=True)
    )
    if all(torch.equal(*pair) for pair in pairs):
        shared.time_proj.downscale_freq_shift = 0
        for block in blocks:
            block.norm1.emb, block.norm3.eps = shared, 1e-6
