"""The studies behind docs/results.md. Each is a `repg compare` of finished runs, and all of it resumes.

    python benchmarks/quality.py DATA INCEPTION OUTPUT [STUDY...]

DATA holds cifar10-train-2k.zip and cifar10-test-1k.npz. The defaults were tuned on other seeds than these.
"""

import argparse
import hashlib
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import repg
from repg.models import Model
from repg.pictures import grid
from repg.reports.table import as_markdown, score_rows
from repg.runs.plan import make_plan
from repg.sources import Labels

SMALL_DIT = str(Path(__file__).parents[1] / "tests/fixtures/small-dit")
STEER, PLAIN = {"classes": ["all"]}, {"classes": ["all"], "strength": 0}
PAPER = {"k": 5, "select": "closest"}


def studies(data):
    """Name: (images, {variant: settings}). The first variant is the baseline."""
    train = repg.open_images(data / "cifar10-train-2k.zip")

    def first_photos(count, classes):
        rows = np.concatenate([np.flatnonzero(train.labels.indexes == label)[:count] for label in classes])
        names = [train.labels.classes[label] for label in train.labels.indexes[rows]]
        return repg.ImageArray(np.stack([train.read(row) for row in rows]), Labels.from_names(names))

    def dit(cfg, **changes):
        return {"latent": SMALL_DIT, "cfg": cfg, "steps": 25, **changes}

    def on_dit(cfg):
        return {"unguided": dit(cfg, strength=0), "refine": dit(cfg), "random control": dit(cfg, control=True)}

    def pair(**changes):
        return {"unguided": PLAIN | changes, "steer": STEER | changes}

    def steer(**changes):
        return STEER | changes

    controls = {
        "unguided": PLAIN,
        "refine": {},
        "tuned random direction": {"control": True, "strength": 0.18, "aim": "steer"},
        "unguided DDIM, 29 quadratic steps": PLAIN | {"sampler": "ddim", "spacing": "quadratic", "steps": 29},
    }
    ablations = {
        "default": STEER,
        "K=1": steer(k=1),
        "closest, K=5": steer(**PAPER),
        "random, K=5": steer(k=5, select="random"),
        "cosine loss": steer(loss="cosine"),
        "strength 0.15": steer(strength=0.15),
        "strength 0.9": steer(strength=0.9),
        "ResNet-18 encoder": steer(prototypes=train, encoder="timm:resnet18.a1_in1k"),
        "five photos a class": steer(prototypes=first_photos(5, range(10))),
    }
    gammas = [("authors", 30), ("authors", 150), ("eq10", 5), ("eq10", 25)]
    rules = {f"{rule} {gamma}": steer(rule=rule, strength=gamma, **PAPER) for rule, gamma in gammas}
    return {
        "headline": (1000, {"unguided": PLAIN, "steer": STEER, "refine": {}}),
        "controls": (300, controls),
        "dit": (500, on_dit(1)),
        "dit-cfg": (500, on_dit(2)),
        "decoder": (40, {"unguided": dit(1, strength=0), "fitted": dit(1), "full": dit(1, decoder="full")}),
        "rules": (50, {"unguided": PLAIN, "relative": STEER} | rules),
        "ablations": (50, {"unguided": PLAIN} | ablations),
        "half-steps": (50, pair(steps=12)),
        "twice-steps": (40, pair(steps=50)),
        "ddim": (50, pair(sampler="ddim")),
        "authors-100-steps": (
            40,
            {"authors 30": {"rule": "authors", "strength": 30, "steps": 100, **PAPER}, "refine": {}},
        ),
    }


def share_early_steps():
    """Variants agree until guidance starts, so the denoiser's answers there are remembered.

    The images are the same, but seconds per image no longer mean anything: benchmarks/speed.py has those.
    """
    denoise, answers = Model.__call__, {}

    def remembering(model, x, timestep, labels):
        if model.vae or model.alphas_cumprod[timestep] > 0.14:
            return denoise(model, x, timestep, labels)
        key = timestep, hashlib.sha256(x.cpu().contiguous().numpy()).digest()
        if key not in answers:
            answers[key] = denoise(model, x, timestep, labels)
        return answers[key]

    Model.__call__ = remembering


def at_size(reference, size, output):
    """The reference, enlarged as the small DiT's training images were if the samples are larger."""
    real = repg.open_images(reference)
    if real.read(0).size == size:
        return reference
    images = np.stack([real.read(index).resize(size, Image.BICUBIC) for index in range(len(real))])
    np.savez(enlarged := output / f"cifar10-test-1k-at-{size[0]}.npz", images, real.labels.indexes)
    return enlarged


def through_comfyui(output, reference, evaluation, count=50):
    """Steering in the stock KSampler. It needs COMFYUI_DIR."""
    sys.path.append(str(Path(__file__).parents[1] / "tests/comfy"))
    from comfy_client import cifar_images
    from comfy_server import comfy_server

    with tempfile.TemporaryDirectory() as base, comfy_server(Path(os.environ["COMFYUI_DIR"]), Path(base)) as comfy:
        batches = [comfy.images(cifar_images(seed, 10, class_name="all", aim="steer")) for seed in range(count // 10)]
    np.savez(output / "comfyui.npz", np.concatenate(batches), np.arange(count) % 10)
    print("## comfyui", *score_rows(repg.evaluate(output / "comfyui.npz", reference, evaluation)), sep="\n", flush=True)


def draw_grids(output):
    """The first seeds of two runs side by side, ten to a row."""
    sides = {"steer": "headline/steer", "refine": "headline/refine", "dit": "dit/refine"}
    for name, guided in sides.items():
        runs = repg.Run((output / guided).with_name("unguided")), repg.Run(output / guided)
        tiles = [[np.asarray(run.read(index).resize((64, 64), Image.BICUBIC)) for index in range(60)] for run in runs]
        gap = [np.full((64, 64, 3), 255, np.uint8)]
        grid([tiles[0][i : i + 10] + gap + tiles[1][i : i + 10] for i in range(0, 60, 10)]).save(
            output / f"{name}.jpg", quality=92
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "inception", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("studies", nargs="*")
    args = parser.parse_args()
    share_early_steps()
    known = studies(args.data)
    reference, evaluation = args.data / "cifar10-test-1k.npz", repg.Evaluation(inception_weights=args.inception)
    others = {
        "comfyui": lambda: through_comfyui(args.output, reference, evaluation),
        "grids": lambda: draw_grids(args.output),
    }
    for study in args.studies or [*known, *others]:
        if study in others:
            others[study]()
            continue
        count, variants = known[study]
        folder = args.output / study
        folder.mkdir(parents=True, exist_ok=True)
        for name, changes in variants.items():
            settings = replace(repg.Settings(seeds=range(count), batch=20), **changes)
            run = repg.sample(settings, args.output / "runs" / make_plan(settings).identity)
            (folder / name).unlink(missing_ok=True)
            (folder / name).symlink_to(run.folder.resolve())
        runs = [repg.Run(folder / name, range(count)) for name in variants]
        comparison = repg.compare_runs(runs, folder, at_size(reference, runs[0].read(0).size, args.output), evaluation)
        print(f"## {study}\n\n{as_markdown(comparison)}", flush=True)


if __name__ == "__main__":
    main()
