"""Published models at their real sizes, with random weights on torch's default device. Nothing is downloaded."""

import diffusers
import transformers
from tiny_pipelines import letter_tokenizer


def vae(channels=4, **config):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    return diffusers.AutoencoderKL(
        block_out_channels=(128, 256, 512, 512), layers_per_block=2, latent_channels=channels, **blocks, **config
    )


def clip(width, layers, projected=False):
    sizes = {"hidden_size": width, "projection_dim": width, "intermediate_size": 4 * width}
    config = transformers.CLIPTextConfig(num_hidden_layers=layers, num_attention_heads=width // 64, **sizes)
    return (transformers.CLIPTextModelWithProjection if projected else transformers.CLIPTextModel)(config)


def t5_xxl():
    config = transformers.T5Config(
        d_model=4096, d_ff=10240, num_layers=24, num_heads=64, feed_forward_proj="gated-gelu"
    )
    return transformers.T5EncoderModel(config)


def dit_xl():
    return diffusers.DiTTransformer2DModel(out_channels=8)  # diffusers' defaults are DiT-XL/2 at 256 pixels


def sd15_parts():
    return [diffusers.UNet2DConditionModel(cross_attention_dim=768), clip(768, 12), vae()]


def sdxl_parts():
    unet = diffusers.UNet2DConditionModel(
        sample_size=128,
        block_out_channels=(320, 640, 1280),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        transformer_layers_per_block=(1, 2, 10),
        attention_head_dim=(5, 10, 20),
        cross_attention_dim=2048,
        use_linear_projection=True,
        addition_embed_type="text_time",
        addition_time_embed_dim=256,
        projection_class_embeddings_input_dim=2816,
    )
    return [unet, clip(768, 12), clip(1280, 32, projected=True), vae(scaling_factor=0.13025, sample_size=1024)]


def sd3_parts():
    network = diffusers.SD3Transformer2DModel(num_layers=24, num_attention_heads=24, caption_projection_dim=1536)
    return [network, clip(768, 12, projected=True), clip(1280, 32, projected=True), t5_xxl(), vae(16)]


def flux_parts():
    return [diffusers.FluxTransformer2DModel(guidance_embeds=True), clip(768, 12), t5_xxl(), vae(16)]


def sdxl():
    (unet, first, second, autoencoder), tokenizer = (part.eval() for part in sdxl_parts()), letter_tokenizer()
    scheduler = diffusers.EulerDiscreteScheduler(
        beta_schedule="scaled_linear", beta_start=0.00085, beta_end=0.012, steps_offset=1, timestep_spacing="leading"
    )
    parts = autoencoder, first, second, tokenizer, tokenizer, unet, scheduler
    pipeline = diffusers.StableDiffusionXLPipeline(*parts, add_watermarker=False)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline
