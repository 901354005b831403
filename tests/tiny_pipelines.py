"""Text-to-image pipelines of each family, with tiny random weights."""

import diffusers
import torch
import transformers
from helpers import tiny_vae

WIDTH = 16


def clip(projected=False):
    letters = "abcdefghijklmnopqrstuvwxyz"
    tokens = ["<|startoftext|>", "<|endoftext|>", *letters, *(f"{letter}</w>" for letter in letters)]
    tokenizer = transformers.CLIPTokenizer({token: i for i, token in enumerate(tokens)}, [], model_max_length=77)
    sizes = {
        "hidden_size": WIDTH,
        "projection_dim": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    config = transformers.CLIPTextConfig(vocab_size=len(tokens), bos_token_id=0, eos_token_id=1, **sizes)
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
    words = transformers.T5Tokenizer(
        [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), ("▁", -1.0), ("a", -1.0)], extra_ids=0
    )
    vae, scheduler = (
        tiny_vae(16, scaling_factor=0.3611, shift_factor=0.1159),
        diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True),
    )
    return diffusers.FluxPipeline(scheduler, vae, *clip(), t5.eval(), words, network)


def make(family):
    torch.manual_seed(0)
    pipeline = {"sd15": sd15, "sd2-v": lambda: sd15("v_prediction"), "sdxl": sdxl, "sd3": sd3, "flux": flux}[family]()
    pipeline.set_progress_bar_config(disable=True)
    return pipeline
