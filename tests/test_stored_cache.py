"""The feature cache of each released format version."""

import shutil

from helpers import FIXTURES, same_bank

import repg
from repg.encoders.extractor import EncoderExtractor

V1 = FIXTURES / "format-1"


def test_cache_is_reused(tmp_path, monkeypatch):
    encoder = repg.load_encoder(size=28, hardware=repg.Hardware.choose("cpu", "float32"))
    monkeypatch.setattr(EncoderExtractor, "extract", None)
    rebuilt = repg.build_bank(
        V1 / "images", encoder, k=2, select="closest", cache=shutil.copy(V1 / "features.h5", tmp_path)
    )
    assert same_bank(rebuilt, repg.load_bank(V1 / "bank.safetensors"), 0)
