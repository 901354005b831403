"""What the tests of scores and reports share."""

import json
from functools import cache

import numpy as np
import pytest
from helpers import picture

import repg
from repg.metrics.estimate import Estimate
from repg.reports.results import Comparison, Row

NETWORK, OTHER_NETWORK = "timm:resnet18.a1_in1k", "dinov2-small"
EVALUATION = repg.Evaluation(network=NETWORK, judge=NETWORK)
AWKWARD = '=1+<img src=x onerror="document.title=1">_&%$#{\\}|'


@cache
def _at_few_pixels(name):
    return repg.load_encoder(name, 28, hardware=repg.Hardware.choose(precision="float32"))


@pytest.fixture(scope="module", autouse=True)
def quick_networks():
    """The real encoders, but loaded once and looking at 28 pixels."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("network_scorer", "class_scorer"):
            patch.setattr(f"repg.metrics.{module}.load_encoder", lambda name, **options: _at_few_pixels(name))
        yield


def cut_short(path):
    path.write_bytes(path.read_bytes()[:60])


def made_up_run(folder, seeds=range(6), size=16, tint=0, traced=False, **settings):
    """A run's folder with no sampling behind it. A seed has the same picture in every such run, but for its tint."""
    (folder / "images").mkdir(parents=True)
    (folder / "traces").mkdir()
    for seed in seeds:
        image = picture(seed, size, (tint, 0, 0))
        image.save(folder / f"images/{seed:06d}.png", compress_level=0)
        if traced and seed < 3:
            np.save(folder / f"traces/{seed:06d}.npy", np.stack([image] * 8))
    record = {
        "format": 1,
        "settings": {"model": "cifar10", "model_id": "cifar10", "strength": 0, "steps": 25} | settings,
        "seeds": f"{seeds[0]}-{seeds[-1]}",
        "seconds_per_image": 0.5,
        "classes": ["blue", "red"],
        "labels": [0, 1],
    }
    (folder / "run.json").write_text(json.dumps(record))
    return repg.Run(folder)


def made_up_comparison(rows, guides=()):
    """`rows` gives each name its images and its scores, as (value, standard error)."""
    chance, built = np.random.default_rng(0), []
    for name, (images, scores) in rows.items():
        estimates = {}
        for key, (value, error) in scores.items():
            noise = chance.normal(size=len(images))
            estimates[key] = Estimate(value, noise / noise.std(ddof=1) * error * len(images) ** 0.5)
        others = sorted({key.partition("@")[2] for key in scores} - {""})
        built.append(
            Row(name, images, repg.Scores("inception", len(images), 1000, estimates, None, [], others, guides))
        )
    return Comparison(built, "real", [])
