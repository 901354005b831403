"""The loaders and the sampler against upstream's own outputs, on tiny random networks and full-size manifests."""

import argparse
import json
import os
import shutil

import numpy as np
import pytest
import torch
from helpers import GOLDEN, manifest_weights, tiny_vae
from safetensors.torch import load_file

from repg import Hardware, RepgError
from repg.models import adm, catalogue, dit, find_model, load_classifier
from repg.models.adm_classifier import NoisyClassifier
from repg.models.cfg import first_channels, linear_mix, null_label_cfg, two_network_cfg
from repg.models.denoiser import Prediction
from repg.models.schedules import cosine_schedule, linear_schedule, respace, sampling_sigmas, sigmas_of
from repg.sampling.classifier_guidance import ClassifierGuidance
from repg.sampling.sampler import sample_steps
from repg.sampling.steps import plan_steps

CPU = Hardware.choose("cpu", "float32")


@pytest.fixture(scope="module")
def vae(tmp_path_factory):
    tiny_vae().save_pretrained(folder := tmp_path_factory.mktemp("vae"))
    return str(folder)


def golden(name, vae=None):
    return find_model(str(GOLDEN / f"{name}.safetensors"), vae).load(CPU), load_file(GOLDEN / f"{name}.io.safetensors")


def assert_follows(model, denoise, io, nudges=()):
    """Upstream keeps x at unit variance, and repg keeps x0 at full size."""
    assert respace(len(model.sigmas), 6)[::-1] == io["timesteps"].tolist()
    sigmas = sampling_sigmas(model.sigmas, 6, "even")
    steps, expected, clips = plan_steps(sigmas, "ddpm"), io["step_sample"], model.denoiser.clips
    scale = 1 if clips else expected.abs().max()

    def run(first, last):
        noise = iter([[io["x"], *expected][first], *io["step_noise"][first:]])
        drawn = sample_steps(denoise, steps[first:last], noise.__next__, io["y"], nudges)
        return [x / (1 + sigma**2) ** 0.5 for (_, x), sigma in zip(drawn, sigmas[first + 1 :], strict=False)]

    # Each step from upstream's own state; then running free, when the random network magnifies rounding at each step.
    assert (torch.stack([run(i, i + 1)[0] for i in range(6)]) - expected).abs().max() < 3e-4 * scale
    assert (torch.stack(run(0, 6)) - expected).abs().max() < (1e-2 if clips else 1e-4 * scale)


@pytest.mark.parametrize("name", ["adm-legacy", "adm-new", "iddpm", "dit"])
def test_golden_output_and_trajectory(name, vae):
    model, io = golden(name, vae)
    assert (model.denoiser.network(io["x"], io["t"], io["y"]).sample - io["out"]).abs().max() < 1e-4
    with_cfg = null_label_cfg(model.predict, 1000, first_channels(linear_mix(1.5), 3))
    assert_follows(model, with_cfg if name == "dit" else model.predict, io)


def test_four_channel_cfg_differs_only_in_the_fourth(vae):
    model, io = golden("dit", vae)
    mixes = first_channels(linear_mix(1.5), 3), linear_mix(1.5)
    three, four = (null_label_cfg(model.predict, 1000, mix)(io["x"], 3.0, io["y"]).x0 for mix in mixes)
    assert torch.equal(three[:, :3], four[:, :3]) and not torch.allclose(three[:, 3], four[:, 3])


def test_two_network_cfg():
    told = Prediction(torch.tensor([0.5, 0.9]), torch.tensor([0.1]))
    untold = Prediction(torch.tensor([0.0, 0.0]), torch.tensor([0.9]))
    mixed = two_network_cfg(lambda *_: told, lambda *_: untold, linear_mix(1.6))(None, 0, None)
    assert mixed.x0.tolist() == pytest.approx([0.8, 1.0])
    assert mixed.variance_mix is told.variance_mix and mixed.conditional_x0 is told.x0


def test_golden_classifier_and_adm_g_trajectory():
    classifier, io = (
        load_classifier(str(GOLDEN / "adm-classifier.safetensors"), 16, CPU),
        load_file(GOLDEN / "adm-classifier.io.safetensors"),
    )
    for x, t, y, out, expected in zip(*(io[key] for key in ("x", "t", "y", "out", "grad_log_prob")), strict=True):
        logits = classifier(x := x[None].clone().requires_grad_(), int(t))[0]
        assert (logits - out).abs().max() < 1e-4
        assert (torch.autograd.grad(logits.log_softmax(0)[y], x)[0] - expected).abs().max() < 1e-4
    model, _ = golden("adm-legacy")
    assert_follows(
        model, model.predict, io, [lambda state: ClassifierGuidance(classifier, model.sigmas, 2.0)(io["y"], state)]
    )


@pytest.mark.parametrize(
    ("name", "schedule"),
    [
        ("linear1000", linear_schedule(1000)),
        ("cosine1000", cosine_schedule(1000)),
        ("cosine4000", cosine_schedule(4000)),
    ],
)
@pytest.mark.parametrize(("respacing", "steps", "spacing"), [("250", 250, "even"), ("ddim25", 25, "leading")])
def test_golden_schedules(name, schedule, respacing, steps, spacing):
    stored = {
        key.rsplit(".")[-1]: value.numpy()[::-1]
        for key, value in load_file(GOLDEN / "schedules.safetensors").items()
        if key.startswith(f"{name}.{respacing}.")
    }
    planned = plan_steps(sampling_sigmas(sigmas_of(schedule), steps, spacing), "ddpm")
    next_abar = np.array([1 / (1 + step.next_sigma**2) for step in planned])
    assert respace(len(schedule), steps, spacing) == stored["timesteps"].tolist()
    assert np.allclose(next_abar * [step.large_variance for step in planned], stored["betas"], rtol=1e-9)
    small = next_abar * [step.small_variance for step in planned]
    assert np.allclose(np.log(small), stored["posterior_log_variance_clipped"])


@pytest.mark.parametrize("spacing", ["even", "leading", "quadratic"])
def test_every_step_count_gives_distinct_timesteps(spacing):
    for steps in range(1, 1001, 37):
        assert len(set(respace(1000, steps, spacing)) & set(range(1000))) == steps


@pytest.mark.parametrize(
    ("name", "size", "new_order", "schedule", "heads"),
    [
        ("adm-64", 64, True, ("cosine", 1000), 12),
        ("adm-128", 128, False, ("linear", 1000), 4),
        ("adm-256", 256, False, ("linear", 1000), 16),
        ("adm-256-uncond", 256, False, ("linear", 1000), 16),
        ("adm-512", 512, False, ("linear", 1000), 16),
        ("iddpm-64-cond", 64, False, ("cosine", 4000), 4),
    ],
)
def test_full_size_adm_is_recognised_loads_and_runs(name, size, new_order, schedule, heads):
    weights = manifest_weights(name)
    known = adm.recognise(weights)
    assert (known.image_size, known.use_new_attention_order, (known.noise_schedule, known.steps)) == (
        size,
        new_order,
        schedule,
    )
    network = adm.build_adm(weights, known)
    assert network.mid_block.attentions[0].heads == heads
    with torch.device("meta"):
        labels = None if "uncond" in name else torch.tensor([0])
        assert network(torch.zeros(1, 3, size, size), torch.tensor([0]), labels).sample.shape == (1, 6, size, size)


@pytest.mark.parametrize("size", [64, 256])
def test_full_size_classifier_loads(size):
    weights = manifest_weights(f"adm-{size}-classifier")
    known = adm.recognise(weights)
    classifier = NoisyClassifier(weights, known, Hardware(torch.device("meta"), torch.float32))
    assert not known.use_new_attention_order
    assert classifier(torch.zeros(1, 3, size, size, device="meta"), 0).shape == (1, 1000)


@pytest.mark.slow
def test_full_size_dit_loads_without_copies_of_its_embedder():
    network = dit.build_dit(manifest_weights("dit-xl-2-256", "cpu"))
    assert network.config.num_attention_heads == 16
    assert sum(parameter.numel() for parameter in network.parameters()) == 675_129_632 - 256 * 1152


def test_user_trained_dit_takes_the_ema(tmp_path, vae):
    weights, io = load_file(GOLDEN / "dit.safetensors"), load_file(GOLDEN / "dit.io.safetensors")
    raw = {key: torch.zeros_like(value) for key, value in weights.items()}
    torch.save(
        {"model": raw, "ema": weights, "opt": {}, "args": argparse.Namespace(model="DiT")}, tmp_path / "0050000.pt"
    )
    with pytest.raises(RepgError, match="heads are unknown"):
        find_model(str(tmp_path / "0050000.pt"), vae).load(CPU)
    (tmp_path / "0050000.json").write_text(json.dumps({"num_heads": 4}))
    network = find_model(str(tmp_path / "0050000.pt"), vae).load(CPU).denoiser.network
    assert (network(io["x"], io["t"], io["y"]).sample - io["out"]).abs().max() < 1e-4


def test_converted_diffusers_dit_behaves_like_the_original(tmp_path):
    from diffusers import DDIMScheduler, DiTPipeline, DiTTransformer2DModel

    converted, io = dit.build_dit(load_file(GOLDEN / "dit.safetensors"), 4), load_file(GOLDEN / "dit.io.safetensors")
    stock = DiTTransformer2DModel.from_config(converted.config).eval()
    stock.load_state_dict(converted.state_dict())
    assert (stock(io["x"], io["t"], io["y"]).sample - io["out"]).abs().max() > 0.1
    DiTPipeline(stock, tiny_vae(), DDIMScheduler(), {0: "tench, Tinca tinca"}).save_pretrained(tmp_path)
    card = find_model(str(tmp_path))
    assert card.bank == "imagenet" and card.classes[207] == "n02099601"
    assert (card.load(CPU).denoiser.network(io["x"], io["t"], io["y"]).sample - io["out"]).abs().max() < 1e-4


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_bad_checkpoints_get_one_line(tmp_path, cli):
    def sample(name):
        return cli("sample", "--pixel", tmp_path / name, "--strength", 0, "-o", tmp_path / "run", fails=True).err

    weights = load_file(GOLDEN / "adm-new.safetensors")
    torch.save({"state_dict": weights, "extra": Payload(tmp_path / "ran")}, tmp_path / "code.pt")
    torch.save(weights, tmp_path / "unknown.pt")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "unknown.pt").read_bytes()[:-5000])
    torch.save({key: value for key, value in weights.items() if key != "out.0.bias"}, tmp_path / "partial.pt")
    shutil.copy(GOLDEN / "adm-new.json", tmp_path / "partial.json")
    assert "plain weights" in sample("code.pt") and not (tmp_path / "ran").exists()
    assert "whole file" in sample("cut.pt")
    assert "attention order" in sample("unknown.pt")
    assert "conv_norm_out.bias is missing" in sample("partial.pt")


def test_catalogue_downloads_once_and_a_failure_leaves_nothing(tmp_path, monkeypatch, cli):
    monkeypatch.setenv("REPG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(catalogue.RELEASED_FILES, "adm-64", (tmp_path / "64x64_diffusion.pt").as_uri())
    assert (
        "network connection"
        in cli("sample", "--pixel", "adm-64", "--strength", 0, "-o", tmp_path / "run", fails=True).err
    )
    assert not list((tmp_path / "cache").rglob("*.pt")) and not (tmp_path / "run").exists()

    torch.save(load_file(GOLDEN / "adm-new.safetensors"), tmp_path / "64x64_diffusion.pt")
    settings = json.loads((GOLDEN / "adm-new.json").read_text())["model"]
    monkeypatch.setattr(
        adm,
        "RELEASED",
        [adm.Architecture(**{k: v for k, v in settings.items() if k in adm.Architecture.__annotations__})],
    )
    assert find_model("adm-64").load(CPU).shape == (3, 16, 16)
    (tmp_path / "64x64_diffusion.pt").unlink()
    assert find_model("adm-64").load(CPU).shape == (3, 16, 16)
