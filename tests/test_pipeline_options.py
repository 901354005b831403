"""The command line's controls for text-to-image pipelines, each against the same call of diffusers."""

import json
import shlex
import shutil
from pathlib import Path

import diffusers
import numpy as np
import pytest
import tiny_pipelines
import torch
import transformers
from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker
from helpers import picture, pixels

import repg
from repg.runs.plan import make_plan

PLAIN = ["--latent", "sd15", "--strength", 0, "--seeds", "0-2", "--steps", 5, "--precision", "float32"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipelines")
    for family in ("sd15", "flux"):
        (pipeline := tiny_pipelines.make(family)).save_pretrained(folder / family)
        for seed in (0, 1):
            tiny_pipelines.save_lora(pipeline, folder / f"{family}-{seed}.safetensors", seed)
    picture(0, 32).save(folder / "init.png")
    (folder / "prompts.txt").write_text("a\n\nb\n")
    (folder / "empty.txt").touch()
    return folder


@pytest.fixture(autouse=True)
def here(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path, dirs_exist_ok=True))


def assert_as_diffusers_draws(run, pipeline, prompt="aaa", **options):
    generators = [torch.Generator().manual_seed(seed) for seed in range(3)]
    expected = pipeline(prompt=list(prompt), generator=generators, num_inference_steps=5, output_type="np", **options)
    assert np.abs(pixels(repg.Run(run)) - 255 * expected.images).max() <= 1


def test_every_control_at_once_and_again_from_its_record(cli):
    flags = (
        "--prompts prompts.txt --negative-prompt c --init init.png --denoise 0.8 --sampler dpmpp-2m --spacing karras"
    )
    cli(
        "sample",
        *PLAIN,
        *flags.split(),
        "--lora",
        "sd15-0.safetensors:0.5",
        "--lora",
        "sd15-1.safetensors",
        "-o",
        "run",
    )
    pipeline = diffusers.AutoPipelineForImage2Image.from_pipe(tiny_pipelines.make("sd15"))
    pipeline.scheduler = diffusers.DPMSolverMultistepScheduler.from_config(
        pipeline.scheduler.config, use_karras_sigmas=True
    )
    for name in "01":
        pipeline.load_lora_weights(f"sd15-{name}.safetensors", adapter_name=name)
    pipeline.set_adapters(["0", "1"], [0.5, 1])
    assert_as_diffusers_draws(
        "run", pipeline, "aba", negative_prompt=["c"] * 3, image=[picture(0, 32)] * 3, strength=0.8
    )

    run = repg.Run("run")
    assert "3 images" in cli(*shlex.split(run.command)[1:], "-o", "run").out
    assert make_plan(repg.Settings.load("run")).record["settings"] == run.record["settings"]
    assert make_plan(repg.Settings.load("run", prompt="d")).prompts == ("d",)
    Path("prompts.txt").unlink()
    cli("sample", "--from", "run/images/000001.png", "-o", "again")
    assert np.abs(pixels(repg.Run("again")) - pixels(run)[1]).max() <= 1
    shutil.copy("sd15-1.safetensors", "sd15-0.safetensors")
    assert "hash differs" in cli("sample", "--from", "again", fails=True).err


def test_flux_takes_a_list_of_prompts_and_a_negative_one_through_true_cfg():
    options = {"latent": "flux", "strength": 0, "seeds": "0-2", "steps": 5, "precision": "float32", "batch": 2}
    repg.sample(repg.Settings(prompt=["a", "b"], negative_prompt="b", cfg=3, init="init.png", **options), "run")
    pipeline = diffusers.AutoPipelineForImage2Image.from_pipe(tiny_pipelines.make("flux"))
    start = {"image": [picture(0, 32)] * 3, "strength": 0.6, "width": 32, "height": 32}
    assert_as_diffusers_draws("run", pipeline, "aba", negative_prompt=["b"] * 3, true_cfg_scale=3, **start)


def test_each_control_tells_runs_apart_and_offloading_does_not():
    def identity(**changes):
        return make_plan(repg.Settings(**{"latent": "sd15", "strength": 0, "prompt": "a"} | changes)).identity

    changes = [{}, {"prompt": ["a", "b"]}, {"prompt": None, "prompts": "prompts.txt"}, {"negative_prompt": "b"}]
    changes += [{"lora": lora} for lora in ("sd15-0.safetensors", "sd15-0.safetensors:0.5", "sd15-1.safetensors")]
    changes += [{"init": picture(0)}, {"init": picture(1)}, {"init": picture(1), "denoise": 0.5}, {"sampler": "euler"}]
    assert len({identity(**change) for change in changes}) == len(changes)
    assert identity() == identity(prompt=["a"], offload="none", lora="none")
    assert identity(lora="sd15-0.safetensors") == identity(
        lora=f"{shutil.copy('sd15-0.safetensors', 'x.safetensors')}:1"
    )
    assert make_plan(repg.Settings(latent="sd15", strength=0, prompt="a")).record["settings"]["prompt"] == "a"


@pytest.mark.slow
def test_rows_that_share_a_pipeline_do_not_share_its_lora_or_scheduler(tiny, cli):
    guided = [*PLAIN[:2], *tiny.sample_flags[2:], "--seeds", 0, "--prompt", "a", "--class", "red", "--aim", "steer"]
    cli("compare", *guided, "--vary", "lora=sd15-0.safetensors,none", "--vary", "sampler=euler-a,ddim", "-o", "report")
    cli("sample", *guided, "--sampler", "ddim", "-o", "alone")
    rows = {pixels(repg.Run(path.parent)).tobytes() for path in Path("report").glob("*/run.json")}
    assert len(rows) == 5 and pixels(repg.Run("alone")).tobytes() in rows


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["dpmpp-2m-sde", "ddpm", "euler", "heun", "unipc", "lcm"])
def test_each_sampler_is_guided(tiny, sampler):
    options = {"pixel": None, "latent": "sd15", "prompt": "a", "seeds": 0, "classes": "red", "aim": "steer"}
    assert repg.sample(tiny.settings(sampler=sampler, **options), "run").record["outcome"]["guided_steps"] > 1


@pytest.mark.slow
@pytest.mark.parametrize("offload", ["model", "sequential"])
def test_weights_that_do_not_fit_are_offloaded(tiny, cli, monkeypatch, offload):
    flags = [*PLAIN[:2], *tiny.sample_flags[2:], "--seeds", 0, "--prompt", "a", "--lora", "sd15-0.safetensors"]
    cli("sample", *flags, "-o", "roomy")
    monkeypatch.setattr(repg.Hardware, "free_bytes", lambda self: 3e9 if offload == "model" else 1e9)
    called, name = [], f"enable_{offload}_cpu_offload"
    enable = getattr(diffusers.DiffusionPipeline, name)
    monkeypatch.setattr(diffusers.DiffusionPipeline, name, lambda self, **k: called.append(enable(self, **k)))
    with tiny_pipelines.offloading_on_a_cpu():
        assert f"--offload {offload}" in cli("sample", *flags, "-o", "tight").err and called
    assert np.abs(pixels(repg.Run("tight")) - pixels(repg.Run("roomy"))).max() <= 1


@pytest.mark.slow
def test_an_edm_pipeline_keeps_to_edm_schedulers(tiny, cli):
    pipeline = tiny_pipelines.make("sdxl")
    pipeline.scheduler = diffusers.EDMDPMSolverMultistepScheduler()
    pipeline.save_pretrained("edm")
    flags = [
        "sample",
        *tiny.sample_flags[2:],
        "--latent",
        "edm",
        "--prompt",
        "a",
        "--resolution",
        "16x16",
        "--seeds",
        0,
    ]
    samplers = ["euler", "dpmpp-2m", "dpmpp-2m-sde"]
    for sampler in samplers:
        cli(*flags, "--sampler", sampler, "-o", sampler)
    cli(*flags, "-o", "own")
    *named, own = (pixels(repg.Run(name)).tobytes() for name in [*samplers, "own"])
    assert [images == own for images in named] == [False, True, False]
    assert "an EDM pipeline" in cli(*flags, "--sampler", "ddim", "-o", "run", fails=True).err


def test_a_vae_that_overflows_float16_decodes_in_float32(cli):
    pipeline = tiny_pipelines.make("sd15")
    pipeline.vae.post_quant_conv.weight.data *= 3e4
    pipeline.save_pretrained("sd15")
    for precision in ("float16", "float32"):
        cli("sample", *PLAIN, "--prompt", "a", "--seeds", 0, "--precision", precision, "-o", precision)
    assert pixels(repg.Run("float16")).std() == pytest.approx(pixels(repg.Run("float32")).std(), rel=0.3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Give a --prompt"),
        ("--prompts empty.txt", "Give a --prompt"),
        ("--prompts absent.txt", "Could not read the prompts"),
        ("--prompt a --prompts prompts.txt", "not both"),
        ("--prompt a --lora absent.safetensors:1", "no LoRA absent.safetensors."),
        ("--prompt a --lora flux-0.safetensors", "not a LoRA for this model"),
        ("--prompt a --denoise 0.5", "--init"),
        ("--prompt a --init init.png --denoise 0.1", "leaves no step"),
        ("--prompt a --negative-prompt b --cfg 1", "--cfg above 1"),
        ("--prompt a --negative-prompt b --latent flux", "--cfg above 1"),
        ("--prompt a --sampler ddim --latent flux", "flow model"),
        ("--prompt a --sampler ddim --spacing karras", "does not apply to DDIM"),
        ("--prompt a --resolution 20x16", "multiples of 8"),
        ("--prompt a --steps 1001 --sampler ddim", "refuses these settings"),
        ("--prompt a --strength 0.2 --window 900-1000", "lies in the window"),
        ("--prompt a --offload model --device cpu", "is for a GPU"),
        ("--latent dit --sampler unipc", "is for pipelines"),
        ("--latent dit --lora sd15-0.safetensors", "--lora does not apply"),
    ],
)
def test_bad_input_leaves_no_folder(tiny, cli, flags, message):
    assert message in cli("sample", *tiny.sample_flags[2:6], *PLAIN, *flags.split(), "-o", "run", fails=True).err
    assert not Path("run").exists()


def test_running_out_of_memory_at_one_image_names_what_would_help(tiny, cli, monkeypatch):
    monkeypatch.setattr(diffusers.UNet2DConditionModel, "forward", lambda *_, **__: torch.empty(2**50))
    flags = [*PLAIN[:2], *tiny.sample_flags[2:], "--prompt", "a", "--decoder", "full", "--device", "cpu"]
    line = cli("sample", *flags, fails=True).err
    assert "--decoder auto" in line and "--resolution" in line and "--batch" not in line and "--offload" not in line


def test_images_that_the_safety_checker_blanks_are_named_and_not_kept(cli, monkeypatch):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.CLIPConfig(text_config=sizes, vision_config=sizes | {"image_size": 32}, projection_dim=8)
    parts = {
        "safety_checker": StableDiffusionSafetyChecker(config),
        "feature_extractor": transformers.CLIPImageProcessor(size=32, crop_size=32),
    }
    diffusers.StableDiffusionPipeline(**tiny_pipelines.make("sd15").components | parts).save_pretrained("sd15")
    forward = StableDiffusionSafetyChecker.forward

    def flag_the_first(self, clip_input, images):
        for threshold in (self.concept_embeds_weights, self.special_care_embeds_weights):
            threshold.data.fill_(2)
        rest, passed = forward(self, clip_input[1:], images[1:]) if len(images) > 1 else (images[:0], [])
        self.concept_embeds_weights.data.fill_(-2)
        first, flagged = forward(self, clip_input[:1], images[:1])
        return torch.cat([first, rest]), flagged + passed

    monkeypatch.setattr(StableDiffusionSafetyChecker, "forward", flag_the_first)
    command = ["sample", *PLAIN, "--prompt", "a", "--batch", 3, "--npz"]
    for _ in range(2):
        result = cli(*command, "-o", "run")
        assert "blanked seeds 0 of" in result.err and "2 images" in result.out
    assert "Sampling" not in result.err and json.loads(Path("run/run.json").read_text())["blanked"] == "0"
    assert repg.Run("run").seeds == [1, 2] and len(np.load("run/samples.npz")["arr_0"]) == 2
    with pytest.raises(repg.RepgError, match="blanked every image"):
        repg.sample(repg.Settings.load("run", seeds=5), "none")
