"""Tiny random models, made of ComfyUI's own classes."""

import comfy.model_management
import comfy.sd
import comfy.supported_models
import torch
from comfy.model_patcher import ModelPatcher
from comfy.taesd.taesd import TAESD
from comfy_api.latest import io

UNET = {
    "image_size": 8,
    "in_channels": 4,
    "out_channels": 4,
    "model_channels": 32,
    "num_res_blocks": [1],
    "channel_mult": [1],
    "transformer_depth": [0],
    "transformer_depth_output": [0, 0],
    "transformer_depth_middle": 1,
    "context_dim": 16,
    "use_spatial_transformer": True,
}
FLUX = {
    "image_model": "flux",
    "in_channels": 16,
    "out_channels": 16,
    "vec_in_dim": 16,
    "context_in_dim": 16,
    "hidden_size": 32,
    "mlp_ratio": 1.0,
    "num_heads": 2,
    "depth": 1,
    "depth_single_blocks": 1,
    "axes_dim": [4, 6, 6],
    "theta": 10000,
    "patch_size": 2,
    "qkv_bias": True,
    "guidance_embed": False,
    "txt_ids_dims": [],
}
WAN = {
    "image_model": "wan2.1",
    "model_type": "t2v",
    "dim": 48,
    "ffn_dim": 32,
    "text_dim": 16,
    "num_heads": 2,
    "num_layers": 1,
}
Z_IMAGE = {
    "image_model": "lumina2",
    "in_channels": 16,
    "dim": 256,
    "cap_feat_dim": 16,
    "n_layers": 1,
    "n_refiner_layers": 1,
    "n_heads": 16,
    "ffn_dim_multiplier": 1.0,
    "axes_dims": [4, 6, 6],
    "qk_norm": True,
    "z_image_modulation": True,
    "time_scale": 1000.0,
}
SD15 = UNET | {
    "model_channels": 320,
    "num_res_blocks": [2] * 4,
    "channel_mult": [1, 2, 4, 4],
    "context_dim": 768,
    "transformer_depth": [1] * 6 + [0] * 2,
    "transformer_depth_output": [1] * 9 + [0] * 3,
}
SDXL = SD15 | {
    "num_res_blocks": [2] * 3,
    "channel_mult": [1, 2, 4],
    "context_dim": 2048,
    "transformer_depth": [0, 0, 2, 2, 10, 10],
    "transformer_depth_output": [0] * 3 + [2] * 3 + [10] * 3,
    "transformer_depth_middle": 10,
    "use_linear_in_transformer": True,
    "num_classes": "sequential",
    "adm_in_channels": 2816,
}
FAMILIES = {
    "sd15": ("SD15", SD15),
    "sdxl": ("SDXL", SDXL),  # full size, for benchmarks/speed.py
    "sd": ("SD15", UNET),
    "flux": ("Flux", FLUX),
    "xl": ("SDXL", UNET | {"model_channels": 64, "num_classes": "sequential", "adm_in_channels": 2816}),
    "wan": ("WAN21_T2V", WAN),
    "z-image": ("ZImage", Z_IMAGE),
}


def randomise(network):
    generator = torch.Generator().manual_seed(0)
    for name, parameter in network.named_parameters():
        if parameter.ndim > 1 and not name.endswith("gamma"):
            drawn = torch.randn(10_007, generator=generator) * 0.5 * parameter[0].numel() ** -0.5  # repeated, for speed
            parameter.data.copy_(
                drawn.repeat(parameter.numel() // 10_007 + 1)[: parameter.numel()].view(parameter.shape)
            )
        else:
            parameter.data.fill_(0 if name.endswith("bias") else 1)
    return network


def random_model(family):
    kind, options = FAMILIES[family.removesuffix("-audio")]
    config = getattr(comfy.supported_models, kind)(options)
    config.set_inference_dtype(comfy.model_management.unet_dtype(), None)
    if family.endswith("-audio"):
        config.latent_format = comfy.latent_formats.ACEAudio()
    return ModelPatcher(randomise(config.get_model({})), comfy.model_management.get_torch_device(), torch.device("cpu"))


class TinyTextEncoder:
    """As much of a CLIP as CLIP Text Encode calls."""

    def __init__(self, family):
        kind, options = FAMILIES[family.removesuffix("-audio")]
        self.width, self.pooled_width = options.get("context_dim", 16), 1280 if kind == "SDXL" else 16

    def tokenize(self, text):
        return torch.tensor([*text.encode().ljust(77)[:77]])

    def encode_from_tokens_scheduled(self, tokens):
        embedded = torch.cos(tokens[None, :, None] * torch.arange(self.width))
        return [[embedded, {"pooled_output": torch.ones(1, self.pooled_width)}]]


def empty_latent(shape):
    return {"samples": torch.zeros(*map(int, shape.split("x")))}


class TinyModel(io.ComfyNode):
    @classmethod
    def define_schema(cls):
        inputs = [io.String.Input("family"), io.String.Input("shape")]
        return io.Schema(
            "TinyModel", inputs=inputs, outputs=[io.Model.Output(), io.Conditioning.Output(), io.Latent.Output()]
        )

    @classmethod
    def execute(cls, family, shape):
        text = TinyTextEncoder(family)
        conditioning = text.encode_from_tokens_scheduled(text.tokenize("a dog"))
        return io.NodeOutput(random_model(family), conditioning, empty_latent(shape))


class TinyCheckpoint(io.ComfyNode):
    """In place of Load Checkpoint."""

    @classmethod
    def define_schema(cls):
        outputs = [io.Model.Output(), io.Clip.Output(), io.Vae.Output()]
        return io.Schema("TinyCheckpoint", inputs=[io.String.Input("family")], outputs=outputs)

    @classmethod
    def execute(cls, family):
        model = random_model(family)
        vae = randomise(TAESD(latent_channels=model.get_model_object("latent_format").latent_channels))
        vae.vae_shift.data.zero_()
        return io.NodeOutput(model, TinyTextEncoder(family), comfy.sd.VAE(sd=vae.state_dict()))


class TinyVae(io.ComfyNode):
    @classmethod
    def define_schema(cls):
        return io.Schema("TinyVae", outputs=[io.Vae.Output()])

    @classmethod
    def execute(cls):
        from comfy.ldm.wan.vae import WanVAE

        network = WanVAE(
            dim=8, z_dim=16, dim_mult=[1, 2, 4, 4], attn_scales=[], temperal_downsample=[False, True, True]
        )
        return io.NodeOutput(comfy.sd.VAE(sd=randomise(network).state_dict()))
