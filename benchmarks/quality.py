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
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import repg
from repg.imaging.pictures import grid
from repg.models import Model
from repg.reports.table import as_markdown, score_rows
from repg.runs.plan import make_plan
from repg.sources import Labels

SMALL_DIT = str(Path(__file__).parents[1] / "tests/fixtures/small-dit")
STEER, PLAIN = {"classes": ["all"]}, {"classes": ["all"], "strength": 0}
DIT = {"latent": SMALL_DIT, "cfg": 1, "steps": 25}
PAPER = {"k": 5, "select": "closest"}


def beside_the_papers_rules(ours, unguided):
    gammas = {"authors": (20, 60, 180), "eq10": (0.125, 0.5, 2, 8)}
    return {"unguided": unguided, "relative": ours} | {
        f"{rule} {gamma}": ours | PAPER | {"rule": rule, "strength": gamma} for rule in gammas for gamma in gammas[rule]
    }


def refine_dit(cfg):
    base = DIT | {"cfg": cfg}
    return {"unguided": base | {"strength": 0}, "refine": base, "random direction": base | {"control": True}}


def steer_with(**changes):
    return {"unguided": PLAIN | changes, "steer": STEER | changes}


def ablations(train):
    rows = np.concatenate([np.flatnonzero(train.labels.indexes == label)[:5] for label in range(10)])
    names = [train.labels.classes[label] for label in train.labels.indexes[rows]]
    five_photos = repg.ImageArray(np.stack([train.read(row) for row in rows]), Labels.from_names(names))
    changes = {
        "default": {},
        "ResNet-18 encoder": {"prototypes": train, "encoder": "timm:resnet18.a1_in1k"},
        "five photos a class": {"prototypes": five_photos},
        "K=1": {"k": 1},
        "closest, K=5": PAPER,
        "random, K=5": {"k": 5, "select": "random"},
        "cosine loss": {"loss": "cosine"},
        "strength 0.15": {"strength": 0.15},
        "strength 0.9": {"strength": 0.9},
    }
    return {"unguided": PLAIN} | {name: STEER | change for name, change in changes.items()}


def studies(data):
    """Name: (images, {variant: settings}). The first variant is the baseline."""
    controls = {
        "tuned random direction": {"control": True, "strength": 0.18, "aim": "steer"},
        "unguided DDIM, 29 quadratic steps": PLAIN | {"sampler": "ddim", "spacing": "quadratic", "steps": 29},
    }
    plain_dit, authors = DIT | {"strength": 0}, PAPER | {"rule": "authors", "strength": 60, "steps": 100}
    return {
        "headline": (1000, steer_with() | {"refine": {}}),
        "controls": (300, {"unguided": PLAIN, "refine": {}} | controls),
        "dit": (500, refine_dit(cfg=1)),
        "dit-cfg": (500, refine_dit(cfg=2)),
        "decoder": (100, {"unguided": plain_dit, "fitted": DIT, "full": DIT | {"decoder": "full"}}),
        "ablations": (100, ablations(repg.open_images(data / "cifar10-train-2k.zip"))),
        "half-steps": (60, steer_with(steps=12)),
        "twice-steps": (40, steer_with(steps=50)),
        "ddim": (60, steer_with(sampler="ddim")),
        "rules-steer": (40, beside_the_papers_rules(STEER, PLAIN)),
        "rules-refine": (60, beside_the_papers_rules({}, PLAIN)),
        "rules-dit": (60, beside_the_papers_rules(DIT, plain_dit)),
        "authors-100-steps": (40, {"authors": authors, "refine": {}}),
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


def through_comfyui(output, reference, evaluation, count=60):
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


def run_study(folder, count, variants, reference, evaluation):
    """Runs are kept beside the studies' folders, so that studies share them."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, changes in variants.items():
        settings = replace(repg.Settings(seeds=range(count), batch=20), **changes)
        run = repg.sample(settings, folder.parent / "runs" / make_plan(settings).identity)
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(run.folder.resolve())
    runs = [repg.Run(folder / name, range(count)) for name in variants]
    comparison = repg.compare_runs(runs, folder, at_size(reference, runs[0].read(0).size, folder.parent), evaluation)
    print(f"## {folder.name}\n\n{as_markdown(comparison)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "inception", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("studies", nargs="*")
    args = parser.parse_args()
    share_early_steps()
    scoring = args.data / "cifar10-test-1k.npz", repg.Evaluation(inception_weights=args.inception)
    jobs = {
        name: partial(run_study, args.output / name, *study, *scoring) for name, study in studies(args.data).items()
    }
    jobs |= {"comfyui": partial(through_comfyui, args.output, *scoring), "grids": partial(draw_grids, args.output)}
    for name in args.studies or jobs:
        jobs[name]()


if __name__ == "__main__":
    main()
