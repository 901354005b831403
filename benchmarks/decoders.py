"""Each decoder on real photos through real autoencoders, judged by a classifier that did not guide.

    COMFYUI_DIR=... python benchmarks/decoders.py imagenet-1-per-class.zip TAEF2_FOLDER OUTPUT [CASE...]

The model is a Gaussian with the photo's own latent spectrum. It can be inverted and integrated exactly, so it returns
the photo plus whatever guidance added. Each photo is steered toward a class that it is not, and the gain is the rise
in ResNet-50's logit for that class. The pictures in OUTPUT also show the photos refined, with every default.
"""

import os
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file

import repg
from repg.guidance import Decoder
from repg.guidance.decoders import linear_decoder
from repg.guidance.fitted_decoder import fitted_decoder
from repg.guidance.schedule import size_scale
from repg.guidance.vae_decoders import decoder_for
from repg.imaging.pictures import grid, to_uint8
from repg.imaging.resizing import resize
from repg.models.schedules import karras_sigmas
from repg.models.vae import as_vae

# Photos that the distilled decoder never saw, and the class that each is steered toward.
PAIRS = {210: 281, 280: 207, 20: 88, 290: 340, 950: 953, 370: 388}
STEPS = 10


def preview(name):
    import comfy.latent_formats

    colours = getattr(comfy.latent_formats, name)()
    weight = torch.tensor(colours.latent_rgb_factors).T[..., None, None]
    return linear_decoder(weight, torch.tensor(colours.latent_rgb_factors_bias or [0.0] * 3))


def stable_diffusion(folder):
    vae, hardware = as_vae("stabilityai/sd-vae-ft-mse"), repg.Hardware.choose(precision="float32")
    cheap = {name: decoder_for(vae, name, hardware) for name in ("fitted", "auto")}
    return vae.encode, {"preview": preview("SD15"), **cheap, "full": Decoder(vae.decode)}


def taef2(folder):
    from comfy.taesd import taesd

    encoder, decoder = taesd.Encoder(32, use_gn=True), taesd.Decoder(32, use_gn=True)
    for part, network in (("encoder", encoder), ("decoder", decoder)):
        network.requires_grad_(False).load_state_dict(load_file(Path(folder, f"taef2_{part}.safetensors")))

    def encode(images):
        return encoder(images / 2 + 0.5)

    fitted = fitted_decoder(lambda: encode, 8, "taef2", torch.device("cpu"))
    return encode, {
        "preview": preview("Flux2"),
        "fitted": fitted,
        "full": Decoder(lambda z: 2 * decoder(z.float()) - 1),
    }


def guided_latent(latent, guide):
    mean = latent.mean((2, 3), keepdim=True)
    spectrum, frequency = torch.fft.fft2(latent - mean, norm="ortho"), torch.fft.fftfreq(side := latent.shape[2])
    ring = (side * torch.hypot(frequency[:, None], frequency)).round().long()
    variance = (ring.flatten().bincount(spectrum.abs().square().mean((0, 1)).flatten()) / ring.flatten().bincount())[
        ring
    ]
    variance[0, 0] = variance[0, 1]

    def filtered(x, gain):
        return mean + torch.fft.ifft2(torch.fft.fft2(x - mean) * gain).real

    sigmas = [*(size_scale(side, side) * karras_sigmas(0.05, 10, STEPS, 7)).tolist(), 0]
    guided, x = guide.begin([0], sigmas), filtered(latent, (1 + sigmas[0] ** 2 / variance).sqrt())
    for sigma, next_sigma in pairwise(sigmas):
        x0 = filtered(x, variance / (variance + sigma**2))
        move = (1 - next_sigma / sigma) * (guided(x, x0, sigma) - x0)
        x = filtered(x, ((variance + next_sigma**2) / (variance + sigma**2)).sqrt()) + move
    return x


@torch.no_grad()
def measure(photos, autoencoder, side, count, left_out, picture):
    encode, decoders = autoencoder
    judge, encoder = timm.create_model("resnet50.a1_in1k", pretrained=True).eval(), repg.load_encoder()
    mean, std = (torch.tensor(judge.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    rows, gains = [], {name: [] for name in decoders if name not in left_out}
    for index, target in list(PAIRS.items())[:count]:
        pixels = np.array(ImageOps.fit(photos.read(index), (side, side), Image.BICUBIC))
        latent = encode(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 127.5 - 1)
        steer = {"classes": str(target), "aim": "steer", "colour": 0}
        wanted = [steer | {"decoder": decoders[name]} for name in gains]
        wanted.append({"classes": str(index), "aim": "refine", "decoder": decoders.get("auto", decoders["fitted"])})
        latents = [guided_latent(latent, repg.Guide("imagenet", encoder=encoder, **options)) for options in wanted]
        images = torch.cat([decoders["full"](z) for z in (latent, *latents)]).clamp(-1, 1)
        logits = judge((resize(images, 224, 224) / 2 + 0.5 - mean) / std)
        margins = logits[:, target] - logits.mean(1)
        for name, margin in zip(gains, margins[1:], strict=False):
            gains[name].append((margin - margins[0]).item())
        rows.append(list(to_uint8(images)))
    grid(rows).save(picture)
    return {name: f"{np.mean(gain):.2f} ± {np.std(gain, ddof=1) / count**0.5:.2f}" for name, gain in gains.items()}


CASES = {
    "sd-256": (stable_diffusion, 256, 6, ()),
    "sd-512": (stable_diffusion, 512, 3, ("full",)),  # a CPU takes minutes a photo for that gradient
    "taef2-256": (taef2, 256, 6, ()),
    "taef2-512": (taef2, 512, 4, ()),
}


def main(photos, folder, output, *cases):
    sys.path.append(os.environ["COMFYUI_DIR"])
    from comfy.cli_args import args

    args.cpu = True
    Path(output).mkdir(parents=True, exist_ok=True)
    for case in cases or CASES:
        load, *details = CASES[case]
        print(case, measure(repg.open_images(photos), load(folder), *details, Path(output, f"{case}.png")), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
