"""Every way of storing the same images gives the same images and labels."""

import os
import shutil
import struct
import unicodedata
import zipfile
import zlib

import h5py
import numpy as np
import pytest
from helpers import make_classes, picture, pixels, same_bank
from PIL import Image

import repg
from repg import RepgError, open_images


@pytest.fixture
def folder(tmp_path):
    return make_classes(tmp_path / "pictures", per_class=3)


def assert_twins(source, clean, names=True):
    found, expected = open_images(source), open_images(clean)
    assert np.array_equal(pixels(found), pixels(expected))
    assert np.array_equal(found.labels.indexes, expected.labels.indexes)
    assert not names or found.labels.classes == expected.labels.classes


@pytest.mark.parametrize("prefix", ["", "wrapper/", "a/b/"])
def test_zip(folder, tmp_path, prefix):
    with zipfile.ZipFile(tmp_path / "set.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(folder.rglob("*.png"), reverse=True):
            archive.write(path, f"{prefix}{path.relative_to(folder)}")
            archive.writestr(f"__MACOSX/{prefix}{path.parent.name}/._{path.name}", b"resource fork")
    assert_twins(tmp_path / "set.ZIP", folder)


def test_clutter_nesting_links_and_suffixes(folder, tmp_path):
    messy = shutil.copytree(folder, tmp_path / "messy")
    for name in (".DS_Store", "Thumbs.db", "red/000.txt", "red/._000.png"):
        (messy / name).write_bytes(b"not a picture")
    make_classes(messy / ".ipynb_checkpoints")
    (messy / "blue/000.png").rename(messy / "blue/000.JPEG")
    (messy / "blue/more").mkdir()
    (messy / "blue/002.png").rename(messy / "blue/more/002.PNG")
    shutil.rmtree(messy / "green")
    (messy / "green").symlink_to(folder / "green")
    (messy / "red/loop").symlink_to(messy)
    assert_twins(messy, folder)


def test_class_order_and_spelling_ignore_the_file_system(tmp_path, monkeypatch):
    names = ["Zebra", "café au lait", "猫"]
    make_classes(tmp_path / "mac", 1, names=[unicodedata.normalize("NFD", name) for name in names])
    listing = os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: sorted(listing(path), key=lambda e: e.name, reverse=True))
    assert open_images(tmp_path / "mac").labels.classes == tuple(names)
    make_classes(tmp_path / "numbers", 1, names=["10", "2", "1"])
    assert open_images(tmp_path / "numbers").labels.classes == ("1", "2", "10")


def test_zip_with_unflagged_utf8_names(tmp_path):
    make_classes(tmp_path / "in", 1, names=["cafXX", "tea"])
    data = open(shutil.make_archive(tmp_path / "in", "zip", tmp_path / "in"), "rb").read()  # noqa: SIM115
    (tmp_path / "in.zip").write_bytes(data.replace(b"cafXX", "café".encode()))
    assert open_images(tmp_path / "in.zip").labels.classes == ("café", "tea")


def rotated(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return image.transpose(Image.Transpose.ROTATE_90), {"exif": exif}


def hidden_under_clear_pixels(image):
    rgba = np.array(image.convert("RGBA"))
    rgba[:4] = (9, 200, 9, 0)
    return Image.fromarray(rgba), {}


def white_top(image):
    image.paste("white", (0, 0, 16, 4))
    return image


@pytest.mark.parametrize(
    ("name", "clean", "stored"),
    [
        ("a.webp", lambda i: i, lambda i: (i, {"lossless": True})),
        ("a.png", lambda i: i.convert("L").convert("RGB"), lambda i: (i.convert("L"), {})),
        ("a.png", lambda i: i.quantize(16).convert("RGB"), lambda i: (i.quantize(16), {})),
        ("a.tiff", lambda i: i, lambda i: (i.convert("CMYK"), {})),
        (
            "a.png",
            lambda i: i.convert("L").convert("RGB"),
            lambda i: (Image.fromarray(np.asarray(i.convert("L"), np.uint16) * 257), {}),
        ),
        ("a.png", white_top, hidden_under_clear_pixels),
        ("a.png", lambda i: i, rotated),
    ],
    ids=["webp", "grey", "palette", "cmyk", "16-bit", "transparent", "exif"],
)
def test_image_encodings(tmp_path, name, clean, stored):
    image, options = stored(picture(0))
    image.save(tmp_path / name, **options)
    assert np.array_equal(pixels(open_images(tmp_path))[0], clean(picture(0)))


def test_cmyk_jpeg_is_not_inverted(tmp_path):
    picture(0).convert("CMYK").save(tmp_path / "a.jpg", quality=100)
    assert np.abs(pixels(open_images(tmp_path))[0] - picture(0)).max() <= 3


@pytest.mark.parametrize(
    "store",
    [
        lambda path, x, y: np.savez(path, x, y),
        lambda path, x, y: np.savez_compressed(path, images=x.transpose(0, 3, 1, 2), labels=y[:, None]),
        lambda path, x, y: np.savez(path, X=np.asfortranarray(x / 255), y=y.astype(float)),
        lambda path, x, y: np.savez(path, data=(x / 127.5 - 1).astype(np.float32), targets=y),
        lambda path, x, y: np.savez(path, x.astype(np.float32), y, mu=np.zeros(3)),
    ],
)
def test_arrays(folder, tmp_path, store):
    clean = open_images(folder)
    store(tmp_path / "set.npz", pixels(clean).astype(np.uint8), clean.labels.indexes)
    assert_twins(tmp_path / "set.npz", folder, names=False)


def test_hdf5_with_named_labels(folder, tmp_path):
    clean = open_images(folder)
    with h5py.File(tmp_path / "set.h5", "w") as file:
        file["images"] = pixels(clean).astype(np.uint8)
        file["labels"] = [clean.labels.classes[index] for index in clean.labels.indexes]
    assert_twins(tmp_path / "set.h5", folder)


@pytest.mark.parametrize(("low", "high"), [(0, 0.2), (-0.1, 0.9), (-2.1, 2.6), (0, 7)])
def test_ambiguous_float_range_is_refused(tmp_path, low, high):
    np.save(tmp_path / "a.npy", np.linspace(low, high, 192).reshape(1, 8, 8, 3))
    with pytest.raises(RepgError, match="range is ambiguous"):
        open_images(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("head", "row", "encoding"),
    [
        ("", "{path},{label}\n", "utf-8"),
        ("Path;Label\r\n", "{windows};{label};;\r\n;;;\r\n", "utf-8-sig"),
        ("My pictures\n\nid\tclass\tfile\n", "7\t {label} \t{path}\n", "utf-8"),
        ("sep=,\nfile,label\n", '"{path}", "{label}"\n', "utf-8"),
    ],
)
def test_label_tables(folder, head, row, encoding):
    paths = [path.relative_to(folder) for path in sorted(folder.rglob("*.png"), reverse=True)]
    rows = "".join(row.format(path=p, windows=str(p).replace("/", "\\"), label=p.parent) for p in paths)
    (folder / "labels.csv").write_bytes((head + rows).encode(encoding))
    assert_twins(folder / "labels.csv", folder)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"red/000.png,red\nred/none.png,red\n", "line 2: there is no file"),
        (b"red/000.png,red\nred/001.png,\n", "line 2.*no label"),
        (b"red/000.png,red,1\n", "Several columns"),
        (b"red/000.png,red\nred/001.png,Red\n", "one way"),
        ("red/000.png,red\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_tables(folder, content, message):
    (folder / "labels.csv").write_bytes(content)
    with pytest.raises(RepgError, match=message):
        open_images(folder / "labels.csv")


def test_class_list_from_windows(folder, tmp_path, tiny):
    clean = open_images(folder)
    np.savez(tmp_path / "set.npz", pixels(clean).astype(np.uint8), clean.labels.indexes)
    (tmp_path / "names.txt").write_bytes('\ufeffblue \r\n"green"\r\nred\r\n\r\n'.encode())
    named = repg.build_bank(tmp_path / "set.npz", tiny.encoder, class_names=str(tmp_path / "names.txt"))
    assert same_bank(named, repg.build_bank(folder, tiny.encoder))


def test_mixed_sizes_embed_as_they_would_alone(tmp_path, tiny):
    for index, size in enumerate([(16, 16), (40, 23), (300, 500)]):
        (tmp_path / str(index)).mkdir()
        picture(index).resize(size).save(tmp_path / str(index) / "a.png")
    together = repg.build_bank(tmp_path, tiny.encoder, select="closest").prototypes
    alone = [repg.build_bank(tmp_path / name, tiny.encoder, select="closest").prototypes[0] for name in "012"]
    assert np.allclose(together, np.stack(alone), atol=1e-4)


def test_corrupt_images_are_named_and_counted_every_time(folder, tmp_path, tiny, cli):
    clean = repg.build_bank(folder, tiny.encoder)
    (folder / "red/cut.png").write_bytes((folder / "red/000.png").read_bytes()[:90])
    (folder / "blue/empty.jpg").touch()
    (folder / "blue/gone.png").symlink_to(tmp_path / "nowhere")
    for _ in range(2):
        result = cli("prototypes", "build", folder, "-o", tmp_path / "b.safetensors", *tiny.build_flags)
        assert all(part in result.err for part in ("3 unreadable of 12", "red/cut.png", "blue/empty.jpg", "gone.png"))
    bank = repg.load_bank(tmp_path / "b.safetensors")
    assert bank.skipped == 3 and same_bank(bank, clean)


def test_bad_sources(folder, tmp_path, tiny, cli):
    def build(source):
        return cli("prototypes", "build", source, "-o", tmp_path / "b.safetensors", *tiny.build_flags, fails=True).err

    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04")
    np.savez(tmp_path / "cut.npz", np.zeros((4, 8, 8, 3), np.uint8))
    os.truncate(tmp_path / "cut.npz", 400)
    np.savez(tmp_path / "pickled.npz", np.zeros((1, 8, 8, 3), np.uint8), np.array([print], object))
    picture(0).save(folder / "stray.png")
    assert "no images" in build(tmp_path / "empty")
    assert "no file or folder" in build(tmp_path / "absent")
    assert "whole zip" in build(tmp_path / "cut.zip")
    assert "whole NumPy" in build(tmp_path / "cut.npz")
    assert "pickled" in build(tmp_path / "pickled.npz")
    assert "stray.png is in none" in build(folder)
    assert not (tmp_path / "b.safetensors").exists()


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_huge_image_is_refused_from_its_header(tmp_path, side):
    picture(0).save(tmp_path / "a.png")
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(RepgError, match="limit for one image"):
        open_images(tmp_path).read(0)


def test_archive_that_expands_hugely_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.png", bytes(1000))
        archive.filelist[0].file_size = 2**31 - 2
    with pytest.raises(RepgError, match="unpacked size"):
        open_images(tmp_path / "a.zip")


def test_archive_names_never_reach_the_disk(tmp_path, tiny):
    picture(0).save(tmp_path / "a.png")
    (tmp_path / "inner").mkdir()
    with zipfile.ZipFile(tmp_path / "inner/a.zip", "w") as archive:
        archive.writestr("../escaped.png", (tmp_path / "a.png").read_bytes())
    assert len(repg.build_bank(tmp_path / "inner/a.zip", tiny.encoder).prototypes) == 1
    assert not list(tmp_path.rglob("escaped.png"))


def test_hdf5_cannot_pull_in_other_files(tmp_path):
    (tmp_path / "private").write_bytes(bytes(192))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("images", (1, 8, 8, 3), "u1", external=[(str(tmp_path / "private"), 0, 192)])
    with pytest.raises(RepgError, match="which array"):
        open_images(tmp_path / "a.h5")
