"""The paper's classifier baselines, on cases worked by hand."""

import numpy as np
import pytest
import torch
from helpers import image

from repg.models import Prediction
from repg.sampling.classifier_guidance import ClassifierGuidance, entropy_factor, progressive_weights, without_conflicts
from repg.sampling.sampler import State
from repg.sampling.steps import plan_steps


def test_eds_prog_and_pxp_formulas():
    assert entropy_factor(torch.tensor([[0.5, 0.25, 0.25, 1e-30]]).log()).item() == pytest.approx(2 / 1.5)
    weights = progressive_weights(torch.tensor([[0.0, 1, 0]]), torch.tensor([[1.0, 2, 1]]), kept=0.8**2)
    assert weights[0].tolist() == pytest.approx([0.16, 0.68, 0.16])
    push, denoising = image(1, 0), image(-1, 1)  # they become (0.5, 0.5) and (0, 1)
    assert torch.allclose(without_conflicts(push, denoising, None), image(1.5, 0.5))
    assert torch.equal(without_conflicts(push, image(1, 1), image(2, 2)), push)
    assert torch.allclose(without_conflicts(push, image(1, 1), denoising), image(1.5, 0.5))


@pytest.mark.parametrize("sampler", ["ddpm", "ddim"])
def test_classifier_guidance_moves_the_mean_or_the_noise(sampler):
    step, x = plan_steps([2, 0.75, 0], sampler)[0], image(0, 0)
    # The gradient of log p(0) is (0.5, -0.5).
    guidance = ClassifierGuidance(lambda x, t: x.flatten(1), np.array([0.1, 10]), scale=3)
    shift = guidance(torch.tensor([0]), State(step, x, Prediction(x), 0.1, x))
    if sampler == "ddpm":  # DDPM's next x is 0.8 of ours
        assert torch.allclose(0.8 * (1 - step.kept) * shift, 0.8**2 * image(0.15, -0.15))
    else:
        assert torch.allclose(-shift / 2, -(0.8**0.5) * image(1.5, -1.5))
