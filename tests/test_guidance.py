"""Losses, rules and baselines on cases worked by hand; gradients against finite differences."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import TINY_ENCODER, pixels, tiny_vae

import repg
from repg.guidance import PIXELS, Guide, Targets, recipe_for, rules
from repg.guidance.losses import contrastive_loss, cosine_loss, doubt
from repg.models import Prediction, Vae
from repg.models.schedules import linear_schedule
from repg.sampling.classifier_guidance import ClassifierGuidance, entropy_factor, progressive_weights, without_conflicts
from repg.sampling.sampler import State
from repg.sampling.steps import plan_steps
from repg.sampling.vae_decoders import decoder_for

CPU = repg.Hardware.choose("cpu", "float32")
TARGETS = Targets.draw([0, 1], [2, 0], 3, CPU.device)


@pytest.fixture
def make_guide(tiny):
    encoder = repg.load_encoder(TINY_ENCODER, 32, tiny.weights, CPU)

    def make(decoder=PIXELS, bank=None, negatives=None, **settings):
        return Guide(
            bank or repg.load_bank(tiny.bank),
            encoder,
            recipe_for(repg.Settings(**settings), "steer"),
            decoder,
            negatives,
        )

    return make


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def image(*values):
    return torch.tensor(values, dtype=torch.float32).reshape(1, 1, 1, -1)


def test_losses():
    similarity, target = torch.tensor([[0.9, 0.5, 0.1, -0.3]]), torch.tensor([1])
    rivals = torch.tensor([[False, False, True, True]])  # the first is the target's class-mate
    expected = -math.log(math.exp(1.0) / (math.exp(1.0) + math.exp(0.2) + math.exp(-0.6)))
    assert contrastive_loss(similarity, target, rivals, 0.5).item() == pytest.approx(expected)
    assert cosine_loss(similarity, target).item() == -0.5


def test_rules():
    gradient = image(1, -7)  # its root mean square is 5
    assert torch.allclose(rules.eq10(gradient, 3), image(3, -21))
    assert torch.allclose(0.25 * rules.authors(gradient, 10, variance=0.02, x0_weight=0.25), image(0.2, -1.4))
    both = torch.cat([gradient, 1e-25 * gradient])
    assert torch.allclose(rules.relative(both, 0.1, sigma=2), image(0.04, -0.28).expand(2, 1, 1, 2))


def test_guide_loss_is_eq_13_on_the_banks_raw_features(make_guide, tiny):
    bank, features = repg.load_bank(tiny.bank), noise(2, tiny.encoder.width)
    losses, _ = make_guide(rule="eq10", temperature=2).loss(features, TARGETS)
    for feature, label, pick, loss in zip(features, TARGETS.classes, TARGETS.pick, losses, strict=True):
        terms = (torch.cosine_similarity(feature[None], bank.prototypes) / 2).exp()
        own = terms[bank.labels == label][int(pick * 3)]
        assert loss.item() == pytest.approx(-math.log(own / (own + terms[bank.labels != label].sum())), rel=1e-5)


@pytest.mark.parametrize("loss", ["contrastive", "cosine"])
@pytest.mark.parametrize("rule", ["eq10", "relative"])
@pytest.mark.parametrize("decoder", [None, "fitted", "full", "taesd"])
def test_gradient_against_finite_differences(make_guide, tmp_path, decoder, rule, loss):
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
    guide = make_guide(decoder_for(decoder and Vae(tiny_vae()), decoder, CPU), rule=rule, loss=loss)
    guide.recipe = replace(guide.recipe, damping=1, colour_kept=1)  # these two bend the gradient on purpose
    x0 = 0.4 * noise(2, 4 if decoder else 3, 12, 12)
    gradient = guide.gradient(x0, 1.0, TARGETS)[0]
    size = gradient.flatten(1).norm(dim=1)
    direction = 0.02 * gradient / size[:, None, None, None]
    above, below = (guide.gradient(x0 + sign * direction, 1.0, TARGETS)[1] for sign in (1, -1))
    assert torch.allclose((below - above) / 0.04, size, rtol=0.05)


def test_authors_gradient_is_taken_at_the_normalised_image(make_guide):
    x0 = noise(2, 3, 16, 16)
    plain = make_guide(rule="eq10", strength=1).shift(x0, 1.0, TARGETS)
    theirs = make_guide(rule="authors", strength=10).shift(x0, 1.0, TARGETS, (0.02, 0.25))
    std = torch.tensor(make_guide().encoder.spec.std)[:, None, None]
    assert torch.allclose(0.25 * theirs, 0.02 * 10 * 2 * std * plain, rtol=1e-3, atol=1e-9)


def test_relative_step_size_and_its_control(make_guide):
    x0, steps = noise(2, 3, 16, 16), []
    for control in (False, True):
        guide = make_guide(loss="cosine", aim="refine", strength=0.1, control=control)
        steps.append(guide.shift(x0, 2.0, TARGETS))
        assert torch.allclose(rules.rms(steps[-1]), torch.tensor(0.2))
        assert steps[-1].mean((2, 3)).abs().max() < 1e-6  # no tint
    assert torch.cosine_similarity(steps[0].flatten(1), steps[1].flatten(1)).abs().max() < 0.4


def test_steering_pulls_the_mean_colour_toward_the_class(make_guide):
    shift = make_guide().shift(torch.zeros(2, 3, 16, 16), 1.0, TARGETS)
    assert shift.mean((2, 3)).argmax(1).tolist() == [0, 2]  # red and blue


def test_guide_is_stateless_and_leaves_global_randomness_alone(make_guide):
    guide, x0, state = make_guide(), noise(2, 3, 16, 16), torch.get_rng_state()
    first = guide.shift(x0, 1.0, TARGETS)
    guide.shift(x0, 0.5, TARGETS)
    with torch.inference_mode():
        assert torch.equal(guide.shift(x0.clone(), 1.0, TARGETS), first)
    assert torch.allclose(guide.shift(x0[1:], 1.0, TARGETS[1:]), first[1:], atol=1e-4)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("select", ["closest", "random", "mean", "kmeans"])
@pytest.mark.parametrize("photos", [1, 3])
def test_a_bank_of_one_class_raises_similarity(make_guide, tiny, select, photos):
    red = repg.open_images(tiny.images / "red")
    bank = repg.build_bank(repg.ImageArray(pixels(red)[:photos].astype("uint8")), tiny.encoder, select=select)
    guide, x0, targets = (
        make_guide(bank=bank, aim="refine", strength=0.02),
        0.3 * noise(2, 3, 16, 16),
        Targets.draw([0, 1], None, 1, CPU.device),
    )
    before, after = (guide.gradient(x, 1.0, targets)[1] for x in (x0, x0 + guide.shift(x0, 1.0, targets)))
    assert (after < before).all()


def test_negatives_are_the_rivals(make_guide, tiny):
    negatives, features = repg.build_bank(tiny.images / "green", tiny.encoder, k=1), noise(2, tiny.encoder.width)
    guide = make_guide(rule="eq10", negatives=negatives)
    own = -make_guide(rule="eq10", loss="cosine").loss(features, TARGETS)[0]
    expected = (1 + (torch.cosine_similarity(features, negatives.prototypes) - own).exp()).log()
    assert torch.allclose(guide.loss(features, TARGETS)[0], expected.double(), atol=1e-5)


def test_full_decoder_stores_little_and_leaves_the_vae_alone():
    vae, stored = Vae(tiny_vae()), []

    def saved_by(decode):
        stored.clear()
        with torch.autograd.graph.saved_tensors_hooks(lambda t: stored.append(t.numel()) or t, lambda t: t):
            decode(noise(1, 4, 32, 32).requires_grad_())
        return sum(stored)

    before = saved_by(vae.decode)
    assert saved_by(decoder_for(vae, "full", CPU)) < before / 3
    assert saved_by(vae.decode) == before


def test_fitted_decoder_resembles_the_real_vae_and_is_cached(data, monkeypatch):
    hardware = repg.Hardware.choose("cpu")
    vae = Vae.load("stabilityai/sd-vae-ft-mse", None, hardware)
    photos = repg.open_images(data / "imagenet-1-per-class.zip")
    images = (
        torch.stack([torch.tensor(np.array(photos.read(i).resize((128, 128)))) for i in (207, 555)]).permute(0, 3, 1, 2)
        / 127.5
        - 1
    )
    latents = vae.encode(images)
    decoded = decoder_for(vae, None, hardware)(latents)
    assert (decoded - images).square().mean() < 0.35 * images.var()
    even = noise(8, 4, 1, 1).expand(-1, -1, 8, 8)
    assert decoder_for(vae, None, hardware)(even).std((2, 3)).mean() < 0.014, "a grid pattern shows"
    monkeypatch.setattr(Vae, "encode", None)
    assert torch.equal(decoder_for(vae, None, hardware)(latents), decoded)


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
    step, x = plan_steps(linear_schedule(1000), [500, 400], sampler)[0], image(0, 0)
    guidance = ClassifierGuidance(lambda x, t: x.flatten(1), scale=3)  # the gradient of log p(0) is (0.5, -0.5)
    shift = guidance(torch.tensor([0]), State(step, x, Prediction(x), 0.1, x))
    if sampler == "ddpm":
        assert torch.allclose(step.x0_weight * shift, image(0.15, -0.15))
    else:
        assert torch.allclose(-shift / step.sigma, -((1 - step.abar) ** 0.5) * image(1.5, -1.5))


def test_doubt_counts_each_rival_class_once():
    target, rivals = torch.tensor([0]), torch.tensor([[False, True, True, True]])
    loss = contrastive_loss(torch.tensor([[math.log(4), 0, 0, 0]]), target, rivals, 1)
    assert doubt(loss, rivals_per_class=3).item() == pytest.approx(1 / 5)
