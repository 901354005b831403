"""The guide's ways from a latent to a picture."""

import numpy as np
import pytest
import torch
from helpers import noise, tiny_vae

import repg
from repg.guidance import Decoder
from repg.guidance.distilled_decoder import distilled_if_it_fits
from repg.guidance.vae_decoders import decoder_for
from repg.models import Vae

CPU = repg.Hardware.choose("cpu", "float32")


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


@pytest.mark.slow
def test_cheap_decoders_resemble_the_real_vae_and_are_cached(data, monkeypatch):
    hardware = repg.Hardware.choose("cpu")
    vae = Vae.load("stabilityai/sd-vae-ft-mse", None, hardware)
    photos = repg.open_images(data / "imagenet-1-per-class.zip")
    images = (
        torch.stack([torch.tensor(np.array(photos.read(i).resize((128, 128)))) for i in (207, 555)]).permute(0, 3, 1, 2)
        / 127.5
        - 1
    )
    latents = vae.encode(images)
    fitted, default = (decoder_for(vae, name, hardware) for name in ("fitted", None))
    fitted_error, default_error = ((decoder(latents) - images).square().mean() for decoder in (fitted, default))
    assert fitted_error < 0.35 * images.var() and default_error < 0.7 * fitted_error
    even = noise(8, 4, 1, 1).expand(-1, -1, 8, 8)
    assert fitted(even).std((2, 3)).mean() < 0.014, "a grid pattern shows"
    other_latents = Decoder(lambda latents: fitted(latents[:, [0, 2, 1, 3]]))
    assert distilled_if_it_fits(other_latents, 4) is other_latents
    monkeypatch.setattr(Vae, "encode", None)
    assert torch.equal(decoder_for(vae, None, hardware)(latents), default(latents))
