"""Guidance inside diffusers pipelines."""

import itertools

import diffusers
import numpy as np
import pytest
import tiny_pipelines
import torch
from helpers import noise, picture, pixels, tiny_vae

import repg
from repg.guidance import Guide
from repg.guidance.rules import Eq10
from repg.models.vae import as_vae

FAMILIES = ["sd15", "sd2-v", "sdxl", "sd3", "flux"]


def draw(pipeline, seeds=(0, 1), **options):
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    options = {"num_inference_steps": 5, "width": 24, "height": 16, "output_type": "np"} | options
    return pipeline(prompt=["a"] * len(seeds), generator=generators, **options).images


@pytest.mark.parametrize("family", FAMILIES)
def test_guided_inside_the_block_and_untouched_after(tiny, family):
    pipeline = tiny_pipelines.make(family)
    plain, attributes = draw(pipeline), set(vars(pipeline.scheduler))
    with repg.guided(pipeline, tiny.bank, "red", aim="steer", encoder_weights=tiny.weights):
        guided, alone = draw(pipeline), draw(pipeline, seeds=[1])
    assert (np.abs(guided - plain).mean((1, 2, 3)) > 1e-3).all()
    assert np.abs(alone[0] - guided[1]).mean() < 0.2 * np.abs(guided - plain).mean()
    assert np.array_equal(draw(pipeline), plain) and set(vars(pipeline.scheduler)) == attributes
    with repg.guided(pipeline, tiny.bank, strength=0):
        assert np.array_equal(draw(pipeline), plain)


@pytest.mark.parametrize(
    ("scheduler", "options"),
    [
        *[
            (name, {"prediction_type": kind})
            for name in ("EulerDiscrete", "DPMSolverMultistep", "HeunDiscrete")
            for kind in ("epsilon", "v_prediction")
        ],
        ("DDIM", {"clip_sample": False, "prediction_type": "sample"}),
        ("KDPM2Discrete", {}),
        ("EulerDiscrete", {"use_karras_sigmas": True}),
        ("FlowMatchEulerDiscrete", {"shift": 2.0}),
        ("UniPCMultistep", {"prediction_type": "flow_prediction", "use_flow_sigmas": True}),
    ],
)
def test_the_guide_sees_x0_and_the_scheduler_gets_the_shifted_one(tiny, monkeypatch, scheduler, options):
    """An ideal denoiser of one image, written without repg, and a guide that always adds 0.25."""
    pipeline = diffusers.DDPMPipeline.from_pretrained(tiny.model)
    pipeline.scheduler = scheduler = getattr(diffusers, f"{scheduler}Scheduler")(**options)
    kind = "flow_prediction" if "shift" in options else options.get("prediction_type", "epsilon")
    truth, seen = torch.full((1, 3, 16, 16), -0.5), []
    monkeypatch.setattr(Eq10, "shift", lambda self, call: seen.append(call.x0) or torch.full_like(call.x0, 0.25))
    with repg.guided(pipeline, tiny.bank, rule="eq10", encoder_weights=tiny.weights):
        scheduler.set_timesteps(8)
        x = torch.randn_like(truth) * getattr(scheduler, "init_noise_sigma", 1)
        for t in scheduler.timesteps:
            if kind == "flow_prediction":
                output = (x - truth) / (t / 1000)
            else:
                abar = np.interp(float(t), np.arange(1000), scheduler.alphas_cumprod)
                epsilon = (scheduler.scale_model_input(x, t) - abar**0.5 * truth) / (1 - abar) ** 0.5
                output = {
                    "epsilon": epsilon,
                    "sample": truth,
                    "v_prediction": abar**0.5 * epsilon - (1 - abar) ** 0.5 * truth,
                }[kind]
            x = scheduler.step(output, t, x).prev_sample
    assert len(seen) >= 7 and all(torch.allclose(x0, truth, atol=1e-2) for x0 in seen)
    assert (x - (truth + 0.25)).abs().mean() < 0.03


@pytest.mark.parametrize(
    ("scheduler", "prediction"), [("EDMEuler", "v_prediction"), ("EDMDPMSolverMultistep", "epsilon")]
)
def test_an_edm_pipeline_is_read_as_its_scheduler_reads_it(tiny, monkeypatch, scheduler, prediction):
    pipeline, seen, own = tiny_pipelines.make("sdxl"), [], []
    pipeline.scheduler = scheduler = getattr(diffusers, f"{scheduler}Scheduler")(prediction_type=prediction)
    precondition = scheduler.precondition_outputs
    monkeypatch.setattr(scheduler, "precondition_outputs", lambda *call: own.append(precondition(*call)) or own[-1])
    monkeypatch.setattr(Eq10, "shift", lambda self, call: seen.append(call) or torch.full_like(call.x0, 0.25))
    with repg.guided(pipeline, tiny.bank, rule="eq10", encoder_weights=tiny.weights):
        draw(pipeline, seeds=[0])
    assert [call.sigma for call in seen] == pytest.approx(scheduler.sigmas[:-1].tolist(), rel=1e-4)
    assert torch.allclose(seen[0].x0 + 0.25, own[0], atol=1e-4) and torch.allclose(
        seen[-1].x0 + 0.25, own[-1], atol=1e-4
    )


def test_flux_patches_are_unpacked_as_its_pipeline_does(tiny, monkeypatch):
    pipeline = tiny_pipelines.make("flux")
    ramp = torch.arange(16 * 8 * 12.0).reshape(1, 16, 8, 12) / 1000
    monkeypatch.setattr(Eq10, "shift", lambda self, call: ramp - call.x0)
    with repg.guided(pipeline, tiny.bank, rule="eq10", encoder_weights=tiny.weights):
        latents = draw(pipeline, seeds=[0], output_type="latent")
    assert torch.allclose(pipeline._unpack_latents(latents, 16, 24, pipeline.vae_scale_factor), ramp, atol=1e-3)


def test_what_cannot_be_guided_is_refused(tiny):
    pipeline, options = tiny_pipelines.make("sd15"), {"encoder_weights": tiny.weights}
    with (
        pytest.raises(repg.RepgError, match="authors' rule"),
        repg.guided(pipeline, tiny.bank, rule="authors", **options),
    ):
        pass
    with pytest.raises(repg.RepgError, match="scheduler was replaced"), repg.guided(pipeline, tiny.bank, **options):
        pipeline.scheduler = diffusers.ScoreSdeVeScheduler()
    with pytest.raises(repg.RepgError, match="ScoreSdeVeScheduler"), repg.guided(pipeline, tiny.bank, **options):
        pass


@pytest.mark.parametrize("family", FAMILIES)
def test_sampling_a_pipeline_from_the_command_line(tiny, tmp_path, cli, family):
    pipeline = tiny_pipelines.make(family)
    pipeline.save_pretrained(tmp_path / "model")
    flags = [
        "--latent",
        tmp_path / "model",
        *tiny.sample_flags[2:],
        "--prompt",
        "a",
        "--seeds",
        "0-1",
        "--steps",
        5,
        "--resolution",
        "24x16",
    ]
    for name, more in {
        "plain": ["--strength", 0],
        "guided": ["--class", "red", "--aim", "steer", "--decoder", "full"],
    }.items():
        cli("sample", *flags, *more, "--device", "cpu", "-o", tmp_path / name)
    plain, guided = (pixels(repg.Run(tmp_path / name)) for name in ("plain", "guided"))
    assert np.abs(plain - 255 * draw(pipeline)).max() <= 1 and np.abs(guided - plain).mean() > 0.25


@pytest.fixture
def begun(monkeypatch):
    """The class and the seed of each image that guidance begins on, if it has a class."""
    images, begin = [], Guide.begin

    def noting(guide, *arguments, **options):
        targets = (trajectory := begin(guide, *arguments, **options)).targets
        if targets.prototypes is not None:
            labels = guide.bank.labels[targets.prototypes.cpu()].tolist()
            images.extend(zip([guide.bank.classes[label] for label in labels], targets.seeds, strict=True))
        return trajectory

    monkeypatch.setattr(Guide, "begin", noting)
    return images


def test_classes_are_dealt_to_prompts_and_across_calls(tiny, begun):
    pipeline = tiny_pipelines.make("sd15")
    with repg.guided(pipeline, tiny.bank, ["red", "blue"], encoder=tiny.encoder):
        pipeline(["a", "b"], num_images_per_prompt=2, num_inference_steps=4, output_type="latent")
        for seed in range(3):
            draw(pipeline, seeds=[seed])
    assert [name for name, _ in begun] == ["red", "red", "blue", "blue", "red", "blue", "red"]
    assert type(pipeline) is diffusers.StableDiffusionPipeline


def test_a_dit_is_guided_toward_its_own_labels_and_only_in_the_half_that_is_kept(tiny, begun):
    network = diffusers.DiTTransformer2DModel(1, 8, num_layers=1, sample_size=8, out_channels=8).eval()
    names = {0: "red", 1: "green", 2: "blue"}
    pipeline = diffusers.DiTPipeline(network, tiny_vae(), diffusers.DDIMScheduler(), names)
    with repg.guided(pipeline, tiny.bank, encoder=tiny.encoder):
        pipeline([2, 0], guidance_scale=2, num_inference_steps=6)
    assert [name for name, _ in begun] == ["blue", "red"]


def test_a_refiner_keeps_the_targets_and_a_block_that_guides_nothing_says_so(tiny, begun):
    base = tiny_pipelines.make("sdxl")
    refiner, options = diffusers.StableDiffusionXLImg2ImgPipeline(**base.components), {"num_inference_steps": 10}
    with repg.guided(base, tiny.bank, "all", aim="steer", encoder=tiny.encoder):
        latents = draw(base, denoising_end=0.5, output_type="latent", **options)
    with repg.guided(refiner, tiny.bank, "all", aim="steer", encoder=tiny.encoder):
        refiner(["a", "a"], image=latents, denoising_start=0.5, output_type="latent", **options)
    assert len(begun) == 4 and begun[:2] == begun[2:]
    with pytest.raises(repg.RepgError, match="Nothing was guided"), repg.guided(base, tiny.bank, encoder=tiny.encoder):
        draw(base, denoising_end=0.2, **options)


def test_a_folder_of_photos_a_mask_and_negatives(tiny):
    pipeline, options = tiny_pipelines.make("sd3"), [{}, {"mask": picture(0)}, {"negatives": tiny.images / "blue"}]
    drawn = [draw(pipeline)]
    for changes in options:
        with repg.guided(pipeline, tiny.images / "red", encoder=tiny.encoder, **changes):
            drawn.append(draw(pipeline))
    assert all(np.abs(a - b).mean() > 1e-3 for a, b in itertools.combinations(drawn, 2))


def test_a_prompt_needs_prototypes(tmp_path, cli):
    tiny_pipelines.make("sd15").save_pretrained(tmp_path)
    assert "--prototypes" in cli("sample", "--latent", tmp_path, "--prompt", "a", fails=True).err


def compile_parts(pipeline):
    """The wrappers are what repg must see through, so no compiler runs."""
    pipeline.vae.decoder = torch.compile(pipeline.vae.decoder, backend="eager")
    pipeline.vae = torch.compile(pipeline.vae, backend="eager")


CHANGES = {
    "model offload": lambda pipeline: pipeline.enable_model_cpu_offload(device="cpu"),
    "sequential offload": lambda pipeline: pipeline.enable_sequential_cpu_offload(device="cpu"),
    "group offload": lambda pipeline: pipeline.enable_group_offload("cpu", offload_type="leaf_level"),
    "fused projections": lambda pipeline: pipeline.fuse_qkv_projections(),
    "compiled": compile_parts,
}


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_saving_memory_or_time_changes_no_guided_latent(tiny, change, tmp_path, monkeypatch):
    def guided_latents():
        for decoder in ("fitted", "full"):
            with repg.guided(pipeline, tiny.bank, "red", aim="steer", decoder=decoder, encoder=tiny.encoder):
                yield draw(pipeline, seeds=[0], output_type="latent")

    pipeline = tiny_pipelines.make("sdxl")
    expected = list(guided_latents())
    monkeypatch.setenv("REPG_CACHE", str(tmp_path))  # so that the decoder is fitted again
    with tiny_pipelines.offloading_on_a_cpu():
        CHANGES[change](pipeline)
    pipeline.unet.__deepcopy__ = lambda memo: pytest.fail("the denoiser was copied along with the VAE")
    assert all(torch.allclose(*pair, atol=1e-2) for pair in zip(guided_latents(), expected, strict=True))


def tiny_autoencoder_pipeline():
    pipeline = tiny_pipelines.make("sd15")
    pipeline.scheduler = diffusers.EulerDiscreteScheduler()
    sizes = {f"{side}_block_out_channels": (8, 8) for side in ("encoder", "decoder")}
    pipeline.vae = diffusers.AutoencoderTiny(num_encoder_blocks=(1, 1), num_decoder_blocks=(1, 1), **sizes)
    return pipeline


@pytest.mark.parametrize("family", ["taesd", "flux2", "qwen"])
def test_other_vaes_are_read_as_their_pipelines_read_them(tiny, monkeypatch, family):
    pipeline = tiny_autoencoder_pipeline() if family == "taesd" else tiny_pipelines.make(family)
    options = {"prompt_embeds": noise(1, 3, 16), "num_inference_steps": 5, "width": 24, "height": 16}

    def drawn():
        return 2 * pipeline(generator=torch.manual_seed(0), output_type="pt", **options).images - 1

    plain = drawn()
    for decoder in ("fitted", "full"):
        with repg.guided(pipeline, tiny.bank, "red", aim="steer", decoder=decoder, encoder=tiny.encoder):
            assert not torch.allclose(drawn(), plain, atol=1e-5)

    vae = as_vae(pipeline.vae)
    latents = 3 * vae.encode(noise(1, 3, 16, 24)).detach()
    monkeypatch.setattr(Eq10, "shift", lambda self, call: latents.to(call.x0) - call.x0)
    with repg.guided(pipeline, tiny.bank, rule="eq10", encoder=tiny.encoder):
        assert torch.allclose(drawn(), vae.decode(latents).clamp(-1, 1), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["lora", "controlnet", "img2img", "inpaint"])
def test_other_tasks(tiny, tmp_path, task):
    pipeline, options = tiny_pipelines.make("sd15"), {"image": picture(0), "width": 16, "num_inference_steps": 8}
    if task == "lora":
        pipeline.load_lora_weights(tiny_pipelines.save_lora(pipeline, tmp_path / "lora.safetensors"))
        del options["image"]
    elif task == "controlnet":
        control = diffusers.ControlNetModel.from_unet(pipeline.unet, conditioning_embedding_out_channels=(4, 4))
        pipeline = diffusers.StableDiffusionControlNetPipeline.from_pipe(pipeline, controlnet=control)
    elif task == "img2img":
        pipeline = diffusers.AutoPipelineForImage2Image.from_pipe(pipeline)
    else:
        pipeline = diffusers.AutoPipelineForInpainting.from_pipe(pipeline)
        options["mask_image"] = (torch.arange(16) < 8).float().expand(16, 16)
    plain = draw(pipeline, seeds=[0], output_type="latent", **options)
    with repg.guided(pipeline, tiny.bank, "red", aim="steer", encoder=tiny.encoder):
        change = (draw(pipeline, seeds=[0], output_type="latent", **options) - plain).abs()
    assert change[..., :4].mean() > 1e-2 and (change[..., 4:].max() == 0) == (task == "inpaint")


def test_a_vae_that_repg_does_not_know_is_given_as_a_function(tiny):
    pipeline = tiny_pipelines.make("sd15")
    vae, plain = pipeline.vae, draw(pipeline)
    vae.__class__ = type("AutoencoderOther", (type(vae),), {})
    with pytest.raises(repg.RepgError, match="Give as `vae`"), repg.guided(pipeline, tiny.bank, encoder=tiny.encoder):
        pass
    with repg.guided(pipeline, tiny.bank, "red", aim="steer", encoder=tiny.encoder, vae=lambda z: vae.decode(z).sample):
        assert np.abs(draw(pipeline) - plain).mean() > 1e-3


def test_a_pipeline_folder_cannot_bring_code(tmp_path, cli):
    tiny_pipelines.make("sd15").save_pretrained(tmp_path)
    (tmp_path / "unet/diffusers.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    result = cli("sample", "--latent", tmp_path, "--prompt", "a", "--strength", 0, "-o", tmp_path / "run", fails=True)
    assert "code of its own" in result.err and not (tmp_path / "ran").exists()
