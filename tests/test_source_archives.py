"""Tar and parquet files, and a word on whatever else holds images."""

import gzip
import os
import tarfile
import tracemalloc

import numpy as np
import pytest
from data_sets import encoded, labels_of, store, tar_bytes, write_parquet
from helpers import picture, pixels, same_bank
from hypothesis import given
from hypothesis import strategies as st

import repg
from repg import RepgError, open_images
from repg.sources import UnreadableImage, names_source

PICTURES = np.stack([picture(seed) for seed in range(4)])
PNGS = [encoded(picture(seed)) for seed in range(4)]
IDS = ["n01440764", "n01440764", "n01443537", "n01443537"]
BY_CLASS = {f"{IDS[i]}.tar": tar_bytes({"a.png": i, "b.png": i + 1}) for i in (2, 0)}


def shard(first, labelled=True):
    images = {f"{i}.png": i for i in (first, first + 1)}
    return tar_bytes(images | {f"{i}.cls": str(i % 2) for i in (first, first + 1) if labelled})


@pytest.mark.parametrize(
    ("name", "files", "expected"),
    [
        *[(f"a.tar{end}", {f"./{IDS[i]}/{i}.png": i for i in (3, 1, 2, 0)}, IDS) for end in ("", ".gz", ".xz", ".bz2")],
        ("train.tar", BY_CLASS, IDS),
        ("train.tar.gz", BY_CLASS, IDS),
        ("train", BY_CLASS, IDS),
        ("shards", {"pets-000.tar": shard(0), "pets-001.tar.gz": gzip.compress(shard(2))}, list("0101")),
        ("shards", {"pets-000.tar": shard(0, False), "pets-001.tar": shard(2, False)}, None),
        ("shards", {f"s{i}.tar": tar_bytes({f"s{i}/{i}.png": i}) for i in range(4)}, None),
    ],
)
def test_tars(tmp_path, name, files, expected):
    path = store(tmp_path / name, files)
    assert np.array_equal(pixels(open_images(path)), PICTURES) and labels_of(path) == expected


def test_links_in_a_tar_stay_inside_it(tmp_path):
    store(tmp_path, {"in/a.png": 0, "private.png": 1})
    os.link(tmp_path / "in/a.png", tmp_path / "in/b.png")
    (tmp_path / "in/c.png").symlink_to("a.png")
    (tmp_path / "in/d.png").symlink_to(tmp_path / "private.png")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(tmp_path / "in", "in")
    images = open_images(tmp_path / "a.tar")
    assert all(np.array_equal(images.read(index), PICTURES[0]) for index in range(3))
    with pytest.raises(UnreadableImage, match="outside the archive"):
        images.read(3)


@given(st.integers(0, 4096), st.booleans())
def test_a_tar_cut_anywhere_is_refused(tmp_path_factory, length, compressed):
    cut = tar_bytes({f"{index}.png": bytes(300) for index in range(4)})[:length]
    (path := tmp_path_factory.getbasetemp() / "cut.tar").write_bytes(gzip.compress(cut) if compressed else cut)
    with pytest.raises(RepgError, match="whole tar file"):
        open_images(path)


def test_joined_tars_are_not_read_by_half(tmp_path):
    (tmp_path / "a.tar").write_bytes(shard(0) + shard(2))
    with pytest.raises(RepgError, match="more follows its end"):
        open_images(tmp_path / "a.tar")


@pytest.mark.parametrize(("kind", "message"), [(tarfile.REGTYPE, "unpacked size"), (tarfile.XHDTYPE, "tar header")])
def test_a_tar_past_a_limit_is_refused_from_its_header(tmp_path, kind, message):
    member = tarfile.TarInfo("a.png")
    member.size, member.type = 2**31, kind
    (tmp_path / "a.tgz").write_bytes(gzip.compress(member.tobuf()))
    with pytest.raises(RepgError, match=message):
        open_images(tmp_path / "a.tgz")


@pytest.mark.parametrize(
    ("name", "member"), [("cifar-10-python.tar.gz", "cifar-10-batches-py/data_batch_1"), ("unpacked", "test_batch")]
)
def test_cifar_pickles_get_an_alternative(tmp_path, name, member):
    with pytest.raises(RepgError, match=r"pickles.*uoft-cs/cifar10"):
        open_images(store(tmp_path / name, {member: b"\x80\x02"}))


def test_files_that_hold_images_are_named(tmp_path, caplog):
    store(tmp_path / "mixed", {"a.jpg": 0, "a.CR2": b"", "a.txt": b"", "b.dng": b"", "more.zip": b""})
    assert len(open_images(tmp_path / "mixed")) == 1
    assert "2 files" in caplog.text and "b.dng, more.zip" in caplog.text
    with pytest.raises(RepgError, match=r"only files such as a\.npz"):
        open_images(store(tmp_path / "arrays", {"a.npz": b""}))
    with pytest.raises(RepgError, match=r"both a\.tar and loose images"):
        open_images(store(tmp_path / "packed", {"a.tar": bytes(2**21), "preview.png": 0}))


def test_parquet_shards_build_the_bank_of_their_folder(tmp_path, tiny):
    for part in (0, 1):
        path = tmp_path / f"hub/data/train-0000{part}-of-00002.parquet"
        write_parquet(path, PNGS[2 * part :][:2], ["unused", "cat", "dog"], 1, label=[part + 1] * 2, text=["a", "b"])
    folder = store(tmp_path / "plain", {f"{name}/{i}.png": i for i, name in enumerate(["cat", "cat", "dog", "dog"])})
    images = open_images(tmp_path / "hub")
    assert np.array_equal(pixels(images), PICTURES) and images.labels.origin == "the column 'label'"
    assert images.describe(3) == "row 1 of data/train-00001-of-00002.parquet"
    assert same_bank(repg.build_bank(images, tiny.encoder), repg.build_bank(folder, tiny.encoder))


def test_split_shards_are_chosen_by_the_suggested_pattern(tmp_path):
    for split, images in (("train", PNGS[:3]), ("test", PNGS[3:])):
        write_parquet(tmp_path / f"hub/data/{split}-00000-of-00001.parquet", images)
    store(tmp_path / "wds", {"a-train-0.tar": shard(0), "a-validation-0.tar": shard(2)})
    for folder, count in (("hub", 3), ("wds", 2)):
        with pytest.raises(RepgError, match="splits") as refusal:
            open_images(tmp_path / folder)
        pattern = str(refusal.value).split("'")[1]
        assert names_source(pattern) and len(open_images(pattern)) == count
    assert not names_source(tmp_path / "*.jpg")


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"label": [0, 1, 0, 1]}, list("0101")),
        ({"category": list("abab"), "id": [5, 6, 7, 8]}, list("abab")),
        ({"label": [-1] * 4, "names": ["a"]}, None),
        ({"text": list("abab"), "__index_level_0__": [0, 1, 2, 3], "embedding": [[0.5]] * 4}, None),
    ],
)
def test_parquet_labels(tmp_path, columns, expected):
    assert labels_of(write_parquet(tmp_path / "a.parquet", PNGS, **columns)) == expected


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": [0, -1, 0, 0], "names": ["a"]}, "Some rows"),
        ({"label": [0, None, 0, 1]}, "Some rows"),
        ({"fine_label": [0, 1, 2, 2], "coarse_label": [0, 0, 1, 1]}, "::fine_label"),
        ({"mask": [{"bytes": b""}] * 4}, "which column"),
    ],
)
def test_unclear_parquet(tmp_path, columns, message):
    with pytest.raises(RepgError, match=message):
        open_images(write_parquet(tmp_path / "a.parquet", PNGS, **columns))


def test_damaged_parquet(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", [PNGS[0], None])
    with pytest.raises(UnreadableImage, match="no image data"):
        open_images(path).read(1)
    os.truncate(path, 200)
    with pytest.raises(RepgError, match="whole parquet"):
        open_images(path)


@pytest.mark.parametrize("name", ["a.tar", "a.parquet"])
def test_memory_stays_below_the_size_of_the_data(tmp_path, name):
    padded = [PNGS[0] + bytes([index]) * 2**18 for index in range(250)]  # 65 MB, in one row group
    path = tmp_path / name
    write_parquet(path, padded, group_size=250) if name == "a.parquet" else store(
        path, {f"{i}.png": data for i, data in enumerate(padded)}
    )
    tracemalloc.start()
    try:
        assert pixels(open_images(path)).shape[0] == 250
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()
