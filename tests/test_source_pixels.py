"""Pixels mean what the file says."""

import io
import struct
import zlib

import numpy as np
import pytest
from data_sets import CASES, encoded, store
from helpers import picture, pixels
from PIL import Image

import repg
from repg import RepgError, open_images
from repg.metrics.inception import Inception
from repg.sources import UnreadableImage, open_source

P3 = CASES / "display-p3.jpg"
RED = (200, 40, 40)


def near(image, colour):
    return np.abs(np.asarray(image, float).round() - colour).max() <= 2


def test_banks_convert_a_colour_profile_and_inception_does_not(tiny):
    images = open_images(P3)
    assert near(images.read(0), RED) and near(images.read(0, at_least=4), RED)
    assert near((repg.build_bank(P3, tiny.encoder).colours[0, 0].numpy() + 1) * 127.5, RED)
    as_adm_reads = np.asarray(Image.open(P3).convert("RGB"))
    assert not near(as_adm_reads, RED)
    for source in (images, open_images([P3, P3])):
        assert np.array_equal(Inception.load(None, source, 0), as_adm_reads)


@pytest.mark.parametrize(("mode", "suffix"), [("RGBA", "png"), ("P", "png"), ("RGB", "tiff"), ("RGB", "heic")])
def test_profiles_in_other_files(tmp_path, mode, suffix):
    stored = Image.open(P3)
    image = stored.quantize(2) if mode == "P" else stored.convert(mode)
    image.save(
        tmp_path / f"a.{suffix}", icc_profile=stored.info["icc_profile"], **{"quality": 100} if suffix == "heic" else {}
    )
    assert near(open_images(tmp_path).read(0), RED)


def test_a_pil_image_is_converted_once():
    once = open_images(Image.open(P3)).read(0)
    assert near(once, RED) and near(open_images(once).read(0), RED)


def test_colours_that_cannot_be_known_are_not_guessed(tmp_path):
    picture(0).save(tmp_path / "a.png", icc_profile=b"damaged")
    picture(0).save(tmp_path / "b.heic", color_primaries=9)
    for index, message in enumerate(["profile is damaged", "wide-gamut"]):
        with pytest.raises(UnreadableImage, match=message):
            open_images(tmp_path).read(index)


def test_phone_photos(tiny):
    bank = repg.build_bank(CASES / "phone", tiny.encoder)
    assert (int(bank.counts.sum()), bank.skipped) == (2, 0)


def rgb_png_of_16_bits(value):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0))
    body = chunk(b"IDAT", zlib.compress(b"\0" + struct.pack(">HHH", value, 0, 0)))
    return b"\x89PNG\r\n\x1a\n" + header + body + chunk(b"IEND", b"")


def test_an_ambiguous_range_is_refused_in_files_as_in_arrays(tmp_path, tiny):
    values = np.asarray(Image.open(CASES / "twelve-bits.png"))
    np.savez(tmp_path / "a.npz", values[None])
    store(tmp_path, {"rgb.png": rgb_png_of_16_bits(4095), "14.png": encoded(Image.fromarray(values * 4))})
    for source in (CASES / "twelve-bits.png", *tmp_path.iterdir(), Image.open(CASES / "twelve-bits.png")):
        with pytest.raises(RepgError, match="range is ambiguous"):
            repg.build_bank(source, tiny.encoder)
    assert near(open_images(Image.open(io.BytesIO(rgb_png_of_16_bits(65535)))).read(0), (255, 0, 0))


@pytest.mark.parametrize("shape", [(2, 3, 16, 3), (2, 3, 4, 4), (16, 16, 3, 4), (3, 16, 16)])
def test_an_ambiguous_axis_order_is_refused(tmp_path, shape):
    np.save(tmp_path / "a.npy", np.zeros(shape, np.uint8))
    with pytest.raises(RepgError, match="axis order is ambiguous"):
        open_images(tmp_path / "a.npy")


def test_one_image_in_an_array_file(tmp_path):
    np.save(tmp_path / "a.npy", picture(0))
    assert np.array_equal(pixels(open_images(tmp_path / "a.npy")), [picture(0)])


def test_flat_rows_of_scaled_pixels_are_not_features(tmp_path):
    chance = np.random.default_rng(0)
    np.save(tmp_path / "pixels.npy", (chance.integers(0, 256, (4, 3072)) / 255).astype(np.float32))
    np.save(tmp_path / "features.npy", chance.random((4, 3072)))
    assert open_source(tmp_path / "features.npy").features.shape == (4, 3072)
    with pytest.raises(RepgError, match="flat rows"):
        open_source(tmp_path / "pixels.npy")


def test_alpha_is_read_upright(tmp_path):
    rgba = np.array(picture(0).convert("RGBA"))
    rgba[:4, :, 3] = 7
    (exif := Image.Exif())[0x0112] = 6
    sideways = encoded(Image.fromarray(rgba).transpose(Image.Transpose.ROTATE_90), exif=exif)
    files = {"a.png": sideways, "b.png": 0, "c.png": encoded(picture(0).convert("RGBA"))}
    for source in (store(tmp_path / "a.zip", files), [Image.open(io.BytesIO(sideways)), picture(0)], rgba):
        images = open_images(source)
        assert images.read_mask(0).mode == "L" and np.array_equal(images.read_mask(0), rgba[..., 3])
        assert [images.read_mask(index) for index in range(1, len(images))] == [None] * (len(images) - 1)


def test_further_frames_get_a_word(tmp_path, caplog):
    picture(0).save(tmp_path / "stack.tiff", save_all=True, append_images=[picture(1)])
    assert np.array_equal(open_images(tmp_path).read(0), picture(0))
    assert "stack.tiff has several frames" in caplog.text
