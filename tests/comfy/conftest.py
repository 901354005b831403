import shutil

import pytest
from comfy_server import comfy_server
from helpers import SMALL_DIT, picture
from huggingface_hub import hf_hub_download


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
        picture(0, 64).save(inputs / "example.png")
        yield client
