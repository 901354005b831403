"""Runs, through the API and the command line."""

import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import GOLDEN, make_classes, pixels
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.utils._python_dispatch import TorchDispatchMode

import repg
from repg import RepgError
from repg.banks.space import Space
from repg.guidance import Trajectory
from repg.models import Model, Prediction
from repg.models.schedules import karras_sigmas
from repg.runs.plan import make_plan
from repg.runs.sampler_generator import SamplerGenerator
from repg.runs.sampling_job import make_generator
from repg.sampling.sampler import sample_steps, seeded_noise
from repg.sampling.steps import plan_steps


@pytest.mark.parametrize(("sampler", "variance"), [("ddpm", "small"), ("ddpm", "large"), ("ddim", None)])
def test_unguided_equals_diffusers(tiny, tmp_path, sampler, variance):
    from diffusers import DDIMPipeline, DDPMPipeline, DDPMScheduler, UNet2DModel

    settings = tiny.settings(strength=0, sampler=sampler, variance=variance, spacing="leading", steps=10, device="cpu")
    unet, scheduler = (
        UNet2DModel.from_pretrained(tiny.model / "unet"),
        DDPMScheduler(variance_type=f"fixed_{variance or 'small'}"),
    )
    pipeline = (DDPMPipeline if sampler == "ddpm" else DDIMPipeline)(unet, scheduler)
    generators = [torch.Generator().manual_seed(seed) for seed in range(4)]
    options = {"use_clipped_model_output": True} if sampler == "ddim" else {}
    expected = np.stack(pipeline(4, generator=generators, num_inference_steps=10, **options).images)
    assert np.abs(pixels(repg.sample(settings, tmp_path)) - expected).max() <= 1


@pytest.mark.parametrize("sampler", ["dpmpp-2m", "dpmpp-2m-sde"])
def test_dpm_solver_equals_diffusers(sampler):
    from diffusers import DPMSolverMultistepScheduler

    kind = "sde-dpmsolver++" if sampler.endswith("sde") else "dpmsolver++"
    scheduler = DPMSolverMultistepScheduler(algorithm_type=kind, prediction_type="sample", use_karras_sigmas=True)
    scheduler.set_timesteps(9)
    sigmas = scheduler.sigmas.tolist()
    assert np.allclose(karras_sigmas(sigmas[-2], sigmas[0], 9, rho=7), sigmas[:-1], rtol=1e-4)

    def denoise(x, sigma, labels=None):
        return Prediction((x / (1 + sigma**2)).tanh())

    draw = seeded_noise([0], (3, 4, 4), torch.device("cpu"))
    x = draw()
    for timestep, sigma in zip(scheduler.timesteps, sigmas, strict=False):
        x = scheduler.step(denoise(x * (1 + sigma**2) ** 0.5, sigma).x0, timestep, x, variance_noise=draw()).prev_sample
    *_, (_, ours) = sample_steps(denoise, plan_steps(sigmas, sampler), seeded_noise([0], (3, 4, 4), x.device))
    assert torch.allclose(ours, x, atol=1e-4)


@pytest.mark.parametrize(
    "changes", [{}, {"classes": ["all"]}, {"rule": "authors"}, {"sampler": "ddim", "control": True}]
)
def test_a_seed_ignores_its_batch_and_resuming(tiny, tmp_path, changes):
    settings = tiny.settings(seeds="0-4", **changes)
    whole = pixels(repg.sample(settings, tmp_path / "whole"))
    repg.sample(replace(settings, seeds="1,3", batch=1), tmp_path / "parts")
    early = (tmp_path / "parts/images/000003.png").stat().st_mtime_ns
    assert np.abs(pixels(repg.sample(replace(settings, batch=2), tmp_path / "parts")) - whole).max() <= 1
    assert (tmp_path / "parts/images/000003.png").stat().st_mtime_ns == early


@pytest.mark.parametrize(
    "changes",
    [
        {"steps": 3},
        {"steps": 4, "sampler": "ddpm"},
        {"steps": 1, "rule": "eq10", "strength": 300},
        {"loss": "cosine"},
        {"rule": "eq10", "strength": 10},
        {"rule": "authors", "strength": 300},
        {"sampler": "ddim"},
        {"precision": "bfloat16"},
    ],
)
def test_guidance_always_acts(tiny, tmp_path, changes):
    guided = pixels(repg.sample(tiny.settings(**changes), tmp_path / "guided"))
    plain = pixels(repg.sample(tiny.settings(**changes | {"strength": 0}), tmp_path / "plain"))
    assert (guided != plain).any(axis=(1, 2, 3)).all()


def test_strength_zero_loads_no_encoder(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(repg.Encoder, "__init__", None)
    run = repg.sample(tiny.settings(strength=0, prototypes=tiny.images, classes=["red"]), tmp_path)
    assert "encoder" not in run.settings and run.settings["class"] == ["red"]


def test_files_of_a_run(tiny, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("sample", *tiny.sample_flags, "--class", "RED", "--class", "0", "--seeds", "5-7,123", "--npz")
    (folder,) = (tmp_path / "runs").iterdir()
    assert f"{folder.name}/grid.png" in result.out and "Sampling" in result.err
    assert sorted(os.listdir(folder / "images")) == ["000005.png", "000006.png", "000007.png", "000123.png"]
    stored = np.load(folder / "samples.npz")
    assert stored["arr_0"].dtype == np.uint8 and np.array_equal(stored["arr_0"], pixels(repg.Run(folder)))
    assert stored["arr_1"].tolist() == [0, 2, 0, 0]
    text = Image.open(folder / "images/000006.png").text["repg"]
    assert json.loads(text).items() >= {"seed": 6, "class": "red", "steps": 6, "rule": "relative"}.items()
    assert str(tiny.model.parent) not in text + (folder / "run.json").read_text()

    cli("sample", *tiny.sample_flags, "--class", "red", "--class", "blue", "--seeds", "8")
    assert len(np.load(folder / "samples.npz")["arr_0"]) == 5  # the same run, and its npz kept whole


def test_a_finished_run_loads_nothing(tiny, tmp_path, monkeypatch):
    repg.sample(tiny.settings(), tmp_path)
    monkeypatch.setattr(Model, "__post_init__", None)
    assert len(repg.sample(tiny.settings(), tmp_path)) == 4


@pytest.mark.parametrize(
    "changes", [{"steps": 5}, {"strength": 0.11}, {"classes": ["red"]}, {"k": 1}, {"precision": "bfloat16"}]
)
def test_other_settings_never_touch_a_run(tiny, tmp_path, changes):
    repg.sample(tiny.settings(seeds="0"), tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(RepgError, match="other settings"):
        repg.sample(tiny.settings(**changes), tmp_path)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_changed_images_under_one_name_are_other_settings(tiny, tmp_path):
    settings = tiny.settings(prototypes=make_classes(tmp_path / "photos"), encoder="timm:test_vit", size=32)
    repg.sample(settings, tmp_path / "run")
    (tmp_path / "photos/red/000.png").unlink()
    with pytest.raises(RepgError, match="bank was"):
        repg.sample(settings, tmp_path / "run")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--class", "gren"], "Did you mean 'green'"),
        (["--class", "3"], "no class '3'"),
        (["--encoder", "mocov2"], "does not fit the encoder"),
        (["--rule", "authors", "--sampler", "ddim"], "ancestral sampling only"),
        (["--cfg", 2], "unconditional"),
        (["--prompt", "x"], "does not apply"),
        (["--latent", "dit"], "not both"),
        (["--pixel", "dit"], "with --latent"),
        (["--pixel", "cifar"], "cifar10"),
        (["--pixel", GOLDEN / "adm-new.safetensors"], "--class-names"),
        (["--steps", 1001, "--sampler", "ddpm"], "only 1000"),
        (["--steps", 1], "1 step cannot be guided"),
        (["--window", "900-1000"], "lies in the window"),
        (["--window", "3-1"], "rising range"),
        (["--device", "cuda:99"], "not available"),
        (["--prototypes", "absent.safetensors"], "no bank"),
        (["--no-such-flag"], "No such option"),
    ],
)
def test_bad_input(tiny, tmp_path, cli, flags, message):
    assert message in cli("sample", *tiny.sample_flags, *flags, "-o", tmp_path / "run", fails=True).err
    assert not (tmp_path / "run").exists()


def test_a_folder_of_other_things_is_left_alone(tiny, tmp_path):
    (tmp_path / "grid.png").write_text("mine")
    with pytest.raises(RepgError, match="is not a run"):
        repg.sample(tiny.settings(), tmp_path)
    assert os.listdir(tmp_path) == ["grid.png"]


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize("strength", [0, None])
def test_non_finite_values_stop_the_run(tiny, tmp_path, value, strength):
    model = shutil.copytree(tiny.model, tmp_path / "model")
    file = model / "unet/diffusion_pytorch_model.safetensors"
    save_file(
        {k: v.clone().fill_(value) if k == "conv_out.bias" else v.clone() for k, v in load_file(file).items()}, file
    )
    with pytest.raises(RepgError, match="NaN or infinite"):
        repg.sample(tiny.settings(pixel=model, strength=strength, steps=4), tmp_path / "run")
    assert not list(tmp_path.rglob("*.png"))


def test_batches_shrink_when_memory_runs_out(tiny, tmp_path, monkeypatch):
    expected, generate = pixels(repg.sample(tiny.settings(), tmp_path / "roomy")), SamplerGenerator.generate
    monkeypatch.setattr(
        SamplerGenerator,
        "generate",
        lambda self, seeds, watch: torch.empty(2**50) if len(seeds) > 1 else generate(self, seeds, watch),
    )
    assert np.abs(pixels(repg.sample(tiny.settings(), tmp_path / "tight")) - expected).max() <= 1


def test_bank_classes_are_matched_to_the_models_by_name(tiny, tmp_path):
    (tmp_path / "names.txt").write_text("\n".join(["red", "blue", *"cdefghij"]))
    settings = tiny.settings(pixel=GOLDEN / "adm-new.safetensors", class_names=tmp_path / "names.txt", classes=["red"])
    by_name, told, by_place = (
        pixels(repg.sample(replace(settings, target=t), tmp_path / str(t))) for t in (None, "red", "0")
    )
    assert np.array_equal(by_name, told) and not np.array_equal(by_name, by_place)


@pytest.mark.slow
def test_baselines_differ_and_combine_with_repg(tiny, tmp_path):
    np.savez(tmp_path / "similar.npz", np.eye(10) + 0.3)
    files = {"classifier": GOLDEN / "adm-classifier.safetensors", "class_similarity": tmp_path / "similar.npz"}
    base = tiny.settings(
        pixel=GOLDEN / "adm-legacy.safetensors",
        target="nearest",
        classifier_guidance="none",
        classifier_scale=5,
        **files,
    )
    comparison = repg.compare(
        base, ["classifier-guidance=adm-g,eds,pxp,prog,eds+prog", "strength=0,0.2"], tmp_path / "out"
    )
    assert len({pixels(row.run).tobytes() for row in comparison.rows}) == 11


@pytest.mark.slow
def test_dit_by_name_needs_no_other_argument(tmp_path, monkeypatch, cli):
    """The hub's DiT-XL is stood in for by a random one of the same layout; the VAE, encoder and bank are real."""
    from diffusers import AutoencoderKL, DDIMScheduler, DiTPipeline, DiTTransformer2DModel

    from repg.models import catalogue

    torch.manual_seed(0)
    transformer = DiTTransformer2DModel(
        num_attention_heads=2, attention_head_dim=8, out_channels=8, num_layers=2, sample_size=8
    )
    DiTPipeline(
        transformer, AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse"), DDIMScheduler()
    ).save_pretrained(tmp_path / "dit")
    monkeypatch.setitem(catalogue.HUB_MODELS, "dit", str(tmp_path / "dit"))
    for name, flags in {"guided": [], "plain": ["--strength", 0]}.items():
        cli(
            "sample",
            "--latent",
            "dit",
            "--class",
            "golden retriever",
            "--seeds",
            0,
            "--steps",
            5,
            *flags,
            "-o",
            tmp_path / name,
        )
    guided, plain = repg.Run(tmp_path / "guided"), repg.Run(tmp_path / "plain")
    assert (
        guided.settings.items()
        >= {"class": ["n02099601"], "cfg": 1.5, "decoder": "auto", "encoder": "dinov2-small"}.items()
    )
    assert guided.read(0).size == (64, 64) and guided.read(0) != plain.read(0)


def test_compiled_sampling_gives_the_same_images(tiny, tmp_path, monkeypatch):
    compile_ = torch.compile
    graphs = []
    monkeypatch.setattr(
        torch,
        "compile",
        lambda network, mode, dynamic: compile_(network, dynamic=dynamic, backend=lambda g, _: graphs.append(g) or g),
    )
    plain, compiled = (pixels(repg.sample(tiny.settings(compile=flag), tmp_path / str(flag))) for flag in (False, True))
    assert len(graphs) == 1 and np.abs(plain - compiled).max() <= 1  # one graph: no break, and no recompiling each step


@pytest.mark.parametrize("changes", [{"classes": ["all"]}, {}, {"rule": "authors"}, {"control": True}])
def test_no_step_reads_a_value_back_from_the_device(tiny, monkeypatch, changes):
    """On a GPU each of these operations would make the host wait."""
    plan, used = make_plan(tiny.settings(**changes)), set()
    generator = make_generator(plan, plan.model.load(plan.hardware))
    generator.generate([0, 1], lambda *_: None)
    monkeypatch.setattr(Trajectory, "finish", lambda self: None)  # its check comes after the last step

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            used.add(operation.overloadpacket.__name__)
            return operation(*args, **kwargs or {})

    with Watching():
        generator.generate([0, 1], lambda *_: None)
    assert "convolution_backward" in used and not used & {"_local_scalar_dense", "nonzero", "bincount", "equal"}


def test_a_bank_built_on_the_spot_resumes_despite_rounding(tiny, tmp_path, monkeypatch):
    settings = tiny.settings(prototypes=tiny.images, encoder="timm:test_vit", size=32)
    repg.sample(replace(settings, seeds="0"), tmp_path)
    fit = Space.fit
    monkeypatch.setattr(Space, "fit", lambda features, labels: fit(features + 1e-6, labels))
    assert len(repg.sample(settings, tmp_path)) == 4


def test_traces_hold_the_denoisers_prediction_not_the_nudge(tiny, tmp_path):
    for name, strength in {"plain": 0, "guided": 1000}.items():
        repg.sample(tiny.settings(rule="eq10", strength=strength, seeds="0"), tmp_path / name)
    plain, guided = (np.load(tmp_path / name / "traces/000000.npy") for name in ("plain", "guided"))
    assert np.array_equal(plain[0], guided[0]) and not np.array_equal(plain[-1], guided[-1])
