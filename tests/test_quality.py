"""Real weights, judged by a network that did not guide."""

import diffusers
import numpy as np
import pytest
import torch
from helpers import SMALL_DIT, judged_accuracy, pixels

import repg

pytestmark = pytest.mark.slow


def test_steering_quality(data, real_inception, tmp_path):
    """At 1,000 images the figures are in docs/results.md. These bounds leave room for the noise of 30."""
    run = repg.sample(repg.Settings(classes=["all"], seeds="5000-5029"), tmp_path / "run")
    real, reference = np.load(data / "cifar10-test-1k.npz"), tmp_path / "real.npz"
    np.savez(reference, real["arr_0"][:200], real["arr_1"][:200])  # encoding all 1,000 is slow
    scores = repg.evaluate(run, reference, repg.Evaluation(inception_weights=real_inception))
    assert scores["accuracy"] >= 0.7 and scores["kid"] < 0.013
    assert scores["variety"] > 0.85 and scores["colour_cast"] < 24


def test_default_precision_gives_a_seed_the_same_image_in_any_batch(tmp_path):
    together, alone = (
        repg.sample(repg.Settings(seeds="0-2", steps=8, batch=n, device="cpu"), tmp_path / str(n)) for n in (3, 1)
    )
    assert np.abs(pixels(together) - pixels(alone)).max() <= 2


def test_refining_makes_the_small_dit_draw_its_classes_more_often(data, tmp_path):
    plain, refined = (
        repg.sample(repg.Settings(latent=SMALL_DIT, seeds="0-59", cfg=1, strength=strength), tmp_path / str(strength))
        for strength in (0, None)
    )
    assert judged_accuracy(pixels(refined), data) >= judged_accuracy(pixels(plain), data) + 0.05


@pytest.mark.parametrize("scheduler", ["DDPMScheduler", "DPMSolverMultistepScheduler"])
def test_guiding_the_real_ddpm_pipeline(data, scheduler):
    pipeline = diffusers.DDPMPipeline.from_pretrained("google/ddpm-cifar10-32")
    pipeline.scheduler = getattr(diffusers, scheduler).from_config(
        pipeline.scheduler.config, variance_type="fixed_small"
    )
    with repg.guided(pipeline, "cifar10", "all"):
        images = pipeline(10, generator=torch.Generator().manual_seed(0), num_inference_steps=20).images
    assert judged_accuracy(np.stack(images), data) >= 0.5  # by chance, once in 600 times
