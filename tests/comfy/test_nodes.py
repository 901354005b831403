"""The pack in a live ComfyUI, over HTTP."""

import json
import time

import numpy as np
import pytest
from comfy_client import Node, NodeFailed, cifar_images, guidance, sampler
from helpers import ROOT, judged_accuracy, picture

import repg

pytestmark = pytest.mark.comfy

ENCODER = Node("RepGLoadEncoder", name="dinov2-small", other_name="timm:test_vit", weights="encoders/tiny.pt", size=32)[
    0
]
BANK = Node("RepGLoadPrototypes", bank="tiny.safetensors", encoder=ENCODER)[0]
SD_VAE, WAN_VAE = Node("VAELoader", vae_name="sd.safetensors")[0], Node("TinyVae")[0]
SD = Node("TinyModel", family="sd", shape="2x4x6x9")


def draw(comfy, model, tiny=SD, **options):
    return comfy.latent(sampler(model, tiny[1], tiny[2], **options))


def change(a, b):
    """For each image."""
    return np.abs(a - b).reshape(len(a), -1).mean(1)


def from_folder(name, **changes):
    return Node("RepGPrototypesFromFolder", folder=name, k=3, select="kmeans", encoder=ENCODER, **changes)[0]


def test_the_core_is_not_installed_and_every_node_has_help(comfy):
    assert comfy.run(Node("Inspect"))["installed"] == [False]
    nodes = {name: node for name, node in json.loads(comfy.request("/object_info")).items() if name.startswith("RepG")}
    assert len(nodes) == 13 and set(nodes) == {page.stem for page in (ROOT / "comfy_nodes/web/docs").iterdir()}
    for name, node in nodes.items():
        inputs = node["input"]["required"] | node["input"].get("optional", {})
        page = comfy.request(f"/extensions/repg-pack/docs/{name}.md").decode()
        assert node["description"] and all(
            details[1]["tooltip"] and f"`{key}`" in page for key, details in inputs.items()
        )


def test_real_cifar_images_land_in_their_class(comfy, data):
    images = comfy.images(cifar_images(seed=7, count=20, class_name="all", aim="steer"))
    assert judged_accuracy(images, data) >= 0.7


def test_a_trained_dit_takes_its_class_and_guidance(comfy, data):
    loaded = Node("RepGLoadModel", name="denoisers/small-dit", batch_size=30)
    classes, bank = (
        Node("RepGClassConditioning", model=loaded[0], class_name=""),
        Node("RepGLoadPrototypes", bank="cifar10")[0],
    )

    def accuracy(model):
        latent = sampler(model, classes[0], loaded[2], classes[1], steps=20, cfg=2.0, sampler_name="euler_ancestral")
        return judged_accuracy(comfy.images(Node("VAEDecode", samples=latent, vae=loaded[1])[0]), data)

    assert (
        0.25 <= accuracy(loaded[0]) < accuracy(guidance(loaded[0], bank, class_name="all", aim="steer", vae=loaded[1]))
    )


@pytest.mark.parametrize(
    ("family", "shape", "options"),
    [
        ("sd", "2x4x6x9", {}),
        ("sd", "2x4x6x9", {"vae": SD_VAE}),
        ("sd", "2x4x6x9", {"vae": SD_VAE, "decoder": "full"}),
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


def test_every_stock_sampler(comfy):
    names = json.loads(comfy.request("/object_info/KSampler"))["KSampler"]["input"]["required"]["sampler_name"][0]
    guided = guidance(SD[0], BANK, strength=0.3)
    assert len(names) > 40
    for name in names:
        assert (change(*(draw(comfy, model, sampler_name=name) for model in (guided, SD[0]))) > 1e-4).all(), name


def test_img2img_and_chains(comfy):
    start, guided = sampler(SD[0], SD[1], SD[2]), guidance(SD[0], BANK)
    for denoise in (0.5, 0.01):
        assert change(*(comfy.latent(sampler(model, SD[1], start, denoise=denoise)) for model in (guided, SD[0]))).all()

    def rescaled(model):
        return Node("RescaleCFG", model=model, multiplier=0.7)[0]

    once, other_order = (draw(comfy, m, cfg=3.0) for m in (rescaled(guided), guidance(rescaled(SD[0]), BANK)))
    assert np.array_equal(once, other_order) and change(once, draw(comfy, rescaled(SD[0]), cfg=3.0)).all()
    assert change(draw(comfy, guidance(guided, BANK, class_name="red")), draw(comfy, guided)).all()


def test_advanced_inputs(comfy):
    plain, guided = draw(comfy, SD[0], steps=1), draw(comfy, guidance(SD[0], BANK), steps=1)
    left = Node("SolidMask", value=1.0, width=15, height=47)[0]
    mask = Node(
        "MaskComposite",
        destination=Node("SolidMask", value=0.0, width=71, height=47)[0],
        source=left,
        x=0,
        y=0,
        operation="add",
    )[0]
    masked = draw(comfy, guidance(SD[0], BANK, mask=mask), steps=1)
    assert np.array_equal(masked[..., 5:], plain[..., 5:]) and np.allclose(
        masked[..., 0], guided[..., 0], rtol=0.05, atol=0.5
    )
    changes = [
        {},
        {"start_percent": 0.6},
        {"end_percent": 0.6},
        {"loss": "cosine"},
        {"temperature": 2.0},
        {"negative": from_folder("colours/green")},
    ]
    assert len({draw(comfy, guidance(SD[0], BANK, **inputs), steps=8).tobytes() for inputs in changes}) == len(changes)


def test_a_forced_cast_a_second_run_and_the_users_vae(comfy):
    vae = comfy.run(Node("Inspect", vae=SD_VAE))["vae"]
    model = guidance(SD[0], BANK, vae=SD_VAE, decoder="full")
    first = draw(comfy, model, steps=2)
    assert True in comfy.run(Node("Inspect", cast=True))["cast"]
    assert change(draw(comfy, model, steps=2, seed=1), first).all()
    assert np.array_equal(draw(comfy, model, steps=2), first)
    assert comfy.run(Node("Inspect", vae=SD_VAE))["vae"] == vae == [vae[0], False]


def test_cancelling(comfy):
    model = guidance(SD[0], BANK)
    job = comfy.queue(Node("Inspect", latent=sampler(model, SD[1], SD[2], steps=10_000)))
    time.sleep(2)
    comfy.request("/interrupt", {})
    assert "execution_interrupted" in dict(comfy.wait(job)["status"]["messages"])
    comfy.request("/free", {"unload_models": True, "free_memory": True})
    assert change(draw(comfy, model), draw(comfy, SD[0])).all()


@pytest.mark.parametrize(
    ("family", "shape", "options", "message"),
    [
        ("wan", "1x16x3x4x4", {}, "WAN21 latent is video"),
        ("sd-audio", "1x4x8x8", {}, "ACEAudio"),
        ("sd", "1x4x8x8", {"class_name": "gren"}, "Did you mean 'green'"),
        ("sd", "1x4x8x8", {"start_percent": 0.9, "end_percent": 0.1}, "No sampling step"),
        ("sd", "1x4x8x8", {"decoder": "full"}, "needs the model's VAE"),
        ("sd", "1x4x8x8", {"mask": Node("SolidMask", value=0.0, width=8, height=8)[0]}, "mask is empty"),
        ("flux", "1x16x8x8", {"vae": SD_VAE}, "VAE has 4 channels"),
    ],
)
def test_it_never_silently_does_nothing(comfy, family, shape, options, message):
    tiny = Node("TinyModel", family=family, shape=shape)
    with pytest.raises(NodeFailed, match=message):
        draw(comfy, guidance(tiny[0], BANK, **options), tiny)


def test_banks_are_the_command_lines_files(comfy, tiny, tiny_clip):
    def saved(prototypes):
        name = comfy.run(Node("RepGSavePrototypes", prototypes=prototypes, name="mine", thumbnails=True))["text"][0]
        return name, repg.load_bank(comfy.base / "models/repg" / name)

    name, bank = saved(from_folder("colours"))
    expected = repg.load_bank(tiny.bank)
    assert name == "mine.safetensors" and bank.classes == expected.classes and bank.encoder == expected.encoder
    assert np.allclose(bank.pool, expected.pool, atol=0.1)  # the server may work in 16 bits

    photo = Node("LoadImage", image="example.png")[0]
    one = Node("RepGPrototypesFromImages", images=photo, class_name="photo", k=3, select="kmeans", encoder=ENCODER)[0]
    both = Node("RepGCombinePrototypes", first=BANK, second=one)[0]
    name, bank = saved(both)
    assert name == "mine-2.safetensors" and bank.classes == ("blue", "green", "red", "photo")
    assert comfy.images(Node("RepGPreviewPrototypes", prototypes=both)[0]).shape[1] == 4 * 66 - 2

    clip = Node("RepGLoadEncoder", name="clip", other_name=tiny_clip[0], weights="encoders/clip.pt", size=0)[0]
    words = Node("RepGPrototypesFromText", text="a fox\n\na wolf\n", encoder=clip)[0]
    assert (
        "a fox, a wolf"
        in comfy.run(Node("Inspect", text=Node("RepGPreviewPrototypes", prototypes=words)[1]))["text"][0]
    )


def test_a_changed_folder_is_read_again(comfy):
    (folder := comfy.base / "input/growing").mkdir()
    summary = Node("Inspect", text=Node("RepGPreviewPrototypes", prototypes=from_folder("growing"))[1])
    for count in (1, 2):
        picture(count).save(folder / f"{count}.png")
        assert f"images: {count}" in comfy.run(summary)["text"][0]


def test_score_orders_the_batch(comfy):
    blue, red = (
        Node("EmptyImage", width=16, height=16, batch_size=1, color=colour)[0] for colour in (0x5050C8, 0xC85050)
    )
    scored = Node("RepGScore", images=Node("ImageBatch", image1=blue, image2=red)[0], prototypes=BANK, class_name="red")
    assert comfy.images(scored[0]).mean((1, 2)).argmax(1).tolist() == [0, 2]
    assert comfy.run(Node("Inspect", text=scored[2]))["text"][0].startswith("image 1: 0.")


def test_nothing_outside_comfyuis_folders(comfy, tiny):
    (comfy.base / "input/linked").symlink_to(tiny.images)
    for prototypes in (
        from_folder("../outside"),
        from_folder("linked"),
        Node("RepGLoadPrototypes", bank=str(tiny.bank))[0],
    ):
        with pytest.raises(NodeFailed, match=r"not in list|lead out"):
            comfy.run(Node("RepGPreviewPrototypes", prototypes=prototypes))
    with pytest.raises(NodeFailed, match="plain file name"):
        comfy.run(Node("RepGSavePrototypes", prototypes=BANK, name="../../outside/x", thumbnails=True))
    assert not [path for path in (comfy.base / "outside").rglob("*") if path.is_file()]
