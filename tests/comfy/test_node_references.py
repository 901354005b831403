"""Reference Guidance (RepG), the one node for the common case."""

import re

import numpy as np
import pytest
from comfy_client import Node, NodeFailed
from graph_parts import ENCODER, GAUSSIAN, draw, from_images, left_mask, photo, plain_image, solid_mask

import repg

pytestmark = [pytest.mark.comfy, pytest.mark.slow]

RED, BLUE = plain_image(0xD03030), plain_image(0x3030D0)
RED_BESIDE_BLUE = Node(
    "ImageCompositeMasked", destination=plain_image(0x3030D0, 64), source=RED, x=0, y=0, resize_source=False
)[0]
EMPTY = Node("RepGLoadReference", image="none")


def references(**inputs):
    return Node("RepGReferenceGuidance", **{"model": GAUSSIAN[0], "strength": 1.0, "encoder": ENCODER} | inputs)


def redness(comfy, **inputs):
    colours = draw(comfy, references(**inputs)[0], GAUSSIAN).mean((2, 3))
    return colours[:, 0] - colours[:, 2]


def saved(comfy, prototypes):
    comfy.run(Node("RepGSavePrototypes", prototypes=prototypes, name="looked at", thumbnails=False, overwrite=True))
    return repg.load_bank(comfy.base / "models/repg/looked at.safetensors")


def test_each_shape_is_embedded_whole_and_an_empty_slot_adds_nothing(comfy, tiny):
    portrait = Node("RepGLoadReference", image="portrait.png")[0]
    bank = saved(comfy, references(image_1=photo("landscape"), image_2=EMPTY[0], mask_2=EMPTY[1], image_4=portrait)[1])
    whole = repg.build_bank([comfy.base / f"input/{name}.png" for name in ("landscape", "portrait")], tiny.encoder)
    assert bank.classes == ("2 references",)
    assert np.allclose(bank.pool, whole.pool, atol=0.05)  # the server may work in 16 bits


def test_weights_masks_and_colour(comfy):
    assert (redness(comfy, image_1=RED, image_2=BLUE, weights="1,0") > 0.7).all()
    assert (redness(comfy, image_1=RED, image_2=BLUE, weights="0,1") < -0.7).all()
    assert (redness(comfy, image_1=RED_BESIDE_BLUE) < 0).all()
    assert (redness(comfy, image_1=RED_BESIDE_BLUE, mask_1=left_mask(16, 64, 16)) > 0.7).all()
    assert (abs(redness(comfy, image_1=RED, colour=0.0)) < 0.5).all()


def test_prototypes_from_images_takes_weights_and_masks_too(comfy):
    assert saved(comfy, from_images(RED_BESIDE_BLUE, masks=left_mask(16, 64, 16))).colours[0, 0].argmax() == 0
    both = Node("ImageBatch", image1=RED, image2=BLUE)[0]
    assert sorted(saved(comfy, from_images(both, weights="3,1")).weights.tolist()) == [1, 3]


def test_it_says_that_it_acted_and_how_near_the_images_came(comfy):
    def nearness(strength):
        draw(comfy, references(image_1=RED, strength=strength)[0], GAUSSIAN, seed=5)
        return float(re.search(r"Guided [1-5] of 6 steps\. Resemble: 1 reference\. Nearness (\S+)\.", comfy.log)[1])

    assert nearness(1.0) > nearness(0.05) + 0.1
    draw(comfy, references(image_1=RED, strength=0.0)[0], GAUSSIAN)
    assert "Not guided" in comfy.log


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"image_1": EMPTY[0]}, "There is no reference image"),
        ({"image_1": RED, "weights": "1,2"}, "There are 2 weights for 1 photos"),
        ({"image_1": RED, "mask_1": solid_mask(0.0, 8, 8)}, "The mask of .* is black"),
        ({"image_1": RED, "mask_2": solid_mask(1.0, 8, 8)}, "mask_2 has no image"),
    ],
)
def test_mistakes(comfy, inputs, message):
    with pytest.raises(NodeFailed, match=f"RepGReferenceGuidance: {message}"):
        draw(comfy, references(**inputs)[0], GAUSSIAN)
