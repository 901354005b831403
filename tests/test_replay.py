"""Records, --from and a run's identity."""

import json
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import picture, pixels
from PIL import Image

import repg
from repg.runs.plan import make_plan


@pytest.fixture
def here(tiny, tmp_path, monkeypatch, cli):
    """A folder with all that a run needs, and the run."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny.model, "model")
    shutil.copytree(tiny.images / "red", "photos")
    shutil.copy(tiny.weights, "encoder.pt")
    picture(5).save("mask.png")
    flags = "--pixel model --prototypes photos --mask mask.png --window 0.2-5 --steps 5 --seeds 3-5 -o run"
    cli("sample", *flags.split(), *tiny.build_flags[:4], "--encoder-weights", "encoder.pt", "--precision", "float32")
    return repg.Run("run")


def test_a_record_keeps_settings_apart_and_states_what_ran(here):
    record = json.loads((here.folder / "run.json").read_text())
    assert record["settings"].items() >= {"aim": "resemble", "loss": "cosine", "window": "0.2-5.0"}.items()
    assert record["settings"]["prototypes"]["name"] == "photos" and record["seeds"] == "3-5"
    assert set(record["settings"]) <= set(repg.Settings().values()) and "bank" in record["derived"]
    assert "Aim: resemble. Target: photos. Guided 3 of 5 steps" in here.outcome


@pytest.mark.parametrize(
    ("source", "rows"), [("run", [0, 1, 2]), ("run/grid.png", [0, 1, 2]), ("run/images/000004.png", [1])]
)
def test_from_draws_the_same_images(here, cli, source, rows):
    cli("sample", "--from", source, "-o", "again")
    assert np.abs(pixels(repg.Run("again")) - pixels(here)[rows]).max() <= 1


def test_the_command_of_a_run_resumes_it(here, cli):
    assert "3 images" in cli(*shlex.split(here.command)[1:], "-o", "run").out


def test_a_file_is_asked_for_by_name_and_checked_by_hash(here, cli, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    moved = shutil.move("mask.png", "elsewhere")
    assert "need mask.png" in cli("sample", "--from", "run", fails=True).err
    assert make_plan(repg.Settings.load("run", mask=moved)).record["settings"] == here.record["settings"]
    picture(6).save("mask.png")
    assert "hash differs" in cli("sample", "--from", "run", fails=True).err


def test_toml_and_other_options_win(tmp_path):
    (file := tmp_path / "run.toml").write_text('class = ["horse"]\nsteps = 9\ncfg-channels = 3\nwindow = [0.1, 2]\n')
    expected = repg.Settings(classes="horse", steps=4, cfg_channels=3, window="0.1-2")
    assert repg.Settings.load(file, steps=4) == expected


@pytest.mark.parametrize(
    ("name", "text"), [("a.toml", "stpes = 3"), ("a.toml", "[x]\na = 1"), ("a.png", ""), ("b", None)]
)
def test_what_holds_no_settings(tmp_path, cli, name, text):
    if text is not None:
        (tmp_path / name).write_text(text)
    assert "option" in cli("sample", "--from", tmp_path / name, fails=True).err


def test_a_shipped_bank_is_recorded_by_name():
    assert make_plan(repg.Settings(classes="horse")).record["settings"]["prototypes"] == "cifar10"


def test_the_size_of_a_bank_from_features_tells_runs_apart(tiny, tmp_path):
    np.savez(tmp_path / "reps3.npz", np.random.default_rng(0).normal(size=(9, 128)), np.arange(9) % 3)
    repg.build_bank(tmp_path / "reps3.npz").save(bank := tmp_path / "bank.safetensors")
    settings = tiny.settings(prototypes=bank, encoder_weights=None)
    assert len({make_plan(replace(settings, size=size)).identity for size in (None, 64, 256)}) == 3


def test_identity_follows_what_changes_images_and_nothing_else(tiny, tmp_path):
    def identity(**changes):
        return make_plan(tiny.settings(**changes)).identity

    copy = shutil.copy(tiny.bank, tmp_path / "renamed.safetensors")
    assert identity() == identity(seeds="9", batch=1, npz=True, prototypes=copy, aim="refine", sampler="dpmpp-2m")
    assert identity(strength=0) == identity(strength=0, aim="steer", loss="cosine", window="1-2")
    changes = [{}, {"window": "1-2"}, {"aim": "steer"}, {"aim": "steer", "colour": 0.5}, {"target": "red"}]
    changes += [{name: [picture(seed)]} for name in ("mask", "negatives", "target") for seed in (0, 1)]
    changes += [{"loss": lambda a, b: (a - b).square().sum(1)}, {"loss": lambda a, b: (a - b).abs().sum(1)}]
    assert len({identity(**change) for change in changes}) == len(changes)


def test_beside_unguided(tiny, tmp_path):
    run = repg.sample(tiny.settings(classes="red", beside_unguided=True), tmp_path / "both")
    plain = repg.sample(tiny.settings(strength=0), tmp_path / "plain")
    grid = np.asarray(Image.open(run.grid)).astype(int)
    assert np.array_equal(grid[:96:6, :96:6], pixels(plain)[0])
    assert np.array_equal(grid[:96:6, 3 * 98 :: 6][:, :16], pixels(run)[0])


def test_with_no_reference_compare_reports_nearness(tiny, tmp_path):
    comparison = repg.compare(tiny.settings(classes="red", steps=10), [], tmp_path)
    unguided, guided = (row.nearness.value for row in comparison.rows)
    assert guided > unguided and comparison.real_nearness > 0
    assert "guiding encoder's own view" in (tmp_path / "results.md").read_text()
