"""Files written by each released format version. They must open in every later release, so never rewrite them."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import FIXTURES, pixels

import repg

V1 = FIXTURES / "format-1"


def test_bank():
    bank = repg.load_bank(V1 / "bank.safetensors")
    assert (bank.classes, bank.encoder.name, bank.encoder.size) == (("blue", "red"), "dinov2-small", 28)
    assert bank.prototypes.shape == (4, 384) and bank.thumbnails.shape == (4, 64, 64, 3) and len(bank.pool) == 6
    assert repg.contact_sheet(bank).height == 130


def test_bank_of_format_2_keeps_its_identity_so_that_its_runs_resume():
    bank = repg.load_bank(FIXTURES / "format-2/bank.safetensors")
    assert bank.weights.tolist() == [2, 1, 3] and bank.textures.shape == (3, 384) and bank.looks.shape == (3, 4, 3)
    assert bank.identity == "960cd95f3790c8fb"


def test_run_opens_compares_and_resumes(tmp_path):
    run = repg.Run(folder := shutil.copytree(V1 / "run", tmp_path / "run"))
    assert run.seeds == [0, 1] and [run.labels.classes[i] for i in run.labels.indexes] == ["blue", "red"]
    assert len(repg.compare_runs([folder, V1 / "run"], tmp_path / "report").rows) == 2
    settings = repg.Settings(
        prototypes=V1 / "bank.safetensors",
        classes=["all"],
        steps=2,
        strength=0,
        seeds="0-2",
        precision="float32",
        sampler="ddpm",
    )
    assert np.array_equal(pixels(repg.sample(settings, folder))[:2], pixels(repg.Run(V1 / "run")))


def test_guided_run_opens_scores_and_compares_but_is_not_extended(tmp_path):
    run = repg.Run(folder := shutil.copytree(V1 / "guided-run", tmp_path / "run"))
    assert run.settings.items() >= {"aim": "steer", "strength": 0.33, "encoder": "dinov2-small"}.items()
    evaluation = repg.Evaluation(network="resnet18.a1_in1k", judge="none", resize_reference=True)
    assert repg.evaluate(run, V1 / "images", evaluation)["fid"] > 0
    assert len(repg.compare_runs([V1 / "run", folder], tmp_path / "report").rows) == 2
    settings = repg.Settings.load(folder, prototypes=V1 / "bank.safetensors", seeds="0-4")
    with pytest.raises(repg.RepgError, match="earlier recipe"):
        repg.sample(settings, folder)
    assert "Guided" in repg.sample(replace(settings, seeds="0"), tmp_path / "anew").outcome  # its bank still guides


def test_an_unguided_png_is_drawn_again(tmp_path):
    settings = repg.Settings.load(V1 / "run/images/000001.png", classes=())
    assert np.abs(pixels(repg.sample(settings, tmp_path))[0] - pixels(repg.Run(V1 / "run"))[1]).max() <= 1


def test_later_versions_are_refused_by_name(tmp_path):
    record = shutil.copytree(V1 / "run", tmp_path / "run") / "run.json"
    record.write_text(record.read_text().replace('"format": 1', '"format": 99'))
    with pytest.raises(repg.RepgError, match="format version 99"):
        repg.Run(tmp_path / "run")
