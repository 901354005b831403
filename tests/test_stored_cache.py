"""The feature cache of each released format version."""

import shutil

import h5py
import numpy as np
import pytest
import torch
from helpers import FIXTURES, make_classes, same_bank

import repg
from repg.encoders.extractor import EncoderExtractor
from repg.encoders.features import cached_features
from repg.system.files import cache_folder, digest

V1 = FIXTURES / "format-1"


def test_cache_is_reused(tmp_path, monkeypatch):
    encoder = repg.load_encoder(size=28, hardware=repg.Hardware.choose("cpu", "float32"))
    monkeypatch.setattr(EncoderExtractor, "extract", None)
    rebuilt = repg.build_bank(
        V1 / "images", encoder, k=2, select="closest", cache=shutil.copy(V1 / "features.h5", tmp_path)
    )
    assert same_bank(rebuilt, repg.load_bank(V1 / "bank.safetensors"), 0)


def write_old_cache(path, images, network):
    """As repg 0.1 laid it out, with features that no encoder would give."""
    key = digest(images.fingerprint, network.identity)
    with h5py.File(path or cache_folder("features") / f"{key}.h5", "w") as file:
        file.attrs["repg_feature_cache"] = 1
        for name, width in network.widths.items():
            file[f"{key}/{name}"] = np.full((len(images), width), 777, np.float32)
        file[f"{key}/status"] = np.ones(len(images), np.uint8)


@pytest.mark.parametrize("named", [True, False])
def test_only_images_that_are_now_read_differently_are_encoded_again(tmp_path, tiny, named):
    folder = make_classes(tmp_path / "photos", 2 + named, names=["a"])
    shutil.copy(FIXTURES / "cases/display-p3.jpg", folder / "a/z.jpg")
    images, network = repg.open_images(folder), EncoderExtractor(tiny.encoder)
    network.batch_size = 1  # a batch is encoded whole
    write_old_cache(cache := tmp_path / "old.h5" if named else None, images, network)
    colours = cached_features(images, network, cache).read("colour")
    assert (colours[:-1] == 777).all()
    assert torch.allclose(colours[-1], torch.tensor([200.0, 40, 40]), atol=2)


def test_an_old_cache_does_not_hide_an_ambiguous_range(tmp_path, tiny):
    images = repg.open_images(FIXTURES / "cases/twelve-bits.png")
    write_old_cache(tmp_path / "old.h5", images, EncoderExtractor(tiny.encoder))
    with pytest.raises(repg.RepgError, match="range is ambiguous"):
        repg.build_bank(images, tiny.encoder, cache=tmp_path / "old.h5")
