"""One pass through every direct dependency. .ci/run runs it with each at its lower bound."""

import h5py
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import tiny_pipelines
from helpers import FIXTURES, GOLDEN, picture, tiny_vae

import repg


def test_the_default_model_encoder_and_bank(tmp_path, cli):
    (tmp_path / "run.toml").write_text('class = "horse"\nseeds = "0"\nsteps = 4\n')
    assert "Guided" in cli("sample", "--from", tmp_path / "run.toml", "-o", tmp_path / "run").out
    assert "--strength" in cli("sample", "--help").out


@pytest.mark.parametrize("family", ["sdxl", "flux"])
def test_a_pipeline_with_its_controls(tiny, tmp_path, cli, family):
    (pipeline := tiny_pipelines.make(family)).save_pretrained(tmp_path / "model")
    lora = tiny_pipelines.save_lora(pipeline, tmp_path / "lora.safetensors")
    picture(0).save(tmp_path / "init.png")
    flags = ["--latent", tmp_path / "model", "--prompt", "a", "--lora", lora, "--init", tmp_path / "init.png"]
    steer = ["--class", "red", "--aim", "steer", "--seeds", 0]
    assert "Guided" in cli("sample", *tiny.sample_flags[2:], *flags, *steer, "-o", tmp_path / "run").out


def test_a_flow_checkpoint(tiny, tmp_path, cli):
    tiny_vae().save_pretrained(tmp_path / "vae")
    flags = ["--latent", GOLDEN / "repa.safetensors", "--vae", tmp_path / "vae", "--target", "red", "--apg"]
    assert "Guided" in cli("sample", *tiny.sample_flags[2:], *flags, "-o", tmp_path / "run").out


def test_sequential_offload(tiny):
    pipeline = tiny_pipelines.make("sd15")
    with tiny_pipelines.offloading_on_a_cpu():
        pipeline.enable_sequential_cpu_offload(device="cpu")
    with repg.guided(pipeline, tiny.bank, "red", aim="steer", encoder=tiny.encoder, decoder="full"):
        assert np.isfinite(pipeline("a", num_inference_steps=4, output_type="np").images).all()


def test_sources_and_text(tmp_path, tiny_clip):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["images"] = np.asarray(picture(0))[None]
    picture(0).save(tmp_path / "a.png")
    table = pyarrow.table({"image": [{"bytes": (tmp_path / "a.png").read_bytes()}]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert all(repg.open_images(tmp_path / name).read(0) == picture(0) for name in ("a.h5", "a.parquet"))
    assert repg.open_images(FIXTURES / "cases/phone/IMG_1.HEIC").read(0).mode == "RGB"
    assert len(repg.bank_from_text(["a dog"], repg.load_encoder(tiny_clip[0], None, tiny_clip[1])).classes) == 1


def test_a_scored_comparison(tiny, tmp_path, cli, random_inception):
    np.savez(real := tmp_path / "real.npz", np.stack([picture(seed) for seed in range(4)]))
    scoring = ["--reference", real, "--inception-weights", random_inception, "--judge", "none"]
    cli("compare", *tiny.sample_flags, *scoring, "-o", tmp_path)
    assert (tmp_path / "results.md").exists()
