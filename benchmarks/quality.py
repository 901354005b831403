"""The studies behind docs/results.md. Most are a `repg compare` of finished runs, and all of them resume.

    python benchmarks/quality.py DATA INCEPTION OUTPUT [STUDY...]

DATA holds the files that docs/architecture.md lists. The defaults were tuned on other seeds than these.
"""

import argparse
import hashlib
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from class_centres import small_image_bank
from enlarged_model import enlarged_model, shrunk
from PIL import Image

import repg
from repg.guidance import Decoder
from repg.guidance.vae_decoders import decoder_for
from repg.imaging.pictures import grid, to_uint8
from repg.metrics.evaluation import Evaluator
from repg.reports.table import as_markdown
from repg.runs.plan import make_plan
from repg.sources import Labels
from repg.system.progress import silent

STEER, PLAIN = {"classes": ["all"]}, {"classes": ["all"], "strength": 0}
DIT = {"latent": str(Path(__file__).parents[1] / "tests/fixtures/small-dit"), "cfg": 1}
PLAIN_DIT = DIT | {"strength": 0}
OWN_SAMPLERS = [("ddim", "even", 20), ("ddim", "karras", 12), ("ddpm", "even", 12), ("ddpm", "karras", 20)]
OWN_SAMPLERS += [("dpmpp-2m", "even", 20), ("dpmpp-2m", "karras", 40), ("dpmpp-2m-sde", "karras", 20)]
COMFY_SAMPLERS = [("dpmpp_2m", "karras", 20), ("dpmpp_3m_sde", "karras", 20), ("uni_pc", "normal", 12)]
COMFY_SAMPLERS += [("heun", "karras", 12), ("euler_cfg_pp", "normal", 20), ("sa_solver", "karras", 20)]
COMFY_ROWS = [(*choice, 1) for choice in COMFY_SAMPLERS] + [("dpmpp_3m_sde", "karras", 20, 0)]


@dataclass
class Bench:
    data: Path
    output: Path
    evaluation: repg.Evaluation

    @property
    def reference(self):
        return self.data / "cifar10-test-1k.npz"

    def run(self, count, changes):
        """Runs are named by their settings, so that studies share them."""
        settings = replace(repg.Settings(seeds=range(count), batch=20), **changes)
        return repg.Run(repg.sample(settings, self.output / "runs" / make_plan(settings).identity).folder, range(count))

    def compare(self, name, rows):
        comparison = repg.compare_runs(rows, self.output / name, self.reference, self.evaluation)
        print(f"## {name}\n\n{as_markdown(comparison)}", flush=True)

    def study(self, name, count, variants):
        """The first variant is the baseline."""
        self.compare(name, {row: self.run(count, changes) for row, changes in variants.items()})


def pixels(images):
    return np.stack([images.read(index) for index in range(len(images))])


def classes_in_turn(images):
    return repg.ImageArray(images, Labels.from_names([str(index % 10) for index in range(len(images))]))


def on_sampler(sampler, spacing, steps):
    return {"sampler": sampler, "spacing": spacing, "steps": steps}


def studies():
    """Name: (images, {variant: settings})."""
    controls = {
        "random direction, same step": {"control": True},
        "random direction, half the step": {"control": True, "strength": 0.175},
        "unguided, 19 steps": PLAIN | {"steps": 19},
    }
    few = {
        f"{name}, {steps} steps": wanted | {"steps": steps}
        for steps in (4, 8)
        for name, wanted in (("unguided", PLAIN), ("steer", STEER))
    }
    cfg = {
        f"{name}{suffix}": wanted | {"cfg": 3} | interval
        for suffix, interval in (("", {}), (", in an interval", {"cfg_interval": "0.3-5"}))
        for name, wanted in (("CFG", PLAIN_DIT), ("CFG and refine", DIT))
    }
    no_layouts = replace(repg.load_bank("cifar10"), layouts=None)
    samplers = {" ".join(map(str, choice)): STEER | on_sampler(*choice) for choice in OWN_SAMPLERS}
    return {
        "headline": (1000, {"unguided": PLAIN, "refine": {}, "steer": STEER}),
        "layouts": (1000, {"steer": STEER, "no layouts": STEER | {"prototypes": no_layouts}}),
        "layouts-alone": (100, {"steer": STEER, "random direction": STEER | {"control": True}}),
        "controls": (300, {"unguided": PLAIN, "refine": {}} | controls),
        "samplers": (50, {"default": STEER} | samplers),
        "few-steps": (50, few),
        "dit": (200, {"unguided": PLAIN_DIT, "refine": DIT, "random direction": DIT | {"control": True}}),
        "dit-cfg": (100, cfg),
    }


def through_comfyui(bench, count=50):
    """Steering in the stock KSampler. It needs COMFYUI_DIR."""
    from comfy_samplers import running_comfyui, steer

    rows = {}
    with running_comfyui() as comfy:
        for choice in COMFY_ROWS:
            if not (path := bench.output / f"comfyui-{'-'.join(map(str, choice))}.npy").exists():
                np.save(path, steer(count, *choice[:3], comfy=comfy, strength=choice[3]))
            rows[" ".join(map(str, choice))] = classes_in_turn(np.load(path))
    bench.compare("comfyui", rows)


def at_128_px(bench, count=100):
    large = bench.run(
        count, STEER | {"pixel": enlarged_model(repg.load_model(), 4), "prototypes": "cifar10", "steps": 15}
    )
    small = shrunk(torch.from_numpy(pixels(large)).permute(0, 3, 1, 2) / 127.5 - 1, 4)
    rows = {"32 px": pixels(bench.run(count, STEER)), "128 px": to_uint8(small)}
    bench.compare("128-px", {name: classes_in_turn(images) for name, images in rows.items()})


def narrow_bank(bench, count=40, classes=("3", "7")):
    """Cats and horses: a bank that holds far less than the model draws."""
    train = repg.open_images(bench.data / "cifar10-train-2k.zip")
    names = train.labels.indexes.astype(str)
    wanted = np.isin(names, classes)
    bank = repg.build_bank(repg.ImageArray(pixels(train)[wanted], Labels.from_names(names[wanted].tolist())))
    banks = {"steer": bank, "no layouts": replace(bank, layouts=None)}
    runs = {name: bench.run(count, STEER | {"prototypes": chosen}) for name, chosen in banks.items()}
    bench.compare("narrow-bank", {name: repg.ImageArray(pixels(run), run.labels) for name, run in runs.items()})


def one_photo_a_class(bench, count=200):
    """The way that the `imagenet` bank is made, where its effect can be measured."""
    train = repg.open_images(bench.data / "cifar10-train-2k.zip")
    rows = [np.flatnonzero(train.labels.indexes == label)[-1] for label in range(10)]
    photos = repg.ImageArray(np.stack([train.read(row) for row in rows]), Labels.from_names(train.labels.classes))
    if not (centres := bench.output / "centres.safetensors").exists():
        small_image_bank(bench.data / "imagenet-1-per-class.zip", photos).save(centres)
    banks = {"one photo": DIT | {"prototypes": photos}, "estimated centres": DIT | {"prototypes": centres}}
    bench.study("one-photo", count, {"unguided": PLAIN_DIT} | banks)


def dit_decoders(bench, count=60):
    """The last row sees the full decoder's picture and takes the fitted one's gradient."""
    vae, hardware = repg.load_model(DIT["latent"]).vae, repg.Hardware.choose()
    fitted = decoder_for(vae, "fitted", hardware)

    def full_picture(latents):
        return (cheap := fitted(latents)) + (vae.decode(latents.detach()) - cheap).detach()

    rows = {"unguided": PLAIN_DIT, "auto": DIT} | {name: DIT | {"decoder": name} for name in ("fitted", "full")}
    rows["full picture"] = DIT | {"decoder": Decoder(full_picture)}
    bench.study("dit-decoders", count, rows)


def refine_floors(bench, count=1000):
    """What a harmless change keeps of the subjects, and how much of refine's step real images get."""
    plain, refined = (pixels(bench.run(count, changes)) for changes in (PLAIN, {}))
    moved = np.pad(plain, [(0, 0), (0, 0), (1, 0), (0, 0)], "edge")[:, :, :-1]
    evaluator = Evaluator(bench.reference, bench.evaluation, [], None, silent)
    for name, images in (("refine", refined), ("moved by a pixel", moved)):
        kept = evaluator.judge.subject_kept(repg.ImageArray(images), repg.ImageArray(plain))
        print(f"{name}: {np.std(images - plain.astype(float)):.1f} levels, {kept.value:.1%} ± {kept.error:.1%} kept")
    real = torch.from_numpy(np.load(bench.reference)["arr_0"][:200]).permute(0, 3, 1, 2) / 127.5 - 1
    guide, sigmas = repg.Guide("cifar10", aim="refine", control=True), [40, 0.3, 0.2, 0]
    steps = [(guide.begin(range(len(real)), sigmas)(real, real, 0.3) - real).std((1, 2, 3)) for real in real.split(50)]
    shares = torch.cat(steps) / torch.cat(steps).max()  # the least like the bank gets the full step
    print(f"real images: {shares.mean():.0%} ± {shares.std() / len(shares) ** 0.5:.0%} of the full step", flush=True)


def draw_grids(bench):
    """The first seeds of two runs side by side, ten to a row."""
    for name, sides in {"steer": (PLAIN, STEER), "refine": (PLAIN, {}), "dit": (PLAIN_DIT, DIT)}.items():
        runs = [bench.run(60, changes) for changes in sides]
        tiles = [[np.asarray(run.read(index).resize((64, 64), Image.BICUBIC)) for index in range(60)] for run in runs]
        gap = [np.full((64, 64, 3), 255, np.uint8)]
        picture = grid([tiles[0][i : i + 10] + gap + tiles[1][i : i + 10] for i in range(0, 60, 10)])
        picture.save(bench.output / f"{name}.jpg", quality=92)


def share_early_steps():
    """Variants agree until refining starts, so the denoiser's answers there are remembered.

    The images are the same, but seconds per image no longer mean anything: benchmarks/speed.py has those.
    """
    predict, answers = repg.Model.predict, {}

    def remembering(model, x, sigma, labels):
        if model.shape != (3, 32, 32) or sigma < 1:
            return predict(model, x, sigma, labels)
        key = sigma, hashlib.sha256(x.cpu().contiguous().numpy()).digest()
        if key not in answers:
            answers[key] = predict(model, x, sigma, labels)
        return answers[key]

    repg.Model.predict = remembering


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "inception", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("studies", nargs="*")
    args = parser.parse_args()
    share_early_steps()
    args.output.mkdir(parents=True, exist_ok=True)
    bench = Bench(args.data, args.output, repg.Evaluation(inception_weights=args.inception, resize_reference=True))
    jobs = {name: partial(Bench.study, name=name, count=n, variants=rows) for name, (n, rows) in studies().items()}
    jobs |= {"comfyui": through_comfyui, "128-px": at_128_px, "one-photo": one_photo_a_class}
    jobs |= {"narrow-bank": narrow_bank}
    jobs |= {"dit-decoders": dit_decoders, "floors": refine_floors, "grids": draw_grids}
    for name in args.studies or jobs:
        jobs[name](bench)


if __name__ == "__main__":
    main()
