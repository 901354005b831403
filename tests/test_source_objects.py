"""Images that a Python program holds, alone and in lists."""

import io

import numpy as np
import pytest
import torch
from data_sets import encoded, labels_of
from helpers import FIXTURES, make_classes, picture, pixels, same_bank
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import repg
from repg import RepgError, open_images

RUN = FIXTURES / "format-1/guided-run"
BATCH = np.stack([picture(0), picture(1, tint=(110, 110, 110)).point(lambda level: max(level, 130))])
BATCH[0, 0, 0] = 0
TENSOR = torch.from_numpy(BATCH).permute(0, 3, 1, 2)


@pytest.mark.parametrize(
    "source",
    [
        BATCH,
        TENSOR,
        (TENSOR / 255).requires_grad_(),
        list(TENSOR / 127.5 - 1),  # the second is so bright that, alone, it would pass for 0..1
        tuple(map(Image.fromarray, BATCH)),
        [Image.fromarray(BATCH[0]), TENSOR[1]],
        [BATCH[:1], BATCH[1]],
    ],
)
def test_the_same_images_in_any_form(source):
    assert np.array_equal(pixels(open_images(source)), BATCH)


@pytest.mark.parametrize("source", [Image.fromarray(BATCH[0]), BATCH[0], TENSOR[0], TENSOR[0].bfloat16()])
def test_one_image(source):
    assert np.array_equal(pixels(open_images(source)), BATCH[:1])


def test_a_mixed_list_keeps_its_order_and_says_that_it_has_no_classes(tmp_path, caplog):
    folder, run = make_classes(tmp_path, 1), repg.Run(RUN)
    images = open_images([picture(7), str(folder / "red/000.png"), folder, run])
    assert len(images) == 5 + len(run) and images.labels is None and "one class" in caplog.text
    assert images.read(0) == picture(7) and images.read(5) == run.read(0)
    assert np.array_equal(images.read(1), images.read(4))
    assert images.describe(4) == f"red/000.png of {folder.name}"


def test_listed_classes_merge_by_name(tmp_path):
    first, second = make_classes(tmp_path / "a", 1, names=["x", "y"]), make_classes(tmp_path / "b", 1, names=["w", "x"])
    assert labels_of([first, second]) == ["x", "y", "w", "x"]
    assert open_images([RUN, RUN]).labels.classes == repg.Run(RUN).labels.classes


def test_paths_and_pil_images_build_one_bank(tmp_path, tiny):
    paths = sorted(make_classes(tmp_path, 4, names=["a"]).rglob("*.png"))
    banks = [repg.build_bank(source, tiny.encoder) for source in (paths, [Image.open(path) for path in paths])]
    assert same_bank(*banks)


def test_the_fingerprint_follows_pixels_and_order():
    a, b = picture(0), picture(1)
    prints = [open_images(images).fingerprint for images in ([a, b], [a.copy(), b], [b, a], [a, a])]
    assert prints[0] == prints[1] and len(set(prints)) == 3


def test_the_callers_image_is_left_alone():
    (exif := Image.Exif())[0x0112] = 6
    image = Image.open(io.BytesIO(encoded(picture(0).resize((40, 20)), "JPEG", exif=exif)))
    assert [open_images(image).read(0, at_least).size for at_least in (10, None)] == [(10, 10), (20, 40)]
    assert image.size == (40, 20)


def closed_image():
    image = Image.open(io.BytesIO(encoded(picture(0))))
    image.close()
    return image


@pytest.mark.parametrize(
    "source",
    [
        *[None, 3, b"a.png", "", "a\0", "a" * 5000, {}, [], [[picture(0)]], [None], iter([]), closed_image()],
        *[Image.new("RGB", (0, 0)), np.array(["a.png"]), torch.zeros(1, 3, 8, 8, device="meta"), TENSOR.to_sparse()],
    ],
    ids=lambda source: type(source).__name__,
)
def test_what_cannot_be_taken_is_refused_in_one_line(source):
    with pytest.raises(RepgError) as refusal:
        open_images(source)
    assert "\n" not in str(refusal.value)


@given(
    st.lists(st.sampled_from([0, 1, 2, 3, 4, 8]), max_size=5), st.sampled_from(["u1", "f4", "?", "c8"]), st.booleans()
)
def test_any_array_is_read_or_refused(shape, dtype, listed):
    array = np.ones(shape, dtype)
    try:
        images = open_images([array, array] if listed else array)
    except RepgError:
        return
    assert images.read(len(images) - 1).mode == "RGB"
