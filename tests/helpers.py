"""Small things that many tests use."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import repg
from repg.encoders.extractor import EncoderExtractor
from repg.encoders.features import cached_features
from repg.metrics.class_metrics import Judge

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
GOLDEN, SMALL_DIT = FIXTURES / "golden", FIXTURES / "small-dit"
TINY_ENCODER = "timm:test_vit"
REPG = [sys.executable, "-m", "repg_cli"]


def picture(seed, size=16, tint=(0, 0, 0)):
    """A smooth random image, which survives JPEG and resizing much as a photo does."""
    coarse = np.random.default_rng(seed).integers(40, 140, (4, 4, 3)) + tint
    return Image.fromarray(coarse.astype(np.uint8)).resize((size, size), Image.BICUBIC)


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def image(*values):
    return torch.tensor(values, dtype=torch.float32).reshape(1, 1, 1, -1)


def make_classes(folder, per_class=6, size=16, names=("blue", "green", "red")):
    for index, name in enumerate(names):
        (folder / name).mkdir(parents=True)
        for number in range(per_class):
            picture(100 * index + number, size, np.roll((0, 0, 110), -index)).save(folder / name / f"{number:03d}.png")
    return folder


def pixels(images):
    return np.stack([images.read(index) for index in range(len(images))]).astype(int)


def same_bank(a, b, tolerance=1e-4):
    return (
        a.classes == b.classes
        and a.prototypes.shape == b.prototypes.shape
        and torch.allclose(a.prototypes, b.prototypes, atol=tolerance)
    )


def manifest_weights(name, device="meta"):
    shapes = json.loads((FIXTURES / "manifests" / f"{name}.json").read_text())
    return {
        key: torch.zeros(shape, device=device, dtype=torch.long if "num_batches" in key else None)
        for key, shape in shapes.items()
    }


def randomised(weights, seed=0):
    """Random values that keep activations finite through a deep network."""
    generator = torch.Generator().manual_seed(seed)
    for key, value in weights.items():
        if value.ndim > 1:
            value.normal_(std=value[0].numel() ** -0.5, generator=generator)
        elif value.is_floating_point():
            value.fill_(1.0 if key.endswith(("weight", "running_var")) else 0.0)
    return weights


def tiny_vae(channels=4, **config):
    from diffusers import AutoencoderKL

    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    return AutoencoderKL(
        block_out_channels=[8, 8], norm_num_groups=4, latent_channels=channels, **blocks, **config
    ).eval()


def run_repg(*arguments, env=None, **options):
    """The real command, in a process of its own."""
    command = [*REPG, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), **options)


def judged_accuracy(images, data):
    """The share of the images, whose classes should run 0 to 9 in turn, that a probe on ResNet-50 agrees with."""
    network = EncoderExtractor(repg.load_encoder("timm:resnet50.a1_in1k", 128))
    real = repg.open_images(data / "cifar10-test-1k.npz")
    judge = Judge(cached_features(real, network).read("features"), torch.from_numpy(real.labels.indexes))
    features = cached_features(repg.ImageArray(images.astype(np.uint8)), network).read("features")
    return judge.accuracy(features, torch.arange(len(images)) % 10).value
