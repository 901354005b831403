"""CFG in an interval, autoguidance and APG."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from diffusers.guiders.adaptive_projected_guidance import MomentumBuffer, normalized_guidance
from helpers import GOLDEN, pixels
from safetensors.torch import load_file, save_file

import repg
from repg.runs.plan import make_plan

CLASSES, NULL = ("red", "green", "blue"), 3


def gaussian(x, sigma, labels, variance=0.02):
    mean = 0.2 * F.one_hot(labels, 4)[:, :3, None, None] - 0.1
    return mean + (x - mean) * variance / (variance + sigma**2)


def vague(x, sigma, labels):
    return gaussian(x, sigma, labels, 0.05)


def untold(x, sigma, labels):
    return gaussian(x, sigma, torch.full_like(labels, NULL))


def model_of(denoiser, side=16):
    return repg.Model(denoiser, (3, side, side), CLASSES, null_label=NULL)


@pytest.fixture
def draw(tiny, tmp_path_factory):
    def run(denoiser, **options):
        settings = tiny.settings(pixel=model_of(denoiser), strength=0, sampler="euler", **options)
        return pixels(repg.sample(settings, tmp_path_factory.mktemp("run")))

    return run


def test_cfg_acts_and_costs_a_second_pass_only_in_its_interval(draw):
    batches = []

    def counted(x, sigma, labels):
        batches.append((sigma, len(x)))
        return gaussian(x, sigma, labels)

    def by_hand(x, sigma, labels):
        return torch.lerp(untold(x, sigma, labels), gaussian(x, sigma, labels), 3 if 0.5 <= sigma <= 10 else 1)

    limited = draw(counted, cfg=3, cfg_interval="0.5-10", batch=4)
    assert {(0.5 <= sigma <= 10, size) for sigma, size in batches[-6:]} == {(False, 4), (True, 8)}
    assert np.abs(limited - draw(by_hand)).max() <= 1 < np.abs(limited - draw(gaussian, cfg=3)).mean()


def test_autoguidance_moves_away_from_the_weaker_model(draw):
    guided = draw(gaussian, cfg=2, autoguidance=model_of(vague))
    assert np.abs(guided - draw(lambda *call: 2 * gaussian(*call) - vague(*call))).max() <= 1
    assert guided.std((1, 2)).mean() < 0.8 * draw(gaussian).std((1, 2)).mean()


@pytest.mark.parametrize(
    ("options", "eta", "norm", "momentum"),
    [({}, 0, 0, -0.5), ({"apg_eta": 0.3, "apg_norm": 0.5, "apg_momentum": -0.75}, 0.3, 0.5, -0.75)],
)
def test_apg_equals_diffusers_and_forgets_the_batch_before(draw, options, eta, norm, momentum):
    buffer, last_sigma = None, 0

    def by_diffusers(x, sigma, labels):
        nonlocal buffer, last_sigma
        if sigma > last_sigma or len(x) == 1:  # a new batch, or the probe that identifies a model
            buffer = MomentumBuffer(momentum)
        last_sigma = sigma if len(x) > 1 else 0
        told = gaussian(x, sigma, labels)
        return normalized_guidance(told, untold(x, sigma, labels), 3, buffer, eta, norm, use_original_formulation=True)

    ours = draw(gaussian, cfg=4, apg=True, batch=2, **options)
    assert np.abs(ours - draw(by_diffusers, batch=4)).max() <= 1 < np.abs(ours - draw(gaussian, cfg=4)).mean()


def test_each_option_tells_runs_apart_unless_it_is_switched_off(tiny):
    base = tiny.settings(pixel=model_of(gaussian), strength=0, cfg=2)
    changes = [{}, {"cfg_interval": "1-5"}, {"cfg_interval": (1, 6)}, {"apg": True}]
    changes += [{"apg": True, name: 0.5} for name in ("apg_eta", "apg_norm", "apg_momentum")]
    changes += [{"autoguidance": replace(model_of(denoiser), name="weak")} for denoiser in (vague, untold)]

    def identity(**change):
        return make_plan(replace(base, **change)).identity

    assert len({identity(**change) for change in changes}) == len(changes)
    assert len({identity(**change, cfg=1) for change in changes}) == 1
    assert identity(cfg_interval="none", autoguidance="none", apg=False, apg_norm=5) == identity()
    assert identity(apg=True, apg_momentum=-0.5) == identity(apg=True)


def test_rows_are_named_as_the_intervals_were_typed(tiny, tmp_path):
    settings = tiny.settings(pixel=model_of(gaussian), strength=0, cfg=2)
    names = [row.name for row in repg.compare(settings, ["cfg-interval=none,0.3-5"], tmp_path).rows]
    assert names == ["unguided, cfg_interval=none", "unguided, cfg_interval=0.3-5"]


@pytest.mark.slow
def test_with_repg_in_a_comparison_and_again_from_a_record(tiny, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = load_file(GOLDEN / "adm-new.safetensors")
    save_file({key: 0.9 * value for key, value in weights.items()}, "early.safetensors")
    (tmp_path / "early.json").write_bytes((GOLDEN / "adm-new.json").read_bytes())
    model = ["--pixel", GOLDEN / "adm-new.safetensors", "--target", "red", "--seeds", 0, "--steps", 5]
    variants = ["--cfg", 2, "--autoguidance", "early.safetensors", "--apg-momentum", -0.25]
    varied = ["--vary", "cfg-interval=none,0.2-5", "--vary", "apg=true,false"]
    cli("compare", *tiny.sample_flags, *model, *variants, *varied, "-o", "report")
    runs = [repg.Run(record.parent) for record in tmp_path.glob("report/**/run.json")]
    assert len({pixels(run).tobytes() for run in runs}) == 5

    (full,) = (run for run in runs if {"cfg_interval", "apg"} <= run.settings.keys())
    assert json.loads((full.folder / "run.json").read_text())["settings"]["autoguidance"]["name"] == "early.safetensors"
    cli("sample", "--from", full.folder, *tiny.sample_flags[2:6], *model[:2], "-o", "again")
    assert np.array_equal(pixels(repg.Run("again")), pixels(full))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cfg-interval", "1-5"], "--cfg above 1"),
        (["--cfg-interval", "5"], "rising range"),
        (["--apg"], "--cfg above 1"),
        (["--apg-norm", 5], "Add --apg"),
        (["--apg-momentum", -2], "from -1 to 1"),
        (["--cfg", 2, "--autoguidance", "dit"], "not a weaker version"),
        (["--cfg", 2, "--autoguidance", "absent.pt"], "no model 'absent.pt'"),
    ],
)
def test_bad_input(tiny, tmp_path, cli, flags, message):
    assert message in cli("sample", *tiny.sample_flags, *flags, "-o", tmp_path / "run", fails=True).err


@pytest.mark.parametrize(
    ("options", "message"),
    [({"cfg_interval": "900-1000"}, "No sampling step"), ({"autoguidance": model_of(vague, 8)}, "differ in size")],
)
def test_what_shows_only_once_loaded_leaves_no_folder(tiny, tmp_path, options, message):
    with pytest.raises(repg.RepgError, match=message):
        repg.sample(tiny.settings(pixel=model_of(gaussian), strength=0, cfg=2, **options), tmp_path / "run")
    assert not (tmp_path / "run").exists()
