"""Nodes for the tests alone: tiny random models made of ComfyUI's own classes, and ways to look inside the server."""

import gc
import hashlib
import importlib.util

import comfy.model_management
import comfy.sd
import comfy.supported_models
import torch
from comfy.model_patcher import ModelPatcher
from comfy_api.latest import ComfyExtension, io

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
    "wan": ("WAN21_T2V", WAN),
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


def fingerprint(tensors):
    return hashlib.sha256(b"".join(t.float().contiguous().numpy().tobytes() for t in tensors)).hexdigest()


class TinyModel(io.ComfyNode):
    @classmethod
    def define_schema(cls):
        inputs = [io.String.Input("family"), io.String.Input("shape")]
        return io.Schema(
            "TinyModel", inputs=inputs, outputs=[io.Model.Output(), io.Conditioning.Output(), io.Latent.Output()]
        )

    @classmethod
    def execute(cls, family, shape):
        kind, options = FAMILIES[family.removesuffix("-audio")]
        config = getattr(comfy.supported_models, kind)(options)
        config.set_inference_dtype(comfy.model_management.unet_dtype(), None)
        if family.endswith("-audio"):
            config.latent_format = comfy.latent_formats.ACEAudio()
        model, cpu = randomise(config.get_model({})), torch.device("cpu")
        conditioning = [
            [
                torch.ones(1, 77, options.get("context_dim", 16)),
                {"pooled_output": torch.ones(1, 1280 if family == "sdxl" else 16)},
            ]
        ]
        return io.NodeOutput(
            ModelPatcher(model, comfy.model_management.get_torch_device(), cpu),
            conditioning,
            {"samples": torch.zeros(*map(int, shape.split("x")))},
        )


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


class Inspect(io.ComfyNode):
    """Reports on a latent, a VAE or a text, and on the encoders; and can cast those as ComfyUI casts its own models."""

    @classmethod
    def define_schema(cls):
        inputs = [
            io.Latent.Input("latent", optional=True),
            io.Vae.Input("vae", optional=True),
            io.String.Input("text", optional=True),
            io.Boolean.Input("cast", optional=True),
        ]
        return io.Schema("Inspect", inputs=inputs, is_output_node=True)

    @classmethod
    def fingerprint_inputs(cls, **inputs):
        return float("nan")

    @classmethod
    def execute(cls, latent=None, vae=None, text=None, cast=False):
        found = {"text": [text], "installed": [importlib.util.find_spec("repg") is not None]}
        if latent:
            found["latent"] = latent["samples"].tolist()
        if vae:
            wrapped = any("forward" in vars(module) for module in vae.first_stage_model.modules())
            found["vae"] = [fingerprint(vae.get_sd().values()), wrapped]
        if cast:
            encoders = [o for o in gc.get_objects() if repr(type(o)).endswith("repg.encoders.encoder.Encoder'>")]
            found["cast"] = [next(encoder.to(torch.float64).parameters()).is_inference() for encoder in encoders]
        return io.NodeOutput(ui=found)


class Probes(ComfyExtension):
    async def get_node_list(self):
        return [TinyModel, TinyVae, Inspect]


async def comfy_entrypoint():
    return Probes()
