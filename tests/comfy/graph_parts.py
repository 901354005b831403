"""Pieces of graphs that many tests use. conftest.py puts their files in place."""

import numpy as np
from comfy_client import Node, sampler


def load_encoder(**changes):
    tiny = {"name": "dinov2-small", "other_name": "timm:test_vit", "weights": "encoders/tiny.pt", "size": 32}
    return Node("RepGLoadEncoder", **tiny | changes)[0]


ENCODER = load_encoder()
BANK = Node("RepGLoadPrototypes", bank="tiny.safetensors", encoder=ENCODER)[0]
SD_VAE = Node("VAELoader", vae_name="sd.safetensors")[0]
SD = Node("TinyModel", family="sd", shape="2x4x6x9")
GAUSSIAN = Node("GaussianModel", shape="2x3x32x32")


def from_folder(name, encoder=ENCODER):
    return Node("RepGPrototypesFromFolder", folder=name, k=3, select="kmeans", encoder=encoder)[0]


def from_images(images, encoder=ENCODER, **changes):
    options = {"class_name": "photo", "k": 3, "select": "kmeans"} | changes
    return Node("RepGPrototypesFromImages", images=images, encoder=encoder, **options)[0]


def photo(name):
    return Node("LoadImage", image=f"{name}.png")[0]


def plain_image(colour, width=16, height=16):
    return Node("EmptyImage", width=width, height=height, batch_size=1, color=colour)[0]


def solid_mask(value, width, height):
    return Node("SolidMask", value=value, width=width, height=height)[0]


def left_mask(white, width, height):
    parts = {"destination": solid_mask(0.0, width, height), "source": solid_mask(1.0, white, height)}
    return Node("MaskComposite", x=0, y=0, operation="add", **parts)[0]


def draw(comfy, model, tiny=SD, **options):
    return comfy.latent(sampler(model, tiny[1], tiny[2], **options))


def change(a, b):
    """For each image."""
    return np.abs(a - b).reshape(len(a), -1).mean(1)
