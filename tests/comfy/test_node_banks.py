"""The nodes that build, combine, save, load and preview banks."""

import json
import re
import shutil

import numpy as np
import pytest
from comfy_client import Node, NodeFailed, guidance
from graph_parts import BANK, ENCODER, SD, change, draw, from_folder, from_images, load_encoder, photo, plain_image
from helpers import picture

import repg

pytestmark = [pytest.mark.comfy, pytest.mark.slow]

AT_ANOTHER_SIZE = load_encoder(other_name="timm:row_means", weights="download", size=48)


def save(comfy, prototypes, name, **changes):
    options = {"thumbnails": False} | changes
    written = comfy.run(Node("RepGSavePrototypes", prototypes=prototypes, name=name, **options))["text"][0]
    assert f"Saved as {written}" in comfy.log
    return comfy.base / "models/repg" / written


def preview(prototypes):
    return Node("RepGPreviewPrototypes", prototypes=prototypes)


def summary(comfy, prototypes):
    return comfy.run(Node("Inspect", text=preview(prototypes)[1]))["text"][0]


def combined(first, second):
    return Node("RepGCombinePrototypes", first=first, second=second)[0]


def test_banks_are_the_command_lines_files(comfy, tiny, tiny_clip):
    bank, expected = repg.load_bank(save(comfy, from_folder("colours"), "mine")), repg.load_bank(tiny.bank)
    assert bank.classes == expected.classes and bank.encoder == expected.encoder
    assert np.allclose(bank.pool, expected.pool, atol=0.1)  # the server may work in 16 bits

    clip = load_encoder(other_name=tiny_clip[0], weights="encoders/clip.pt", size=0)
    assert "a fox, a wolf" in summary(comfy, Node("RepGPrototypesFromText", text="a fox\n\na wolf\n", encoder=clip)[0])


def test_thumbnails_are_shown_but_saved_only_on_request(comfy):
    schema = json.loads(comfy.request("/object_info/RepGSavePrototypes"))["RepGSavePrototypes"]
    assert schema["input"]["required"]["thumbnails"][1]["default"] is False
    bank = from_folder("colours")
    assert repg.load_bank(save(comfy, bank, "private")).thumbnails is None
    assert comfy.images(preview(bank)[0]).shape[1] == 3 * 66 - 2
    assert len(repg.load_bank(save(comfy, bank, "private", thumbnails=True)).thumbnails) == 9


def test_saving_says_which_file_and_writes_a_deleted_one_again(comfy):
    old, new = (from_images(photo(name)) for name in ("landscape", "portrait"))
    first = save(comfy, old, "Anna's dogs")
    first.unlink()
    assert save(comfy, old, "Anna's dogs") == first and first.name == "Anna's dogs.safetensors" and first.exists()
    second = save(comfy, new, "Anna's dogs")
    assert second.name == "Anna's dogs-2.safetensors" and "is another bank" in comfy.log
    assert save(comfy, new, "Anna's dogs", overwrite=True) == first
    assert repg.load_bank(first).identity == repg.load_bank(second).identity


def test_photos_are_embedded_to_suit_the_first_bank(comfy):
    unsuited, suited = (from_images(photo("landscape"), encoder) for encoder in (AT_ANOTHER_SIZE, ENCODER))
    expected = repg.load_bank(save(comfy, combined(BANK, suited), "suited"))
    assert repg.load_bank(save(comfy, combined(BANK, unsuited), "unsuited")).identity == expected.identity
    assert repg.load_bank(save(comfy, combined(unsuited, BANK), "reversed")).encoder == expected.encoder

    def away_from(negative):
        return draw(comfy, guidance(SD[0], BANK, aim="steer", negative=negative))

    assert np.array_equal(away_from(unsuited), away_from(suited))
    assert np.array_equal(away_from(combined(unsuited, unsuited)), away_from(combined(suited, suited)))
    assert change(away_from(suited), draw(comfy, guidance(SD[0], BANK, aim="steer"))).all()


def test_the_summary_of_a_combined_bank_with_an_unreadable_file(comfy, tiny):
    folder = shutil.copytree(tiny.images / "red", comfy.base / "input/damaged")
    (folder / "broken.png").write_bytes(b"no picture")
    text = summary(comfy, combined(BANK, from_folder("damaged")))
    assert "images: 24 (1 more were unreadable)" in text and text.replace("\n", " ") in comfy.log
    # Its three prototypes are red's own, so only blue's and green's are nearest a class-mate.
    assert "separation: 50.0% of 12 prototypes" in text


def test_the_default_folder_has_images_and_a_changed_one_is_read_again(comfy):
    for name in ("3d", "an empty one", "growing"):
        (comfy.base / "input" / name).mkdir(exist_ok=True)
    picture(0).save(comfy.base / "input/3d/texture.png")
    schema = json.loads(comfy.request("/object_info/RepGPrototypesFromFolder"))["RepGPrototypesFromFolder"]
    assert schema["input"]["required"]["folder"][1]["options"][0] == "colours"
    for count in (1, 2):
        picture(count).save(comfy.base / f"input/growing/{count}.png")
        assert f"images: {count}" in summary(comfy, from_folder("growing"))


def test_score_orders_the_batch(comfy):
    batch = Node("ImageBatch", image1=plain_image(0x5050C8), image2=plain_image(0xC85050))[0]
    scored = Node("RepGScore", images=batch, prototypes=BANK, class_name="red")
    assert comfy.images(scored[0]).mean((1, 2)).argmax(1).tolist() == [0, 2]
    assert re.search(r"Nearness \S+; real images", comfy.log)
    assert comfy.run(Node("Inspect", text=scored[2]))["text"][0].startswith("image 1: 0.")


def load(bank="tiny.safetensors", **inputs):
    return Node("RepGLoadPrototypes", bank=bank, **inputs)[0]


@pytest.mark.parametrize(
    ("prototypes", "message"),
    [
        (
            from_folder("colours", load_encoder(other_name="", weights="download", size=30)),
            "RepGLoadEncoder: .*size 30",
        ),
        (from_folder("colours", load_encoder(other_name="timm:nonesuch")), "RepGLoadEncoder: There is no encoder"),
        (Node("RepGPrototypesFromText", text="a fox", encoder=ENCODER)[0], "RepGPrototypesFromText: .*Choose clip in"),
        (load(), "RepGLoadPrototypes: .*Choose that file in RepG Load Encoder"),
        (load("cifar10", encoder=ENCODER), "RepGLoadPrototypes: .*built with dinov2-small.*Choose that name and size"),
        (
            load("ramp.safetensors", encoder=AT_ANOTHER_SIZE),
            "RepGLoadPrototypes: .*at 32 px. Choose that name and size",
        ),
        (load("cut.safetensors"), "RepGLoadPrototypes: .*RepG Save Prototypes"),
    ],
)
def test_a_mistake_is_explained_on_its_own_node_in_comfyuis_words(comfy, tiny, prototypes, message):
    (comfy.base / "models/repg/cut.safetensors").write_bytes(tiny.bank.read_bytes()[:500])
    with pytest.raises(NodeFailed, match=message) as failure:
        comfy.run(preview(prototypes))
    assert not re.search(r" --\w|`repg", str(failure.value))


def test_nothing_outside_comfyuis_folders(comfy, tiny):
    (comfy.base / "input/linked").symlink_to(tiny.images)
    for prototypes in (from_folder("../outside"), from_folder("linked"), load(str(tiny.bank))):
        with pytest.raises(NodeFailed, match=r"not in list|lead out|There is no '../outside'"):
            comfy.run(preview(prototypes))
    with pytest.raises(NodeFailed, match="plain file name"):
        save(comfy, BANK, "../../outside/x")
    assert not [path for path in (comfy.base / "outside").rglob("*") if path.is_file()]
