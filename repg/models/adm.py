"""ADM and IDDPM checkpoints (Dhariwal and Nichol, 2021), on diffusers' UNet."""

import re
from dataclasses import dataclass, replace
from typing import Any

import torch
from einops import rearrange

from ..system.hardware import Hardware
from ..system.weights import StateDict, load_strictly, renamed
from .model import Model
from .networks import DiscreteDenoiser
from .schedules import cosine_schedule, linear_schedule, sigmas_of


@dataclass(frozen=True)
class Architecture:
    """The fields carry upstream's names, so that a user can copy them from a training command."""

    image_size: int
    model_channels: int
    channel_mult: tuple[float, ...]
    num_res_blocks: int
    attention_resolutions: tuple[int, ...]  # downsampling factors
    num_head_channels: int = -1
    num_heads: int = 4
    resblock_updown: bool = False
    use_new_attention_order: bool = False
    noise_schedule: str = "linear"
    steps: int = 1000
    rescale_timesteps: bool = False

    def heads(self, width: int) -> int:
        return width // self.num_head_channels if self.num_head_channels > 0 else self.num_heads


_ADM_256 = Architecture(256, 256, (1, 1, 2, 2, 4, 4), 2, (8, 16, 32), num_head_channels=64, resblock_updown=True)
_ADM_64 = Architecture(64, 192, (1, 2, 3, 4), 3, (2, 4, 8), num_head_channels=64, resblock_updown=True)
_ADM_128 = Architecture(128, 256, (1, 1, 2, 3, 4), 2, (4, 8, 16), resblock_updown=True)
_ADM_512 = replace(_ADM_256, image_size=512, channel_mult=(0.5, 1, 1, 2, 2, 4, 4), attention_resolutions=(16, 32, 64))
RELEASED = (
    replace(_ADM_64, use_new_attention_order=True, noise_schedule="cosine"),
    _ADM_128,
    _ADM_256,
    _ADM_512,
    Architecture(64, 192, (1, 2, 3, 4), 3, (4, 8), noise_schedule="cosine", steps=4000),  # IDDPM
    replace(_ADM_64, model_channels=128, num_res_blocks=4),  # the classifiers
    *(replace(adm, model_channels=128, num_head_channels=64) for adm in (_ADM_128, _ADM_256, _ADM_512)),
)

_LAYER_NAMES = [
    (r"^time_embed\.0", "time_embedding.linear_1"),
    (r"^time_embed\.2", "time_embedding.linear_2"),
    (r"^label_emb", "class_embedding"),
    (r"^input_blocks\.0\.0", "conv_in"),
    (r"^out\.0", "conv_norm_out"),
    (r"^out\.2", "conv_out"),
    (r"^middle_block\.0", "mid_block.resnets.0"),
    (r"^middle_block\.1", "mid_block.attentions.0"),
    (r"^middle_block\.2", "mid_block.resnets.1"),
    (r"in_layers\.0", "norm1"),
    (r"in_layers\.2", "conv1"),
    (r"emb_layers\.1", "time_emb_proj"),
    (r"out_layers\.0", "norm2"),
    (r"out_layers\.3", "conv2"),
    (r"skip_connection", "conv_shortcut"),
    (r"\.norm\.", ".group_norm."),
    (r"proj_out", "to_out.0"),
    (r"\.op\.", ".conv."),
]


def recognise(weights: StateDict) -> Architecture | None:
    """The released architecture with these shapes. Attention order, heads and schedule leave no trace in a file."""
    width = weights["time_embed.0.weight"].shape[1]
    blocks = len({key.split(".")[1] for key in weights if key.startswith("input_blocks.")})
    resamples_in_blocks = not any(".op." in key for key in weights)
    for known in RELEASED:
        known_blocks = len(known.channel_mult) * (known.num_res_blocks + 1)
        if (known.model_channels, known_blocks, known.resblock_updown) == (width, blocks, resamples_in_blocks):
            return known
    return None


def load_adm(weights: StateDict, architecture: Architecture, hardware: Hardware) -> Model:
    schedule = {"linear": linear_schedule, "cosine": cosine_schedule}[architecture.noise_schedule](architecture.steps)
    scale = 1000 / architecture.steps if architecture.rescale_timesteps else 1
    shape = (3, architecture.image_size, architecture.image_size)
    network, sigmas = build_adm(weights, architecture), sigmas_of(schedule)
    return Model(DiscreteDenoiser(network, hardware, sigmas, clips=True, timestep_scale=scale), shape, sigmas=sigmas)


def build_adm(weights: StateDict, architecture: Architecture) -> Any:
    classes = len(weights.get("label_emb.weight", ())) or None
    network = empty_unet(architecture, classes, outputs=len(weights.get("out.2.bias", range(6))))
    load_strictly(network, convert(weights, architecture), "an ADM network")
    return network


def empty_unet(architecture: Architecture, classes: int | None = None, outputs: int = 6) -> Any:
    from diffusers import UNet2DModel
    from diffusers.models.embeddings import TimestepEmbedding, Timesteps

    base, in_blocks = architecture.model_channels, architecture.resblock_updown
    attends = [2**level in architecture.attention_resolutions for level in range(len(architecture.channel_mult))]
    plain_down, plain_up = (
        ("ResnetDownsampleBlock2D", "ResnetUpsampleBlock2D") if in_blocks else ("DownBlock2D", "UpBlock2D")
    )
    with torch.device("meta"):
        network: Any = UNet2DModel(
            sample_size=architecture.image_size,
            out_channels=outputs,
            block_out_channels=tuple(int(base * multiplier) for multiplier in architecture.channel_mult),
            layers_per_block=architecture.num_res_blocks,
            down_block_types=tuple("AttnDownBlock2D" if attention else plain_down for attention in attends),
            up_block_types=tuple("AttnUpBlock2D" if attention else plain_up for attention in reversed(attends)),
            downsample_type="resnet" if in_blocks else "conv",
            upsample_type="resnet" if in_blocks else "conv",
            resnet_time_scale_shift="scale_shift",
            attn_norm_num_groups=32,
            time_embedding_dim=4 * base,
            num_class_embeds=classes,
        )
    # diffusers' config can say neither of these: timestep features wider than the first level, or a fixed head count.
    network.time_proj = Timesteps(base, flip_sin_to_cos=True, downscale_freq_shift=0)
    network.time_embedding = TimestepEmbedding(base, 4 * base).to("meta")
    for attention in (module for module in network.modules() if hasattr(module, "to_q")):
        attention.heads = architecture.heads(attention.query_dim)
        attention.scale = (attention.query_dim // attention.heads) ** -0.5
    return network


def convert(weights: StateDict, architecture: Architecture) -> StateDict:
    """Upstream's keys and fused attention matrices, as diffusers names and splits them."""
    rows = "(part head c) ..." if architecture.use_new_attention_order else "(head part c) ..."
    converted: StateDict = {}
    for key, value in renamed(weights, _LAYER_NAMES).items():
        key = _place_block(key, architecture.num_res_blocks)
        value = value.squeeze(2) if value.ndim == 3 else value  # 1-wide convolutions are linear layers
        if ".qkv." in key:
            parts = rearrange(value, f"{rows} -> part (head c) ...", part=3, head=architecture.heads(len(value) // 3))
            converted |= {key.replace("qkv", f"to_{name}"): part for name, part in zip("qkv", parts, strict=True)}
        else:
            converted[key] = value
    return converted


def _place_block(key: str, res_blocks: int) -> str:
    """Upstream numbers its blocks straight through, and diffusers by level."""
    match = re.fullmatch(r"(input|output)_blocks\.(\d+)\.(\d+)\.(.+)", key)
    if not match:
        return key
    down, number, child, rest = match[1] == "input", int(match[2]), int(match[3]), match[4]
    level, place = divmod(number - down, res_blocks + 1)
    if rest.startswith(("group_norm", "qkv", "to_out")):
        part = f"attentions.{place}"
    elif down:
        part = "downsamplers.0" if place == res_blocks else f"resnets.{place}"
    else:
        part = "upsamplers.0" if child else f"resnets.{place}"
    return f"{'down' if down else 'up'}_blocks.{level}.{part}.{rest}"
