"""Text-to-image pipelines of each family, with tiny random weights."""

import json
import tempfile
from pathlib import Path
from unittest import mock

import accelerate
import diffusers
import sentencepiece
import torch
import transformers
from helpers import tiny_vae
from safetensors.torch import save_file

from repg.system.weights import renamed

WIDTH = 16
_SCRATCH = tempfile.TemporaryDirectory()  # saving a tokenizer copies the file that it came from


def letter_tokenizer():
    """Read from files, which every version of transformers takes."""
    letters = "abcdefghijklmnopqrstuvwxyz"
    tokens = ["<|startoftext|>", "<|endoftext|>", *letters, *(f"{letter}</w>" for letter in letters)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
        Path(folder, "merges.txt").write_text("#version: 0.2\n")
        return transformers.CLIPTokenizer.from_pretrained(folder, model_max_length=77)


def t5_tokenizer():
    """From a SentencePiece model, with the setting that makes transformers 4 read it, as in Flux's repository."""
    folder, ids = _SCRATCH.name, {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a b"]), model_prefix=f"{folder}/spiece", vocab_size=6, minloglevel=2, **ids
    )
    return transformers.T5TokenizerFast.from_pretrained(folder, extra_ids=0, add_prefix_space=True)


def clip(projected=False):
    tokenizer = letter_tokenizer()
    sizes = {
        "hidden_size": WIDTH,
        "projection_dim": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    config = transformers.CLIPTextConfig(vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=1, **sizes)
    return (transformers.CLIPTextModelWithProjection if projected else transformers.CLIPTextModel)(
        config
    ).eval(), tokenizer


def unet(**options):
    blocks = {
        "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D"],
        "up_block_types": ["CrossAttnUpBlock2D", "UpBlock2D"],
    }
    return diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=4,
        attention_head_dim=2,
        **blocks,
        **options,
    )


def sd15(prediction="epsilon"):
    scheduler = diffusers.PNDMScheduler(
        beta_schedule="scaled_linear",
        beta_start=0.00085,
        beta_end=0.012,
        skip_prk_steps=True,
        steps_offset=1,
        prediction_type=prediction,
    )
    return diffusers.StableDiffusionPipeline(
        tiny_vae(), *clip(), unet(cross_attention_dim=WIDTH), scheduler, None, None, requires_safety_checker=False
    )


def sdxl():
    (first, tokenizer), (second, _) = clip(), clip(projected=True)
    added = {
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 4,
        "projection_class_embeddings_input_dim": 6 * 4 + WIDTH,
    }
    network, scheduler = (
        unet(cross_attention_dim=2 * WIDTH, **added),
        diffusers.EulerDiscreteScheduler(beta_schedule="scaled_linear", beta_start=0.00085, beta_end=0.012),
    )
    return diffusers.StableDiffusionXLPipeline(
        tiny_vae(scaling_factor=0.13025), first, second, tokenizer, tokenizer, network, scheduler
    )


def sd3():
    sizes = {"num_layers": 2, "attention_head_dim": 8, "num_attention_heads": 2, "caption_projection_dim": 16}
    network = diffusers.SD3Transformer2DModel(
        sample_size=8, joint_attention_dim=2 * WIDTH, pooled_projection_dim=2 * WIDTH, **sizes
    )
    vae, scheduler = (
        tiny_vae(16, scaling_factor=1.5305, shift_factor=0.0609),
        diffusers.FlowMatchEulerDiscreteScheduler(shift=3),
    )
    return diffusers.StableDiffusion3Pipeline(network, scheduler, vae, *clip(True), *clip(True), None, None)


def flux():
    sizes = {
        "num_layers": 1,
        "num_single_layers": 1,
        "attention_head_dim": 16,
        "num_attention_heads": 2,
        "axes_dims_rope": (4, 6, 6),
    }
    network = diffusers.FluxTransformer2DModel(joint_attention_dim=WIDTH, pooled_projection_dim=WIDTH, **sizes)
    t5 = transformers.T5EncoderModel(
        transformers.T5Config(vocab_size=64, d_model=WIDTH, d_kv=8, d_ff=WIDTH, num_layers=1, num_heads=2)
    )
    vae, scheduler = (
        tiny_vae(16, scaling_factor=0.3611, shift_factor=0.1159),
        diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True),
    )
    return diffusers.FluxPipeline(scheduler, vae, *clip(), t5.eval(), t5_tokenizer(), network)


def flux2():
    """With no text encoder, like `qwen`: call it with `prompt_embeds`."""
    sizes = {"num_layers": 1, "num_single_layers": 1, "attention_head_dim": 16, "num_attention_heads": 2}
    network = diffusers.Flux2Transformer2DModel(
        in_channels=16, joint_attention_dim=WIDTH, axes_dims_rope=(4, 4, 4, 4), **sizes
    )
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    vae = diffusers.AutoencoderKLFlux2(block_out_channels=[8, 8], norm_num_groups=4, latent_channels=4, **blocks)
    vae.bn.running_mean.normal_()
    vae.bn.running_var.uniform_(0.5, 3)
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    return diffusers.Flux2Pipeline(scheduler, vae.eval(), None, None, network)


def qwen():
    sizes = {"num_layers": 1, "attention_head_dim": 16, "num_attention_heads": 2, "axes_dims_rope": (4, 6, 6)}
    network = diffusers.QwenImageTransformer2DModel(joint_attention_dim=WIDTH, **sizes)
    vae = diffusers.AutoencoderKLQwenImage(base_dim=8, dim_mult=[1, 2], num_res_blocks=1, temperal_downsample=[True])
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    return diffusers.QwenImagePipeline(scheduler, vae.eval(), None, None, network)


def make(family):
    torch.manual_seed(0)
    makers = {"sd15": sd15, "sd2-v": lambda: sd15("v_prediction"), "sdxl": sdxl, "sd3": sd3, "flux": flux}
    pipeline = (makers | {"flux2": flux2, "qwen": qwen})[family]()
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def offloading_on_a_cpu():
    """diffusers names the device cpu:0, and accelerate cannot move a weight between that and cpu."""
    offload = accelerate.cpu_offload
    return mock.patch("accelerate.cpu_offload", lambda model, device, **rest: offload(model, "cpu", **rest))


def save_lora(pipeline, path, seed=0):
    """On the denoiser's query and value projections, in diffusers' own layout."""
    part, generator, weights = "unet" if hasattr(pipeline, "unet") else "transformer", torch.manual_seed(seed), {}
    for name, layer in getattr(pipeline, part).named_modules():
        if name.endswith(("to_q", "to_v")):
            weights[f"{part}.{name}.lora_A.weight"] = torch.randn(2, layer.in_features, generator=generator)
            weights[f"{part}.{name}.lora_B.weight"] = torch.randn(layer.out_features, 2, generator=generator) / 4
    save_file(weights, path)
    return path


_UNET_TO_ORIGINAL = [
    (r"^time_embedding\.linear_(\d)", lambda m: f"time_embed.{2 * int(m[1]) - 2}"),
    (r"^conv_in", "input_blocks.0.0"),
    (r"^conv_norm_out", "out.0"),
    (r"^conv_out", "out.2"),
    (r"(resnets\.\d)\.norm1", r"\1.in_layers.0"),
    (r"(resnets\.\d)\.norm2", r"\1.out_layers.0"),
    (r"conv1", "in_layers.2"),
    (r"conv2", "out_layers.3"),
    (r"time_emb_proj", "emb_layers.1"),
    (r"conv_shortcut", "skip_connection"),
    (r"^down_blocks\.(\d)\.(res|att)\w+\.0", lambda m: f"input_blocks.{2 * int(m[1]) + 1}.{int(m[2] == 'att')}"),
    (r"^down_blocks\.0\.downsamplers\.0\.conv", "input_blocks.2.0.op"),
    (r"^mid_block\.(res|att)\w+\.(\d)", lambda m: f"middle_block.{1 if m[1] == 'att' else 2 * int(m[2])}"),
    (
        r"^up_blocks\.(\d)\.(res|att)\w+\.(\d)",
        lambda m: f"output_blocks.{2 * int(m[1]) + int(m[3])}.{int(m[2] == 'att')}",
    ),
    (r"^up_blocks\.0\.upsamplers\.0", "output_blocks.1.2"),
    (r"^", "model.diffusion_model."),
]
_VAE_TO_ORIGINAL = [
    (r"conv_norm_out", "norm_out"),
    (r"mid_block\.resnets\.(\d)", lambda m: f"mid.block_{int(m[1]) + 1}"),
    (r"mid_block\.attentions\.0", "mid.attn_1"),
    (r"group_norm", "norm"),
    (r"to_out\.0", "proj_out"),
    (r"to_([qkv])", r"\1"),
    (r"down_blocks", "down"),
    (r"up_blocks\.(\d)", lambda m: f"up.{1 - int(m[1])}"),
    (r"resnets", "block"),
    (r"samplers\.0", "sample"),
    (r"^", "first_stage_model."),
]


def save_checkpoint(pipeline, path, whole=True):
    """A tiny SD 1.5 as one file in its makers' layout; or its UNet alone."""
    weights = renamed(pipeline.unet.state_dict(), _UNET_TO_ORIGINAL)
    if whole:
        weights |= renamed(pipeline.vae.state_dict(), _VAE_TO_ORIGINAL)
        prefix = [(r"^(text_model\.)?", "cond_stage_model.transformer.text_model.")]
        weights |= renamed(pipeline.text_encoder.state_dict(), prefix)
    save_file(weights, path)
    return path
