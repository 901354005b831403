"""Steers CIFAR-10 images through a real ComfyUI, with any of its samplers.

COMFYUI_DIR=... python benchmarks/comfy_samplers.py OUTPUT.npz --sampler euler_cfg_pp --scheduler karras
repg eval OUTPUT.npz --reference cifar10-test-1k.npz
"""

import argparse
import os
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests/comfy"))

from comfy_client import cifar_images
from comfy_server import comfy_server

CLASSES = 10


@contextmanager
def running_comfyui():
    with tempfile.TemporaryDirectory() as base, comfy_server(Path(os.environ["COMFYUI_DIR"]), Path(base)) as comfy:
        yield comfy


def steer(count, sampler, scheduler, steps, first_seed=0, comfy=None, strength=1.0):
    """uint8 (count, 32, 32, 3), of classes 0 to 9 in turn. Give `comfy`, from `running_comfyui`, to share a server.

    Each batch of ten takes the next seed. A strength of 0 gives the same seeds unguided.
    """
    guiding, batches = {"class_name": "all", "aim": "steer", "strength": strength}, []
    with nullcontext(comfy) if comfy else running_comfyui() as server:
        for seed, done in enumerate(range(0, count, CLASSES), first_seed):
            # With a multiple of ten as the KSampler's seed, a batch of any size starts at class 0.
            graph = cifar_images(seed * CLASSES, min(CLASSES, count - done), steps, sampler, scheduler, **guiding)
            batches.append(server.images(graph))
    return np.concatenate(batches)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--sampler", default="dpmpp_2m")
    parser.add_argument("--scheduler", default="karras")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    images = steer(args.count, args.sampler, args.scheduler, args.steps, args.first_seed)
    np.savez(args.output, images, np.arange(args.count) % CLASSES)
