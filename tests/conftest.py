import logging
import os
import shutil
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import TINY_ENCODER, make_classes, manifest_weights, randomised
from hypothesis import settings

import repg

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.backends.cudnn.allow_tf32 = False  # tolerances are float32's, and CUDA's convolutions would keep only 10 bits


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REPG_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def given_path(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to {what}")
    return Path(os.environ[variable]).resolve()


@pytest.fixture(scope="session")
def data():
    return given_path("REPG_TEST_DATA", "the folder with cifar10-test-1k.npz and cifar10-train-2k.zip")


@pytest.fixture(scope="session")
def real_inception():
    return given_path("REPG_TEST_INCEPTION", "the file that tests/inception_for_tests.py writes")


@pytest.fixture(scope="session")
def comfyui_folder():
    return given_path("COMFYUI_DIR", "a ComfyUI checkout")


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("install Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def cli(capsys, monkeypatch):
    """The command line in this process, which saves seconds of imports on each call."""
    from repg_cli.app import main

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["repg", *map(str, arguments)])
        monkeypatch.setattr(logging.getLogger("repg"), "handlers", [])
        monkeypatch.setattr(logging.getLogger("repg"), "propagate", True)
        capsys.readouterr()
        with warnings.catch_warnings(), pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert bool(stop.value.code) == fails, err
        if fails:
            assert not out and len(err.splitlines()) == 1, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A random encoder and UNet, three classes of images, and their bank: everything for a run in milliseconds."""
    import timm
    from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

    root = tmp_path_factory.mktemp("tiny")
    torch.manual_seed(0)
    torch.save(timm.create_model("test_vit", img_size=32).state_dict(), weights := root / "encoder.pt")
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    unet = UNet2DModel(16, block_out_channels=(8, 16), layers_per_block=1, norm_num_groups=4, **blocks)
    DDPMPipeline(unet, DDPMScheduler()).save_pretrained(model := root / "model")
    encoder = repg.load_encoder(TINY_ENCODER, 32, weights, repg.Hardware.choose(precision="float32"))
    images = make_classes(root / "images")
    repg.build_bank(images, encoder, k=3, thumbnails=True).save(bank := root / "bank.safetensors")
    options = {
        "pixel": model,
        "prototypes": bank,
        "encoder_weights": weights,
        "steps": 6,
        "seeds": "0-3",
        "precision": "float32",
    }
    return SimpleNamespace(
        model=model,
        images=images,
        bank=bank,
        encoder=encoder,
        weights=weights,
        settings=lambda **changes: repg.Settings(**options | changes),
        sample_flags=[part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)],
        build_flags=["--encoder", TINY_ENCODER, "--size", 32, "--encoder-weights", weights, "--precision", "float32"],
    )


@pytest.fixture(scope="session")
def random_inception(tmp_path_factory):
    weights = randomised(manifest_weights("fid-inception", "cpu"))
    for key in [key for key in weights if key.endswith("bn.weight")]:
        weights[key] *= 2**0.5  # makes up for the ReLU, so that features still depend on the image at the last layer
    torch.save(weights, path := tmp_path_factory.mktemp("inception") / "random.pth")
    return path


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    import open_clip

    torch.manual_seed(0)
    torch.save(open_clip.create_model("ViT-S-32-alt").state_dict(), path := tmp_path_factory.mktemp("clip") / "clip.pt")
    return "open_clip:ViT-S-32-alt", path
