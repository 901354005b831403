"""Sampling cases. CIFAR-10, DINOv2 and the VAE have real weights; the large denoisers have random ones."""

import itertools
import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from helpers import manifest_weights
from timing import measure, report

import repg
from repg.models import adm, dit
from repg.models.schedules import linear_schedule
from repg.runs.plan import make_plan
from repg.runs.sampling_job import make_generator

VAE = "stabilityai/sd-vae-ft-mse"
GPU = torch.cuda.is_available()
HARDWARE = repg.Hardware.choose()


def fill(tensors):
    """Random weights that keep activations finite. One block of numbers is repeated, since billions take minutes."""
    block = torch.randn(100_003)
    for name, tensor in tensors:
        if tensor.ndim > 1:
            scaled = (block * 0.5 * tensor[0].numel() ** -0.5).to(tensor)
            tensor.data.copy_(scaled.repeat(tensor.numel() // len(block) + 1)[: tensor.numel()].view(tensor.shape))
        else:
            tensor.data.fill_(name.endswith("weight"))


def random_checkpoint(name):
    fill((weights := manifest_weights(name, "cpu")).items())
    return weights


def generating(model, images, repeats=1, **settings):
    """The cost of a batch once everything is loaded."""
    plan = make_plan(repg.Settings(compile=GPU, **settings))
    warm = make_generator(plan if GPU else make_plan(replace(plan.settings, steps=4)), model)
    warm.generate(range(images), lambda *_: None)
    generator = make_generator(plan, model)
    return measure(lambda: generator.generate(range(images), lambda *_: None), repeats)


def papers_algorithm(network, vae, shape, steps):
    """Algorithm 1 as one would first write it: eager, float32, with ResNet-50 (and the whole VAE) at every step."""
    from torchvision.models import resnet50

    device, abar = HARDWARE.device, linear_schedule(1000)
    encoder = resnet50(num_classes=128).eval().requires_grad_(False).to(device)
    prototypes = F.normalize(torch.randn(10_000, 128, device=device))
    labels = torch.tensor([207] * shape[0] + ([1000] * shape[0] if vae else []), device=device)

    def step():
        x, a = torch.randn(shape, device=device), abar[500]
        with torch.no_grad():
            output = network(torch.cat([x, x]) if vae else x, torch.full_like(labels, 500), labels).sample[
                :, : shape[1]
            ]
        eps = torch.lerp(*output.chunk(2)[::-1], 1.5) if vae else output
        x0 = ((x - (1 - a) ** 0.5 * eps) / a**0.5).requires_grad_()
        logits = F.normalize(encoder(vae.decode(x0 / 0.18215).sample if vae else x0)) @ prototypes.T
        return torch.autograd.grad(F.cross_entropy(logits, labels[: len(x)]), x0)

    step()
    return measure(step, 5 if GPU else 1) * steps  # every step costs the same


def dit_xl(scratch):
    from diffusers import AutoencoderKL

    images, steps, weights = 16 if GPU else 1, 20, random_checkpoint("dit-xl-2-256")
    vae = AutoencoderKL.from_pretrained(VAE).requires_grad_(False).to(HARDWARE.device)
    plain = papers_algorithm(dit.build_dit(weights).eval().to(HARDWARE.device), vae, (images, 4, 32, 32), steps)
    model = dit.load_dit(weights, None, VAE, HARDWARE)
    del weights, vae
    guided, unguided = (generating(model, images, latent="dit", steps=steps, strength=s) for s in (None, 0))
    report("DiT-XL/2, 256 px, CFG, guided", guided, "the paper's algorithm, plainly", plain)
    report("The same", guided, "unguided", unguided)


def adm_64(scratch):
    images, steps, weights = 64 if GPU else 1, 20, random_checkpoint("adm-64")
    architecture = adm.recognise(weights)
    plain = papers_algorithm(
        adm.build_adm(weights, architecture).eval().to(HARDWARE.device), None, (images, 3, 64, 64), steps
    )
    model = adm.load_adm(weights, architecture, HARDWARE)
    del weights
    guided, unguided = (generating(model, images, pixel="adm-64", steps=steps, strength=s) for s in (None, 0))
    report("ADM-64, guided", guided, "the paper's algorithm, plainly", plain)
    report("The same", guided, "unguided", unguided)


def cifar(scratch):
    from diffusers import DDPMPipeline

    images = 256 if GPU else 16
    pipeline = DDPMPipeline.from_pretrained("google/ddpm-cifar10-32").to(HARDWARE.device)
    pipeline.set_progress_bar_config(disable=True)
    pipeline(images, num_inference_steps=1)
    stock = measure(partial(pipeline, images, num_inference_steps=25), 2)
    for precision in dict.fromkeys(["float32", HARDWARE.precision]):
        model = repg.load_model(hardware=repg.Hardware.choose(precision=precision))
        cost = partial(generating, model, images, 2, precision=precision)
        steer, unguided = cost(classes=["all"]), cost(strength=0)
        report(f"CIFAR-10, steer, {precision}", steer, "stock DDPMPipeline, unguided, 25 steps", stock)
        report("The same", steer, "unguided", unguided)
        report(f"CIFAR-10, refine, {precision}", cost(), "unguided", unguided)


def hook(family, scratch):
    """On a CPU, four steps, and no CFG, with which the ratio is lower."""
    import diffusers

    side, width = {"sd15": (512, 768), "sdxl": (1024, 2048)}[family]
    xl = {
        "block_out_channels": (320, 640, 1280),
        "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        "up_block_types": ("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        "transformer_layers_per_block": (1, 2, 10),
        "attention_head_dim": (5, 10, 20),
        "use_linear_projection": True,
    }
    with torch.device("meta"):
        unet = diffusers.UNet2DConditionModel(
            sample_size=side // 8, cross_attention_dim=width, **(xl if family == "sdxl" else {})
        )
    fill(torch.nn.Module.to(unet, HARDWARE.dtype).to_empty(device=HARDWARE.device).named_parameters())
    vae = diffusers.AutoencoderKL.from_pretrained(VAE, torch_dtype=HARDWARE.dtype).to(HARDWARE.device)
    scheduler = diffusers.EulerDiscreteScheduler(
        beta_schedule="scaled_linear", beta_start=0.00085, beta_end=0.012, steps_offset=1, timestep_spacing="trailing"
    )
    pipeline = diffusers.StableDiffusionPipeline(
        vae, None, None, unet, scheduler, None, None, requires_safety_checker=False
    )
    pipeline.set_progress_bar_config(disable=True)
    text = torch.randn(1, 77, width).to(HARDWARE.device, HARDWARE.dtype)
    draw = partial(
        pipeline, prompt_embeds=text, guidance_scale=1, num_inference_steps=20 if GPU else 4, output_type="latent"
    )
    draw(num_inference_steps=1)
    unguided = measure(draw)
    with repg.guided(pipeline, "imagenet", "golden retriever"):
        draw(width=64, height=64)
        report(f"{family} at {side} px, diffusers hook", measure(draw), "unguided", unguided)


def node(family, scratch):
    """As `hook`, in a live ComfyUI."""
    from comfy_client import Node, guidance, sampler
    from comfy_server import comfy_server
    from huggingface_hub import hf_hub_download

    cells, seeds = {"sd15": 64, "sdxl": 128}[family], itertools.count()
    flags = (
        [] if GPU else ["--cpu", "--use-pytorch-cross-attention", *["--bf16-unet"] * (HARDWARE.dtype == torch.bfloat16)]
    )
    with comfy_server(Path(os.environ["COMFYUI_DIR"]), scratch, flags) as comfy:
        (scratch / "models/vae/sd.safetensors").symlink_to(hf_hub_download(VAE, "diffusion_pytorch_model.safetensors"))
        tiny, bank = (
            Node("TinyModel", family=family, shape=f"1x4x{cells}x{cells}"),
            Node("RepGLoadPrototypes", bank="imagenet"),
        )
        guided = guidance(
            tiny[0], bank[0], class_name="golden retriever", vae=Node("VAELoader", vae_name="sd.safetensors")[0]
        )

        def draw(model, steps=20 if GPU else 4):
            comfy.run(
                Node(
                    "SaveLatent",
                    samples=sampler(model, tiny[1], tiny[2], steps=steps, scheduler="simple", seed=next(seeds)),
                    filename_prefix="x",
                )
            )

        draw(tiny[0], 1)
        unguided = measure(partial(draw, tiny[0]), pid=comfy.pid)
        draw(guided)
        report(
            f"{family} at {8 * cells} px, ComfyUI node",
            measure(partial(draw, guided), pid=comfy.pid),
            "unguided",
            unguided,
        )


CASES = {"cifar": cifar, "adm": adm_64, "dit": dit_xl}
CASES |= {f"{family}-{way.__name__}": partial(way, family) for way in (hook, node) for family in ("sd15", "sdxl")}
