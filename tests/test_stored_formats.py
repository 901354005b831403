"""Files written by each released format version. They must open in every later release, so never rewrite them."""

import shutil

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


def test_run_opens_compares_and_resumes(tmp_path):
    run = repg.Run(folder := shutil.copytree(V1 / "run", tmp_path / "run"))
    assert run.seeds == [0, 1] and [run.labels.classes[i] for i in run.labels.indexes] == ["blue", "red"]
    assert len(repg.compare_runs([folder, V1 / "run"], tmp_path / "report").rows) == 2
    settings = repg.Settings(
        prototypes=V1 / "bank.safetensors", classes=["all"], steps=2, strength=0, seeds="0-2", precision="float32"
    )
    assert np.array_equal(pixels(repg.sample(settings, folder))[:2], pixels(repg.Run(V1 / "run")))


def test_later_versions_are_refused_by_name(tmp_path):
    record = shutil.copytree(V1 / "run", tmp_path / "run") / "run.json"
    record.write_text(record.read_text().replace('"format": 1', '"format": 99'))
    with pytest.raises(repg.RepgError, match="format version 99"):
        repg.Run(tmp_path / "run")
