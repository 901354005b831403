"""The class layouts that a bank keeps, and steering from them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import noise, tiny_vae
from hypothesis import given
from hypothesis import strategies as st
from scipy.fft import dctn

import repg
from repg.guidance.losses import contrastive_loss, lead
from repg.imaging.layouts import layout_of, picture_of
from repg.sources import Labels

SIGMAS = [40, 10, 3, 1, 0.6, 0.3, 0.1, 0.03, 0]


def skies(count, seed=0, names=("down", "up")):
    """Each class is lighter on the side that it is named for."""
    ramp = np.linspace(-50, 50, 16)[:, None, None] * np.tile([1, -1], count)[:, None, None, None]
    images = 128 + ramp + np.random.default_rng(seed).normal(0, 15, (2 * count, 16, 16, 3))
    return repg.ImageArray(images.astype(np.uint8), Labels.from_names(list(names) * count))


@pytest.fixture(scope="module")
def bank(tiny):
    return repg.build_bank(skies(50), tiny.encoder, k=2)


@pytest.fixture
def shift_at(bank, tiny):
    def shift(sigma, shape=(3, 32, 32), prototypes=bank, **options):
        guide, x = (
            repg.Guide(prototypes, ["down", "up"], encoder=tiny.encoder, **options),
            0.1 * noise(*shape).repeat(2, 1, 1, 1),
        )
        return guide.begin([0, 1], SIGMAS)(x, x, sigma) - x

    return shift


def lighter_top(images):
    top, bottom = images.chunk(2, 2)
    return (top - bottom).mean((1, 2, 3))


def test_a_layout_is_the_lowest_terms_of_the_cosine_transform():
    images = noise(2, 3, 32, 32)
    expected = dctn(images.numpy(), axes=(2, 3), norm="ortho")[..., :8, :8].reshape(2, -1)
    assert np.allclose(layout_of(images), expected, atol=1e-4)


@given(height=st.integers(8, 70), width=st.integers(8, 70))
def test_a_layout_is_the_same_at_any_size(height, width):
    layouts = noise(2, 192)
    assert torch.allclose(layout_of(picture_of(layouts, height, width)), layouts, atol=1e-4)


@pytest.mark.parametrize("shape", [(3, 32, 32), (3, 40, 24), (1, 28, 28), (3, 6, 6)])
def test_steering_starts_from_the_class_layout(shift_at, shape):
    down, up = lighter_top(shift_at(40, shape))
    assert down < -0.5 and up > 0.5


def test_the_shift_is_cfg_between_the_linear_denoisers_of_the_class_and_of_all(bank, tiny):
    x, guide = 3 * noise(1, 3, 32, 32), repg.Guide(bank, "up", encoder=tiny.encoder)
    within, offset = bank.layouts[:, 1:].mean(0), (bank.layouts[1, 0] - bank.layouts[0, 0]) / 2

    def denoised(mean, covariance):
        return mean + covariance @ torch.linalg.solve(covariance + 2.8**2 * torch.eye(192), layout_of(x)[0] - mean)

    whole = denoised(bank.layouts[:, 0].mean(0), within + offset.outer(offset))
    expected = 2 * picture_of((denoised(bank.layouts[1, 0], within) - whole)[None], 32, 32)
    assert (guide.begin([0], [9, 2.8, 2.5, 0])(x, 0 * x, 2.8) - expected).norm() < 0.03 * expected.norm()


def test_a_bank_of_few_classes_leads_away_from_what_the_model_would_draw(bank, tiny):
    """Both its classes are grey, so their difference alone would leave a red picture red."""
    red = torch.tensor([0.5, -0.25, -0.25])[None, :, None, None].expand(1, 3, 32, 32)
    guided = repg.Guide(bank, "up", encoder=tiny.encoder).begin([0], SIGMAS)(red, red, 10)
    assert (guided - red)[0, 0].mean() < -0.5


@pytest.mark.parametrize("rivals", [1, 9, 200])
def test_the_lead_that_ends_steering_does_not_depend_on_the_number_of_rivals(rivals):
    """A threshold on the target's probability would leave a bank of two classes unguided."""
    similarity = torch.tensor([[0.5, *[0.1] * rivals]])
    losses = contrastive_loss(similarity, torch.tensor([0]), similarity < 0.5, 0.2)
    assert lead(losses, rivals, 0.2).item() == pytest.approx(0.4, abs=1e-4)


def test_the_encoder_stops_once_an_image_leads_as_far_as_real_ones_are_near(shift_at, bank):
    """Both images are the same, so one leads for its class and the other trails."""
    easy, hard = (replace(bank, nearness=torch.tensor([near, 0.1]), looks=None) for near in (1e-6, 1e3))
    arrived, far = (shift_at(0.3, prototypes=each).flatten(1).norm(dim=1) for each in (easy, hard))
    assert arrived.min() < 1e-3 * far.min() and arrived.max() > 0.5 * far.min()


def test_a_larger_image_gets_the_same_layout_at_more_noise(bank, tiny):
    guide, layouts = repg.Guide(bank, "up", encoder=tiny.encoder), 10 * noise(1, 192)
    small, large = (
        layout_of(guide.begin([0], [level * r for level in SIGMAS])(x, 0 * x, 10 * r))
        for r in (1, 4)
        for x in [picture_of(layouts, 32 * r, 32 * r)]
    )
    assert torch.allclose(small, large, atol=1e-3)


def test_colour_and_strength_turn_it_down(shift_at, bank):
    assert torch.allclose(shift_at(40, colour=0.5), shift_at(40) / 2, atol=1e-6)
    assert torch.allclose(shift_at(40, strength=0.35), shift_at(40) / 2, atol=1e-6)
    assert torch.equal(shift_at(3, colour=0), shift_at(3, prototypes=replace(bank, layouts=None), colour=0))


def test_other_aims_and_latent_models_take_no_layout(shift_at):
    for options in ({"aim": "refine"}, {"aim": "resemble"}, {"vae": tiny_vae(), "shape": (4, 16, 16)}):
        assert not shift_at(40, **options).any()


def test_the_encoder_takes_over_later_or_where_the_user_says(shift_at):
    def is_read(sigma, **options):
        return not torch.allclose(
            *(shift_at(sigma, loss="cosine", control=c, **options) for c in (False, True)), atol=1e-4
        )

    assert [is_read(sigma) for sigma in (40, 10, 3, 1)] == [False, False, True, True]
    assert is_read(10, window="3-10") and not shift_at(40, window="3-10").any()


def test_few_photos_or_one_class_leave_no_layout(tiny):
    for images in (skies(49), skies(50, names=("sky", "sky"))):
        assert repg.build_bank(images, tiny.encoder, k=2).layouts is None


def test_layouts_survive_saving_reselecting_and_combining(bank, tiny, tmp_path):
    bank.save(path := tmp_path / "skies.safetensors")
    assert torch.equal(repg.Guide(path, "up", encoder=tiny.encoder, k=3).bank.layouts, bank.layouts)
    assert bank.identity != replace(bank, layouts=None).identity
    combined = repg.combine_banks([bank, repg.build_bank(skies(50, names=("up", "down")), tiny.encoder)])
    assert torch.allclose(combined.layouts[0], combined.layouts[1], atol=1e-4)
    assert repg.combine_banks([bank, repg.load_bank(tiny.bank)]).layouts is None
