"""The guidance nodes in a live ComfyUI, over HTTP."""

import json
import re
import shutil
import time

import diffusers
import numpy as np
import pytest
import torch
from comfy_client import Node, NodeFailed, cifar_images, guidance, sampler
from graph_parts import BANK, GAUSSIAN, SD, SD_VAE, change, draw, from_folder, left_mask, solid_mask
from helpers import ROOT, judged_accuracy

import repg

pytestmark = [pytest.mark.comfy, pytest.mark.slow]

WAN_VAE = Node("TinyVae")[0]


def test_the_core_is_not_installed_and_every_node_has_help(comfy):
    assert comfy.run(Node("Inspect"))["installed"] == [False]
    nodes = {name: node for name, node in json.loads(comfy.request("/object_info")).items() if name.startswith("RepG")}
    assert len(nodes) == 15 and set(nodes) == {page.stem for page in (ROOT / "comfy_nodes/web/docs").iterdir()}
    for name, node in nodes.items():
        inputs = node["input"]["required"] | node["input"].get("optional", {})
        page = comfy.request(f"/extensions/repg-pack/docs/{name}.md").decode()
        assert node["description"] and all(
            details[1]["tooltip"] and f"`{key}`" in page for key, details in inputs.items()
        )


def test_real_cifar_images_land_in_their_class(comfy, data):
    images = comfy.images(cifar_images(7, 10, 15, "dpmpp_2m", "karras", class_name="all", aim="steer"))
    assert judged_accuracy(images, data) >= 0.6


def test_a_trained_dit_takes_its_class_and_guidance(comfy, data):
    loaded = Node("RepGLoadModel", name="denoisers/small-dit", batch_size=20)
    classes = Node("RepGClassConditioning", model=loaded[0], class_name="")
    bank = Node("RepGLoadPrototypes", bank="cifar10")[0]

    def drawn(model, positive, cfg):
        latent = sampler(model, positive, loaded[2], classes[1], steps=12, cfg=cfg, sampler_name="euler_ancestral")
        return Node("VAEDecode", samples=latent, vae=loaded[1])[0]

    def nearness_to_horses(model):
        """With no class given. Guidance sees through the fitted decoder, and this through the real VAE."""
        comfy.images(Node("RepGScore", images=drawn(model, classes[1], 1.0), prototypes=bank, class_name="horse")[0])
        return float(re.findall(r"Nearness (\S+);", comfy.log)[-1])

    assert judged_accuracy(comfy.images(drawn(loaded[0], classes[0], 2.0)), data) >= 0.25
    steered = guidance(loaded[0], bank, class_name="horse", aim="steer", vae=loaded[1])
    assert nearness_to_horses(steered) > nearness_to_horses(loaded[0]) + 0.03


def test_a_flow_model_predicts_as_in_the_core(comfy, tiny):
    folder = shutil.copytree(tiny.model, comfy.base / "models/repg/denoisers/flow")
    diffusers.FlowMatchEulerDiscreteScheduler().save_pretrained(folder / "scheduler")
    loaded = Node("RepGLoadModel", name="denoisers/flow", batch_size=2)
    unconditioned = Node("RepGClassConditioning", model=loaded[0], class_name="")[0]
    model, noise = repg.load_model(folder), torch.randn(2, 3, 16, 16, generator=torch.manual_seed(0))
    with torch.no_grad():
        expected = model(noise * model.sigmas[-1], model.sigmas[-1])
    assert np.allclose(comfy.latent(sampler(loaded[0], unconditioned, loaded[2], steps=1)), expected, atol=0.05)


@pytest.mark.parametrize(
    ("family", "shape", "options"),
    [
        ("sd", "2x4x6x9", {}),
        ("sd", "2x4x6x9", {"vae": SD_VAE}),
        ("sd", "2x4x3x4", {"vae": SD_VAE, "decoder": "full"}),
        ("sd-v", "1x4x8x8", {"aim": "steer", "class_name": "red"}),
        ("flux", "3x16x7x10", {"class_name": "all"}),
        ("wan", "2x16x1x6x8", {}),
        ("wan", "2x16x1x6x8", {"vae": WAN_VAE, "aim": "steer"}),
        ("wan", "2x16x1x6x8", {"vae": WAN_VAE, "decoder": "full"}),
    ],
)
def test_each_kind_of_model(comfy, family, shape, options):
    tiny = Node("TinyModel", family=family.removesuffix("-v"), shape=shape)
    model = (
        Node("ModelSamplingDiscrete", model=tiny[0], sampling="v_prediction", zsnr=False)[0]
        if family == "sd-v"
        else tiny[0]
    )
    plain = draw(comfy, model, tiny, steps=6)
    assert (change(draw(comfy, guidance(model, BANK, **options), tiny, steps=6), plain) > 1e-3).all()
    assert np.array_equal(draw(comfy, guidance(model, BANK, strength=0.0, **options), tiny, steps=6), plain)


def test_auto_takes_the_distilled_decoder_only_with_the_sd_vae(comfy):
    def auto_is_fitted(vae):
        models = (guidance(SD[0], BANK, aim="steer", vae=vae, decoder=name) for name in ("auto", "fitted"))
        return np.array_equal(*(draw(comfy, model) for model in models))

    assert not auto_is_fitted(SD_VAE) and auto_is_fitted(Node("TinyCheckpoint", family="sd")[2])


def test_a_real_taesd_decodes_for_guidance(comfy, data):
    if not (data.parent / "taef2").is_dir():
        pytest.skip("put madebyollin/taesd's taef2 files in a folder called taef2, beside REPG_TEST_DATA")
    shutil.copytree(data.parent / "taef2", comfy.base / "models/vae_approx", dirs_exist_ok=True)
    flux2, vae = Node("GaussianModel", shape="1x128x3x4", latent_format="Flux2"), Node("VAELoader", vae_name="taef2")[0]

    def drawn(**options):
        return draw(comfy, guidance(flux2[0], BANK, class_name="red", aim="steer", **options), flux2)

    # ComfyUI's own VAE from the same file must give the same gradient.
    taesd, plain = drawn(decoder="taesd"), draw(comfy, flux2[0], flux2)
    assert change(taesd, drawn(decoder="full", vae=vae)) < 0.01 * change(taesd, plain)
    assert change(taesd, drawn(decoder="preview")) > 0.1 * change(taesd, plain)


def test_advanced_inputs(comfy):
    plain, masked = (
        draw(comfy, model, GAUSSIAN)
        for model in (GAUSSIAN[0], guidance(GAUSSIAN[0], BANK, aim="steer", mask=left_mask(30, 71, 47)))
    )
    # The denoiser spreads a little of the change over the mask's edge.
    assert (change(masked[..., 20:26], plain[..., 20:26]) < 0.2 * change(masked[..., 2:10], plain[..., 2:10])).all()
    changes = [
        {},
        {"start_percent": 0.6},
        {"end_percent": 0.6},
        {"loss": "cosine"},
        {"temperature": 2.0},
        {"colour": 0.2},
        {"negative": from_folder("colours/green")},
    ]
    drawn = {draw(comfy, guidance(SD[0], BANK, aim="steer", **inputs), steps=8).tobytes() for inputs in changes}
    assert len(drawn) == len(changes)


def test_a_forced_cast_a_second_run_and_the_users_vae(comfy):
    vae = comfy.run(Node("Inspect", vae=SD_VAE))["vae"]
    small = Node("TinyModel", family="sd", shape="1x4x4x4")
    model = guidance(small[0], BANK, vae=SD_VAE, decoder="full")
    first = draw(comfy, model, small, steps=4)
    assert True in comfy.run(Node("Inspect", cast=True))["cast"]
    assert change(draw(comfy, model, small, steps=4, seed=1), first).all()
    assert np.array_equal(draw(comfy, model, small, steps=4), first)
    assert comfy.run(Node("Inspect", vae=SD_VAE))["vae"] == vae == [vae[0], False]


def test_cancelling(comfy):
    model = guidance(SD[0], BANK)
    job = comfy.queue(Node("Inspect", latent=sampler(model, SD[1], SD[2], steps=10_000)).graph)
    time.sleep(2)
    comfy.request("/interrupt", {})
    assert "execution_interrupted" in dict(comfy.wait(job)["status"]["messages"])
    comfy.request("/free", {"unload_models": True, "free_memory": True})
    assert change(draw(comfy, model), draw(comfy, SD[0])).all()


@pytest.mark.parametrize(
    ("family", "shape", "options", "message"),
    [
        ("wan", "1x16x3x4x4", {}, "KSampler: .*WAN21 latent is video"),
        ("sd-audio", "1x4x8x8", {}, "RepGGuidance: .*ACEAudio"),
        ("sd", "1x4x8x8", {"class_name": "gren"}, "RepGGuidance: .*Did you mean 'green'"),
        ("sd", "1x4x8x8", {"start_percent": 0.9, "end_percent": 0.1}, "RepGGuidanceAdvanced: No sampling step"),
        ("sd", "1x4x8x8", {"start_percent": 0.5, "end_percent": 0.51}, "between start_percent and end_percent"),
        ("sd", "1x4x8x8", {"decoder": "taesd"}, "no taesd_decoder file in ComfyUI's models/vae_approx"),
        ("wan", "1x16x1x4x4", {"decoder": "taesd"}, "no TAESD for images"),
        ("sd", "1x4x8x8", {"negative": Node("RepGLoadPrototypes", bank="cifar10")[0]}, "Advanced: .*does not fit"),
        ("sd", "1x4x8x8", {"decoder": "full"}, "needs the model's VAE"),
        ("sd", "1x4x8x8", {"mask": solid_mask(0.0, 8, 8)}, "mask is empty"),
        ("flux", "1x16x8x8", {"vae": SD_VAE}, "VAE has 4 channels"),
    ],
)
def test_it_never_silently_does_nothing(comfy, family, shape, options, message):
    tiny = Node("TinyModel", family=family, shape=shape)
    with pytest.raises(NodeFailed, match=message):
        draw(comfy, guidance(tiny[0], BANK, **options), tiny)
