"""Getting models, from a hub that the tests serve themselves."""

import hashlib
import shutil

import numpy as np
import pytest
import timm
import tiny_pipelines
import torch
from helpers import noise, pixels
from local_hub import local_hub
from safetensors.torch import load_file, save_file

import repg
from repg.system.weights import download

SD15 = "stable-diffusion-v1-5/stable-diffusion-v1-5"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with local_hub(tmp_path, monkeypatch) as server:
        yield server


def drawn(model, output, **changes):
    options = {"prompt": "a", "strength": 0, "seeds": 0, "steps": 2, "precision": "float32"} | changes
    return pixels(repg.sample(repg.Settings(latent=model, **options), output))


def publish_encoder(hub):
    (folder := hub.root / timm.get_pretrained_cfg("test_vit").hf_hub_id).mkdir(parents=True)
    save_file(timm.create_model("test_vit").state_dict(), folder / "model.safetensors")


def weights_fetched(hub):
    return [request for request in hub.requests if request.startswith("GET") and request.endswith(".safetensors")]


def test_16_bits_fetch_only_the_fp16_files_and_then_need_no_hub(hub):
    (pipeline := tiny_pipelines.make("sd15")).save_pretrained(hub.root / "some/model")
    pipeline.to(torch.float16).save_pretrained(hub.root / "some/model", variant="fp16")
    first = drawn("some/model", "first", precision="float16")
    assert len(weights_fetched(hub)) == 3 and all(".fp16." in name for name in weights_fetched(hub))
    hub.requests.clear()
    assert np.array_equal(drawn("some/model", "again", precision="float16"), first) and not hub.requests


def test_a_repository_with_only_fp16_files(hub):
    (pipeline := tiny_pipelines.make("sd15")).save_pretrained("plain")
    pipeline.save_pretrained(hub.root / "some/model", variant="fp16")
    pipeline.vae.save_pretrained(hub.root / "some/vae", variant="fp16")
    assert np.array_equal(drawn("some/model", "a", vae="some/vae"), drawn("plain", "b"))


@pytest.mark.parametrize("whole", [True, False])
def test_a_single_file_checkpoint(hub, whole):
    (pipeline := tiny_pipelines.make("sd15")).save_pretrained(hub.root / SD15)
    for part in [pipeline.unet, *[pipeline.vae, pipeline.text_encoder] * whole]:
        for weight in part.parameters():
            weight.data += 0.05 * noise(*weight.shape)
    pipeline.save_pretrained("tuned")
    file = tiny_pipelines.save_checkpoint(pipeline, "tuned.safetensors", whole)
    assert np.abs(drawn(file, "file") - drawn("tuned", "folder")).max() <= 1
    assert len(weights_fetched(hub)) == (0 if whole else 2)
    hub.requests.clear()
    assert len(repg.sample(repg.Settings.load("file", seeds=1), "again")) == 1 and not hub.requests


def test_a_checkpoint_that_lacks_a_part(hub):
    (pipeline := tiny_pipelines.make("sd15")).save_pretrained(hub.root / SD15)
    weights = load_file(tiny_pipelines.save_checkpoint(pipeline, "whole.safetensors"))
    save_file({key: value for key, value in weights.items() if "first_stage" not in key}, "part.safetensors")
    with pytest.raises(repg.RepgError, match=r"lacks a part .*AutoencoderKL"):
        drawn("part.safetensors", "run")


def test_a_cached_pixel_model_and_encoder_need_no_hub(hub, tiny):
    for file in tiny.model.rglob("*.*"):  # the oldest layout, as google/ddpm-cifar10-32 has it
        (hub.root / "some/model").mkdir(parents=True, exist_ok=True)
        shutil.copy(file, hub.root / "some/model")
    publish_encoder(hub)
    specs = []
    for _ in range(2):
        hub.requests.clear()
        assert repg.load_model("some/model").shape == (3, 16, 16)
        specs.append(repg.load_encoder("timm:test_vit").spec)
    assert not hub.requests and specs[0] == specs[1]


def test_a_gated_model_says_to_log_in(hub, cli):
    tiny_pipelines.make("sd15").save_pretrained(hub.root / "some/model")
    hub.gated = True
    line = cli("sample", "--latent", "some/model", "--prompt", "a", "--strength", 0, fails=True).err
    assert "Accept its licence" in line and "log in" in line and "network" not in line


def test_damaged_weights_are_refused_and_fetched_again(hub):
    tiny_pipelines.make("sd15").save_pretrained(hub.root / "some/model")
    hub.damages = True
    with pytest.raises(repg.RepgError, match="published hash"):
        drawn("some/model", "run")
    hub.damages = False
    assert np.array_equal(drawn("some/model", "run"), drawn(hub.root / "some/model", "plain"))


def test_a_damaged_encoder_is_refused_and_fetched_again(hub):
    publish_encoder(hub)
    hub.damages = True
    with pytest.raises(repg.RepgError, match="published hash"):
        repg.load_encoder("timm:test_vit")
    hub.damages = False
    repg.load_encoder("timm:test_vit")
    assert len(weights_fetched(hub)) == 2


@pytest.mark.parametrize("algorithm", ["sha256", "md5"])
def test_a_plain_download_is_checked_against_its_published_hash(hub, algorithm):
    start = hashlib.new(algorithm, b"weights").hexdigest()[:8]
    name, md5 = (f"net-{start}.pth", None) if algorithm == "sha256" else ("net.pth.tar", start)
    (hub.root / "some/files").mkdir(parents=True)
    (hub.root / "some/files" / name).write_bytes(b"damaged")
    with pytest.raises(repg.RepgError, match="published hash"):
        download(url := f"{hub.url}/some/files/resolve/main/{name}", md5)
    (hub.root / "some/files" / name).write_bytes(b"weights")
    assert download(url, md5).read_bytes() == b"weights"
