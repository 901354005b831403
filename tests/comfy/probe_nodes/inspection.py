"""Ways to look inside the server."""

import gc
import hashlib
import importlib.util
from functools import partial

import torch
from comfy.samplers import KSAMPLER, sampler_object
from comfy_api.latest import io
from huggingface_hub import constants


def fingerprint(tensors):
    return hashlib.sha256(b"".join(t.float().contiguous().numpy().tobytes() for t in tensors)).hexdigest()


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


class NamelessSampler(io.ComfyNode):
    """A stock sampler that guidance cannot recognise."""

    @classmethod
    def define_schema(cls):
        return io.Schema("NamelessSampler", inputs=[io.String.Input("sampler_name")], outputs=[io.Sampler.Output()])

    @classmethod
    def execute(cls, sampler_name):
        return io.NodeOutput(KSAMPLER(partial(sampler_object(sampler_name).sampler_function)))


class UseHub(io.ComfyNode):
    """Sends downloads to the test's own server, or with no address, back to where they went."""

    USUAL = constants.HUGGINGFACE_CO_URL_TEMPLATE

    @classmethod
    def define_schema(cls):
        return io.Schema("UseHub", inputs=[io.String.Input("address")], is_output_node=True)

    @classmethod
    def execute(cls, address):
        constants.HUGGINGFACE_CO_URL_TEMPLATE = address + "/{repo_id}/{revision}/{filename}" if address else cls.USUAL
        return io.NodeOutput()
