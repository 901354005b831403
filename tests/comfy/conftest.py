import shutil

import pytest
import torch
from comfy_server import comfy_server
from helpers import SMALL_DIT, picture
from huggingface_hub import hf_hub_download

from repg.banks.bank import Bank
from repg.banks.space import Space
from repg.encoders import EncoderSpec


def bank_of_a_ramp():
    """For the encoder in probe_nodes/exact.py: its loss always asks for a lighter top and a darker bottom."""
    prototype, one = torch.tensor([[1.0, 0.3, -0.3, -1.0, 0.0]]), torch.ones(1, dtype=torch.int64)
    return Bank(EncoderSpec("timm:row_means", 32), ("ramp",), prototype, one - 1, one, Space.plain(5), "mean", 1)


@pytest.fixture(scope="session")
def comfy(comfyui_folder, tmp_path_factory, tiny, tiny_clip):
    with comfy_server(comfyui_folder, tmp_path_factory.mktemp("comfy")) as client:
        models, inputs = client.base / "models", client.base / "input"
        (models / "vae/sd.safetensors").symlink_to(
            hf_hub_download("stabilityai/sd-vae-ft-mse", "diffusion_pytorch_model.safetensors")
        )
        (models / "repg/denoisers/small-dit").symlink_to(SMALL_DIT)
        shutil.copy(tiny.bank, models / "repg/tiny.safetensors")
        shutil.copy(tiny.weights, models / "repg/encoders/tiny.pt")
        (models / "repg/encoders/clip.pt").symlink_to(tiny_clip[1])
        shutil.copytree(tiny.images, inputs / "colours")
        for name, size in {"example": (64, 64), "landscape": (96, 48), "portrait": (48, 96)}.items():
            picture(len(name), 96).resize(size).save(inputs / f"{name}.png")
        bank_of_a_ramp().save(models / "repg/ramp.safetensors")
        yield client
