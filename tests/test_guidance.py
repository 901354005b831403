"""The guide, as a user's own loop calls it. Rules are worked by hand, and gradients by finite differences."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import noise, picture, tiny_vae
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import repg
from repg.guidance import spectrum
from repg.guidance.losses import contrastive_loss, cosine_loss, miss_probability
from repg.guidance.rules import Call, Posterior, recipes, relative
from repg.guidance.schedule import EVERYWHERE, Schedule, Step
from repg.system.files import digest

SEEDS, SIGMAS = [0, 1], [40, 10, 3, 1, 0.6, 0.3, 0.1, 0.03, 0]
X0, NOISE = 0.3 * noise(2, 3, 16, 16), noise(2, 3, 16, 16, seed=1)


@pytest.fixture
def make_guide(tiny):
    def make(classes=("red", "blue"), prototypes=tiny.bank, **options):
        return repg.Guide(prototypes, classes, encoder=tiny.encoder, **options)

    return make


def shift_of(guide, sigma=1.0, x0=X0, seeds=SEEDS, **more):
    return guide.begin(seeds, SIGMAS)(x0 + sigma * noise(*x0.shape, seed=1), x0, sigma, **more) - x0


def call_at(guide, x0):
    x0 = x0.to(guide.device)
    return Call(x0, x0, 1.0, Step(0, 1.0, 0.5, 0.5), guide.begin(SEEDS, SIGMAS).targets)


def test_losses():
    similarity, target = torch.tensor([[0.9, 0.5, 0.1, -0.3]]), torch.tensor([1])
    rivals = torch.tensor([[False, False, True, True]])  # the first is the target's class-mate
    expected = -math.log(math.exp(1.0) / (math.exp(1.0) + math.exp(0.2) + math.exp(-0.6)))
    assert contrastive_loss(similarity, target, rivals, 0.5).item() == pytest.approx(expected)
    assert cosine_loss(similarity, target).item() == -0.5


def test_easing_counts_each_rival_class_once():
    target, rivals = torch.tensor([0]), torch.tensor([[False, True, True, True]])
    loss = contrastive_loss(torch.tensor([[math.log(4), 0, 0, 0]]), target, rivals, 1)
    assert miss_probability(loss, rivals_per_class=3).item() == pytest.approx(1 / 5)


def eq_13(guide, x0, temperature):
    """On the bank's raw features, written without repg's losses."""
    bank, chosen = guide.bank, guide.begin(SEEDS, SIGMAS).targets.prototypes.cpu()
    features = guide.encoder(x0.to(guide.device)).cpu()
    terms = (torch.cosine_similarity(features[:, None], bank.prototypes, dim=2) / temperature).exp()
    own = terms[[0, 1], chosen]
    return -(own / (own + (terms * (bank.labels != bank.labels[chosen, None])).sum(1))).log()


def test_eq10_is_gamma_times_the_gradient_of_eq_13(make_guide):
    guide, x0 = make_guide(rule="eq10", strength=300, temperature=2), X0.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(-eq_13(guide, x0, 2).sum(), x0)
    assert guide.bank.labels[guide.begin(SEEDS, SIGMAS).targets.prototypes.cpu()].tolist() == [2, 0]
    assert (shift_of(guide) - 300 * gradient).norm() < 1e-3 * (300 * gradient).norm()


def test_authors_gradient_is_taken_at_the_normalised_conditional_image(make_guide):
    plain, guide = shift_of(make_guide(rule="eq10", strength=100)), make_guide(rule="authors", strength=1000)
    theirs = shift_of(guide, x0=0 * X0, posterior=Posterior(0.1, conditional_x0=X0))
    assert torch.allclose(theirs, 2 * torch.tensor(guide.encoder.spec.std)[:, None, None] * plain, atol=1e-5)
    with pytest.raises(repg.RepgError, match="ancestral sampler"):
        shift_of(guide)


@pytest.mark.parametrize("loss", ["contrastive", "cosine"])
@pytest.mark.parametrize("decoder", [None, "fitted", "full", "taesd"])
def test_gradient_against_finite_differences(make_guide, tmp_path, monkeypatch, decoder, loss):
    if decoder == "taesd":
        from diffusers import AutoencoderTiny

        torch.manual_seed(0)
        sizes = {
            "encoder_block_out_channels": (8, 8),
            "decoder_block_out_channels": (8, 8),
            "num_encoder_blocks": (1, 1),
            "num_decoder_blocks": (1, 1),
        }
        AutoencoderTiny(**sizes).save_pretrained(decoder := str(tmp_path))
    monkeypatch.setattr(relative, "_DAMPING", 1)  # this and muted colour bend the gradient on purpose
    monkeypatch.setitem(recipes.RECIPES, "steer", replace(recipes.RECIPES["steer"], colour_kept=1))
    guide = make_guide(vae=decoder and tiny_vae(), decoder=decoder, loss=loss)
    x0 = 0.4 * noise(2, 4 if decoder else 3, 12, 12).to(guide.device)
    gradient = guide.rule.read(call_at(guide, x0)).gradient
    size = gradient.flatten(1).norm(dim=1)
    direction = 0.02 * gradient / size[:, None, None, None]
    above, below = (guide.rule.read(call_at(guide, x0 + sign * direction)).losses for sign in (1, -1))
    assert torch.allclose((below - above) / 0.04, size, rtol=0.05)


def test_a_step_moves_x_by_its_share_of_the_noise_and_so_does_its_control(make_guide):
    guided, control = (
        shift_of(make_guide(loss="cosine", strength=0.05, colour=0, control=c), 0.3) for c in (False, True)
    )
    for shift in (guided, control):
        move = (1 - 0.1 / 0.3) * shift
        assert torch.allclose(spectrum.rms(move), torch.tensor(0.1 * 0.05 * 0.58), rtol=0.05)
        assert shift.mean((2, 3)).abs().max() < 1e-6  # no tint
    assert torch.cosine_similarity(guided.flatten(1), control.flatten(1)).abs().max() < 0.4


@given(seed=st.integers(0, 99), height=st.integers(4, 40), width=st.integers(4, 40), size=st.floats(0.01, 3))
def test_no_move_adds_power(seed, height, width, size):
    x, push = noise(2, 1, 3, height, width, seed=seed)
    moved = x + spectrum.keep_power(x, size * push.cumsum(2), torch.full((3,), 3**-0.5))
    for part in (lambda values: values, lambda values: values.mean(1, keepdim=True)):
        assert part(moved).var((2, 3)).sum().item() == pytest.approx(part(x).var((2, 3)).sum().item(), rel=1e-3)


def test_steering_pulls_the_mean_colour_toward_the_class_unless_colour_is_off(make_guide):
    assert shift_of(make_guide(), x0=0 * X0).mean((2, 3)).argmax(1).tolist() == [0, 2]  # red and blue
    assert shift_of(make_guide(colour=0)).mean((2, 3)).abs().max() < 1e-6


def test_a_call_depends_on_its_seed_and_level_alone(make_guide):
    guide, state = make_guide(), torch.get_rng_state()
    guided, x = guide.begin(SEEDS, SIGMAS), X0 + NOISE
    first = guided(x, X0, 1.0)
    guided(x, X0, 0.6)
    with torch.inference_mode():
        assert torch.equal(guided(x.clone(), X0.clone(), torch.ones(2)), first)
    assert torch.allclose(guide.begin([1], SIGMAS)(x[1:], X0[1:], 1.0), first[1:], atol=1e-4)
    assert torch.equal(state, torch.get_rng_state()) and not torch.equal(first, X0)


@pytest.mark.parametrize(
    ("options", "aim"),
    [
        ({"classes": ()}, "refine"),
        ({"classes": "red"}, "steer"),
        ({"classes": (), "target": "red"}, "steer"),
        ({"classes": "red", "target": "nearest"}, "refine"),
        ({"classes": "red", "conditioned": True}, "refine"),
        ({"classes": (), "prototypes": [picture(0)]}, "resemble"),
        ({"classes": (), "target": [picture(0, 50)]}, "resemble"),
        ({"classes": "red", "aim": "refine"}, "refine"),
    ],
)
def test_the_aim(make_guide, options, aim):
    guide = make_guide(**options)
    assert guide.wanted.aim == aim and guide.wanted.strength == recipes.RECIPES[aim].strength


def guided_levels(guide, sigmas=SIGMAS, side=16):
    guided, x0 = guide.begin([0], sigmas), noise(1, 3, side, side)
    return [sigma for sigma in sigmas[:-1] if guided(x0, x0, sigma) is not x0]


def test_the_window_follows_the_aim_the_size_and_the_user(make_guide):
    assert guided_levels(make_guide(aim="refine")) == [3, 1, 0.6, 0.3]
    assert guided_levels(make_guide(aim="refine"), side=128) == [10, 3, 1, 0.6]
    assert guided_levels(make_guide(window=(0.3, 1))) == [1, 0.6]
    assert guided_levels(make_guide(rule="eq10")) == SIGMAS[:-1]
    assert guided_levels(make_guide(rule="eq10", aim="refine")) == [3, 1, 0.6, 0.3]


def test_the_last_step_is_left_alone_and_stages_add_up_to_the_whole(make_guide, caplog):
    assert guided_levels(make_guide(), [14.6, 4, 1.6, 0.7, 0]) == [14.6, 4, 1.6]
    guide = make_guide(aim="refine")
    for cut in range(1, len(SIGMAS) - 1):
        assert guided_levels(guide, SIGMAS[: cut + 1]) + guided_levels(guide, SIGMAS[cut:]) == guided_levels(guide)
    assert "leaves this pass unguided" in caplog.text
    with pytest.raises(repg.RepgError, match="1 step cannot be guided"):
        guided_levels(guide, [14.6, 0])


@given(steps=st.integers(12, 200), rho=st.floats(3, 9))
def test_step_lengths_add_up_to_the_window_at_any_count(steps, rho):
    sigmas = [*np.linspace(80 ** (1 / rho), 0.03 ** (1 / rho), steps) ** rho, 0]
    guided = Schedule(sigmas).guided_steps((0.1, 8), EVERYWHERE, leaves_last=True, widens=True)
    assert sum(step.span for step in guided.values()) == pytest.approx(math.log(80), abs=0.11)


def test_a_recipe_changes_only_with_its_revision():
    """Otherwise a resumed run would mix two recipes. Raise Relative.revision, and then note both here."""
    assert (relative.Relative.revision, digest(recipes.RECIPES, recipes.STEER_FROM_LAYOUT)) == (2, "ed91889ba6b71853")


@pytest.mark.parametrize("kind", ["tensor", "picture"])
def test_a_mask_confines_the_shift(make_guide, kind):
    mask = torch.zeros(33, 47).index_fill(1, torch.arange(12), 1)
    masked = shift_of(make_guide(mask=mask if kind == "tensor" else (255 * mask).byte().numpy()[None]))
    assert not masked[..., 7:].any() and torch.allclose(masked[..., :2], shift_of(make_guide())[..., :2], atol=0.02)


def test_negatives_are_the_rivals_and_are_embedded_to_suit(make_guide):
    guide, features = make_guide(rule="eq10", negatives=[picture(0, 100)]), noise(2, 64)
    objective, chosen = guide.rule.objective, torch.tensor([0, 4])
    own = torch.cosine_similarity(features, guide.bank.prototypes[chosen])
    expected = (1 + (torch.cosine_similarity(features, guide.wanted.negatives.prototypes) - own).exp()).log()
    losses = objective.losses(objective.embed(features.to(guide.device)), chosen.to(guide.device))
    assert torch.allclose(losses.to(expected), expected, atol=1e-5)


def test_refining_eases_off_as_an_image_nears_the_bank(make_guide, tiny):
    bank = repg.load_bank(tiny.bank)
    arrived, far = (make_guide((), replace(bank, nearness=torch.tensor([mean, 0.02]))) for mean in (-1.0, 1.0))
    assert shift_of(arrived).abs().max() < 1e-6 and shift_of(far).std() > 0.01


@pytest.mark.parametrize("options", [{"k": 1}, {"select": "mean"}])
def test_a_small_bank_with_one_prototype_a_class_still_refines(make_guide, tiny, options):
    assert shift_of(make_guide((), tiny.images, **options)).std((1, 2, 3)).min() > 1e-3


@pytest.mark.parametrize("select", ["closest", "random", "mean", "kmeans"])
@pytest.mark.parametrize("photos", [1, 3])
def test_resembling_lowers_its_loss_and_takes_the_photos_colour(make_guide, select, photos):
    red = [picture(seed, tint=(110, 0, 0)) for seed in range(photos)]
    guide = make_guide((), red, select=select, strength=0.02, colour=0)
    before, after = (guide.rule.read(call_at(guide, x0)).losses for x0 in (X0, X0 + shift_of(guide)))
    assert (after < before).all() and guide.wanted.loss == "cosine"
    assert shift_of(make_guide((), red, select=select)).mean((2, 3)).argmax(1).tolist() == [0, 0]


def test_photos_can_be_weighted_and_masked(make_guide):
    photos = [picture(0, tint=tint) for tint in ((110, 0, 0), (0, 110, 0), (0, 0, 110))]
    guide = make_guide((), photos, photo_weights="3,0,1")
    drawn = guide.bank.looks[guide.begin(range(400), SIGMAS).targets.prototypes.cpu(), 0].argmax(1)
    assert drawn.bincount().tolist() == pytest.approx([300, 0, 100], abs=25)
    both, right = np.concatenate([photos[0], photos[2]], 1), np.repeat([[0, 255]], 16, 1).repeat(16, 0).astype("uint8")
    for masked in (
        {"prototypes": [both], "photo_masks": [right]},
        {"prototypes": [Image.fromarray(np.dstack([both, right]))], "photo_masks": "alpha"},
    ):
        assert torch.allclose(
            make_guide((), **masked).bank.prototypes, make_guide((), photos[2]).bank.prototypes, atol=0.02
        )


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda make: make(strenght=1), "no option 'strenght'"),
        (lambda make: make(prototypes=3), "Cannot take images"),
        (lambda make: make(mask=torch.zeros(4, 4)), "mask is empty"),
        (lambda make: make(loss=3), "loss must be"),
        (lambda make: make(vae=3), "cannot guide through"),
        (lambda make: make(loss="cosine", negatives=[picture(0)]), "negatives"),
        (lambda make: make(photo_weights="1,2"), "finished bank"),
        (lambda make: make((), [picture(0)], photo_weights="1,2"), "2 weights for 1 photos"),
        (lambda make: make().begin([0], SIGMAS[::-1]), "falling schedule"),
        (lambda make: make().begin(5, SIGMAS), "whole numbers"),
        (lambda make: make().begin([-1], SIGMAS), "whole numbers"),
        (lambda make: make().begin([0], SIGMAS).finish(), "never called"),
        (lambda make: shift_of(make(), seeds=[0]), "an image for each seed"),
        (lambda make: shift_of(make(), x0=noise(2, 4, 8, 8)), "its `vae`"),
        (lambda make: shift_of(make(loss=lambda features, targets: features.sum())), "one differentiable value"),
    ],
)
def test_misuse_is_named(make_guide, misuse, message):
    with pytest.raises(repg.RepgError, match=message):
        misuse(make_guide)
