"""SiT and REPA against upstream's own outputs, and folders with flow or EDM schedulers against diffusers."""

import argparse
import json
import shutil
from dataclasses import replace

import diffusers
import numpy as np
import pytest
import torch
from helpers import GOLDEN, manifest_weights, noise, pixels, tiny_vae
from safetensors.torch import load_file

import repg
from repg.models import catalogue, sit
from repg.runs.plan import make_plan
from repg.runs.sampling_job import make_generator
from repg.system.weights import download_path

CPU = repg.Hardware.choose("cpu", "float32")
UNGUIDED = {"strength": 0, "steps": 6, "device": "cpu", "precision": "float32"}
UP_TO_TIME_07 = (0, 0.7 / 0.3)


@pytest.fixture(scope="module")
def vae(tmp_path_factory):
    tiny_vae().save_pretrained(folder := tmp_path_factory.mktemp("vae"))
    return str(folder)


def last_x(model, seeds=(0, 1), **options):
    """What the sampler ends with, before any VAE."""
    plan = make_plan(repg.Settings(**{"latent" if model.vae else "pixel": model}, **UNGUIDED | options))
    return make_generator(plan, replace(model, vae=None)).generate(seeds, lambda *_: None)


def assert_predicts_as_upstream(model, family):
    io = load_file(GOLDEN / f"{family}.io.safetensors")
    for x, time, label, velocity in zip(io["x"], io["t"].tolist(), io["y"], io["out"], strict=True):
        if family == "sit":
            time, velocity = 1 - time, -velocity
        x0 = model(x[None] / (1 - time), time / (1 - time), label[None])
        assert (x0 - (x - time * velocity)).abs().max() < 1e-4


@pytest.mark.parametrize(
    ("family", "sampler", "cfg"),
    [
        ("sit", "euler", {"cfg_channels": 3}),
        ("sit", "euler-maruyama", {"cfg_channels": 3}),
        ("repa", "euler", {"cfg": 1.8, "cfg_interval": UP_TO_TIME_07}),
        ("repa", "heun", {"cfg": 1.8}),
        ("repa", "euler-maruyama", {"cfg": 1.8, "cfg_interval": UP_TO_TIME_07}),
    ],
)
def test_golden_output_and_samplers(family, sampler, cfg, vae):
    model = repg.load_model(GOLDEN / f"{family}.safetensors", vae, CPU)
    assert_predicts_as_upstream(model, family)
    ours = last_x(model, classes=[207, 3], sampler=None if sampler == "euler" else sampler, **cfg)
    assert (ours - load_file(GOLDEN / f"{family}.io.safetensors")[sampler]).abs().max() < 1e-4


def save_golden(path, family, arguments=None, /, **beside):
    weights = load_file(GOLDEN / f"{family}.safetensors")
    torch.save({"ema": weights, "args": argparse.Namespace(**arguments)} if arguments else weights, path)
    path.with_suffix(".json").write_text(json.dumps({"num_heads": 2} | beside))
    return path


@pytest.mark.parametrize(
    ("name", "family", "arguments", "beside"),
    [
        ("SiT-XL-2-256x256.pt", "sit", None, {}),
        ("0050000.pt", "sit", {"path_type": "Linear", "prediction": "velocity"}, {}),
        ("mine.pt", "sit", None, {"family": "sit"}),
        ("SiT-XL-2.pt", "repa", {"path_type": "linear", "prediction": "v"}, {}),
    ],
)
def test_the_family_is_told_by_keys_arguments_settings_or_name(tmp_path, vae, name, family, arguments, beside):
    path = save_golden(tmp_path / name, family, arguments, **beside)
    assert_predicts_as_upstream(repg.load_model(path, vae, CPU), family)


def test_an_early_repa_checkpoint(tmp_path, vae):
    path = save_golden(tmp_path / "last.pt", "repa")
    weights = load_file(GOLDEN / "repa.safetensors")
    torch.save({key.replace("blocks.1.", "decoder_blocks.0."): value for key, value in weights.items()}, path)
    assert_predicts_as_upstream(repg.load_model(path, vae, CPU), "repa")


@pytest.mark.parametrize("family", ["sit", "repa"])
def test_by_name(tmp_path, monkeypatch, vae, family):
    monkeypatch.setenv("REPG_CACHE", str(tmp_path))
    name = f"{family}-xl-256"
    assert save_golden(download_path(catalogue.RELEASED_FILES[name]), family).suffix == ".pt"
    assert_predicts_as_upstream(repg.load_model(name, vae, CPU), family)
    settings = make_plan(repg.Settings(latent=name, strength=0)).settings
    assert (settings.sampler, settings.spacing, settings.steps, settings.cfg) == ("euler", "even", 50, 1.5)


@pytest.mark.slow
def test_full_size_repa_loads(vae):
    """SiT-XL/2's keys and shapes are those of DiT-XL/2."""
    model = sit.load_sit(manifest_weights("repa-xl-2-256", "cpu"), "repa", None, vae, CPU)
    assert (model.shape, model.null_label, model.denoiser.network.config.num_attention_heads) == ((4, 32, 32), 1000, 16)


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"sampler": "heun"}, marks=pytest.mark.slow),
        pytest.param({"sampler": "euler-maruyama", "apg": True}, marks=pytest.mark.slow),
        pytest.param({"sampler": "dpmpp-2m", "spacing": "even"}, marks=pytest.mark.slow),
        pytest.param({"rule": "authors", "strength": 300}, marks=pytest.mark.slow),
    ],
)
def test_repg_guides_a_flow(tiny, tmp_path, vae, options):
    settings = tiny.settings(pixel=None, latent=GOLDEN / "sit.safetensors", vae=vae, target="red", **options)
    plain, guided = (
        pixels(repg.sample(each, tmp_path / str(each.strength))) for each in (replace(settings, strength=0), settings)
    )
    assert (guided != plain).any(axis=(1, 2, 3)).all()


@pytest.mark.parametrize("sampler", ["euler", "heun", "euler-maruyama", "dpmpp-2m", "dpmpp-2m-sde", "ddpm"])
def test_each_sampler_takes_pure_noise_to_a_known_distribution(sampler):
    model = repg.Model(lambda x, sigma, labels: 2 + (x - 2) / (1 + sigma**2), (1, 64, 64), flow_shift=1)
    drawn = last_x(model, sampler=sampler, spacing="even", steps=200)
    assert (drawn.mean().item(), drawn.std().item()) == pytest.approx((2, 1), abs=0.04)


def save_folder(folder, scheduler, tiny, kind="unet"):
    if kind == "unet":
        network = diffusers.UNet2DModel.from_pretrained(tiny.model / "unet")
        diffusers.DDPMPipeline(network, scheduler).save_pretrained(folder)
    else:
        torch.manual_seed(0)
        network = diffusers.DiTTransformer2DModel(2, 8, num_layers=2, sample_size=8).eval()
        diffusers.DiTPipeline(network, tiny_vae(), scheduler).save_pretrained(folder)
    return network


@pytest.mark.parametrize(
    ("kind", "config"), [("unet", {"shift": 3.0}), ("dit", {"invert_sigmas": True, "num_train_timesteps": 100})]
)
@torch.no_grad()
def test_a_flow_folder_is_sampled_as_by_its_scheduler(tiny, tmp_path, kind, config):
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(**config)
    network, model = save_folder(tmp_path, scheduler, tiny, kind), repg.load_model(tmp_path, hardware=CPU)
    scheduler.set_timesteps(sigmas=np.linspace(1, 1 / 6, 6))
    x, labels = noise(1, *model.shape), torch.tensor([0]) if kind == "dit" else None
    for timestep in scheduler.timesteps:
        x = scheduler.step(network(x, timestep[None], labels).sample, timestep, x).prev_sample
    assert (last_x(model, [0], cfg=1) - x).abs().max() < 2e-3


def test_a_multistep_scheduler_of_a_flow_is_not_taken_for_ddpm(tiny, tmp_path):
    multistep = diffusers.UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=2)
    save_folder(tmp_path / "multistep", multistep, tiny)
    save_folder(tmp_path / "euler", diffusers.FlowMatchEulerDiscreteScheduler(shift=2), tiny)
    assert torch.equal(*(last_x(repg.load_model(tmp_path / name, hardware=CPU)) for name in ("multistep", "euler")))


@pytest.mark.parametrize("config", [{}, {"prediction_type": "v_prediction", "sigma_data": 1.0, "sigma_max": 20.0}])
@torch.no_grad()
def test_an_edm_folder_is_sampled_as_by_its_scheduler(tiny, tmp_path, config):
    scheduler = diffusers.EDMEulerScheduler(**config)
    network = save_folder(tmp_path, scheduler, tiny)
    scheduler.set_timesteps(10)
    x = noise(1, 3, 16, 16) * scheduler.init_noise_sigma
    for timestep in scheduler.timesteps:
        x = scheduler.step(network(scheduler.scale_model_input(x, timestep), timestep).sample, timestep, x).prev_sample
    assert (last_x(repg.load_model(tmp_path, hardware=CPU), [0], sampler="euler", steps=10) - x).abs().max() < 1e-3


def test_heun_equals_diffusers_on_a_model_that_is_no_flow(tiny):
    scheduler = diffusers.HeunDiscreteScheduler(prediction_type="sample")
    scheduler.set_timesteps(10)  # 999 is a multiple of 9, so both take the same timesteps
    table = ((1 - scheduler.alphas_cumprod) / scheduler.alphas_cumprod).sqrt().numpy()
    model = repg.Model(lambda x, sigma, labels: (x / (1 + sigma**2)).tanh(), (3, 4, 4), sigmas=table)
    x = noise(1, 3, 4, 4) * (1 + table[-1] ** 2) ** 0.5
    for timestep in scheduler.timesteps:
        x = scheduler.step(model(x, float(table[int(timestep)])), timestep, x).prev_sample
    assert (last_x(model, [0], sampler="heun", steps=10) - x).abs().max() < 1e-3


def test_bad_input(tiny, tmp_path, cli):
    def refusal(*flags):
        return cli("sample", "--strength", 0, *flags, "-o", tmp_path / "run", fails=True).err

    curved = save_golden(tmp_path / "a.pt", "sit", {"path_type": "GVP"})
    assert "path_type GVP" in refusal("--latent", curved)
    assert "prediction score" in refusal("--latent", save_golden(tmp_path / "b.pt", "sit", prediction="score"))
    assert "dit, sit, repa" in refusal("--latent", save_golden(tmp_path / "c.pt", "sit", family="mar"))
    assert "is for flow models" in refusal("--pixel", tiny.model, "--sampler", "euler-maruyama")

    folder = shutil.copytree(tiny.model, tmp_path / "folder")
    diffusers.EDMEulerScheduler().save_pretrained(folder / "scheduler")
    assert "does not apply" in refusal("--pixel", folder, "--classifier-guidance", "adm-g")
    diffusers.CMStochasticIterativeScheduler().save_pretrained(folder / "scheduler")
    assert "noise levels of CMStochasticIterativeScheduler" in refusal("--pixel", folder)
    assert not (tmp_path / "run").exists()
