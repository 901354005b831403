"""A user's own denoiser, VAE, encoder and loss."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import pixels, tiny_vae
from torch import nn

import repg
from repg import RepgError


def gaussian(x, sigma, labels):
    mean = 0 if labels is None else 0.3 * (2 * F.one_hot(labels, x.shape[1])[..., None, None] - 1)
    return mean + (x - mean) * 0.1 / (0.1 + sigma**2)


def test_a_plain_function_is_sampled_with_its_labels_guided_and_compared(tiny, tmp_path):
    model = repg.Model(gaussian, (3, 16, 16), classes=["red", "green", "blue"])
    plain, guided = (row.run for row in repg.compare(tiny.settings(pixel=model, aim="steer"), [], tmp_path).rows)
    assert pixels(plain).mean((1, 2)).argmax(1).tolist() == [0, 1, 2, 0] and plain.settings["model"] == "gaussian"
    assert np.abs(pixels(guided) - pixels(plain)).mean() > 1


@pytest.mark.parametrize("vae", [tiny_vae(), lambda latents: F.interpolate(latents[:, :3], scale_factor=2)])
def test_with_a_vae(tiny, tmp_path, vae):
    settings = tiny.settings(pixel=None, latent=repg.Model(gaussian, (4, 8, 8), vae=vae), classes="red")
    plain, guided = (pixels(row.run) for row in repg.compare(settings, [], tmp_path).rows)
    assert guided.shape == (4, 16, 16, 3) and np.abs(guided - plain).mean() > 0.5


def test_a_wrapper_is_a_method_and_a_changed_one_is_another_run(tiny, tmp_path):
    model = repg.load_model(tiny.model, hardware=repg.Hardware.choose(precision="float32"))

    def sample(scale, folder):
        wrapped = model.with_denoiser(lambda x, sigma, labels: scale * model(x, sigma, labels), "scaled")
        return pixels(repg.sample(tiny.settings(pixel=wrapped, strength=0), tmp_path / folder))

    plain = pixels(repg.sample(tiny.settings(strength=0), tmp_path / "plain"))
    assert np.array_equal(sample(1, "same"), plain) and sample(0.5, "half").std() < 0.6 * plain.std()
    with pytest.raises(RepgError, match="other settings"):
        sample(0.6, "half")


def test_an_encoder_module_and_a_loss(tiny, tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.InstanceNorm2d(3), nn.Conv2d(3, 8, 1), nn.AdaptiveAvgPool2d((4, 1)), nn.Flatten())
    repg.build_bank(tiny.images, module, size=16, k=1).save(bank := tmp_path / "own.safetensors")

    def nearness(name, loss):
        model = repg.Model(gaussian, (3, 16, 16))
        settings = tiny.settings(pixel=model, prototypes=bank, encoder=module, classes="red", loss=loss, colour=0)
        images = repg.sample(settings, tmp_path / name)
        return repg.similarity(images, repg.load_bank(bank), repg.load_encoder(module, 16), "red").mean()

    assert nearness("toward", lambda a, b: -(a * b).sum(1)) > nearness("away", lambda a, b: (a * b).sum(1)) + 0.1
    assert module.training and module[1].weight.requires_grad
    with pytest.raises(RepgError, match="Pass that as `encoder`"):
        repg.Guide(bank)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: repg.sample(repg.Settings(pixel=gaussian)), r"repg\.Model"),
        (lambda: repg.sample(gaussian), r"repg\.Settings"),
        (lambda: repg.sample(repg.Settings(pixel=repg.Model(lambda *_: 1, (3, 4, 4)))), "predicted x0"),
        (lambda: repg.Model(gaussian, 32), "channels, height, width"),
        (lambda: repg.Model(gaussian, (3, 4, 4), sigmas=(80, 0)), "rising"),
        (lambda: repg.load_encoder(len), "not an encoder"),
        (lambda: repg.load_bank(None), "does not name a bank"),
        (lambda: repg.Settings(prompt=3), "cannot be"),
        (lambda: repg.Settings(prompt=[["a", "b"]]), "list of texts"),
        (lambda: repg.Model(gaussian, (3, 4, 4), flow_shift=0), "above 0"),
        (lambda: repg.Settings(seeds=[0.5]), "cannot be"),
        (lambda: repg.guided(gaussian, "cifar10").__enter__(), "not a diffusers pipeline"),
    ],
)
def test_what_cannot_be_taken_is_named(misuse, message):
    with pytest.raises(RepgError, match=message):
        misuse()
