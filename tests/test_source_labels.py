"""Labels come from what a data set says, and are never invented."""

import json
import shutil
from contextlib import suppress

import numpy as np
import pyarrow.parquet
import pytest
from data_sets import CASES, labels_of, store
from hypothesis import given
from hypothesis import strategies as st

from repg import RepgError, open_images
from repg.labels.classes import ClassList
from repg.sources import open_source

FLAT = {f"{index}.png": index for index in range(4)}
PETS = ["cat", "dog", "cat", "dog"]
FOLDERS = {"cat/0.png": 0, "cat/1.png": 1, "dog/2.png": 2, "dog/3.png": 3}
SORTED_PETS = sorted(PETS)
CAPTIONS = ["a cat on a mat", "two dogs in the snow", "a sleepy cat", "my dog at the beach"]


def rows(template, values=PETS, head=""):
    return head + "".join(template.format(i=index, v=value) + "\n" for index, value in enumerate(values))


@pytest.mark.parametrize(
    ("case", "expected", "origin"),
    [
        ("sharded-with-json.zip", list("010101"), "dataset.json"),
        ("metadata-labels", PETS, "metadata.jsonl"),
        ("metadata-labels/train/metadata.jsonl", PETS, "metadata.jsonl"),
        ("flat-with-list/val.txt", list("0101"), "val.txt"),
        ("fine-labels.npz", list("010101"), "the array 'fine_labels'"),
        ("splits/train", ["cat", "dog"], "the names of the folders"),
        ("classes.tar", ["cat", "dog"], "the names of the folders"),
    ],
)
def test_labels_and_their_origin(case, expected, origin):
    labels = open_images(CASES / case).labels
    assert (labels.names, labels.origin) == (expected, origin)


@pytest.mark.parametrize("case", ["metadata-captions", "metadata-captions/train/metadata.csv"])
def test_captions_are_not_classes(case):
    images = open_images(CASES / case)
    assert (len(images), images.labels) == (4, None)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("splits", r"splits \(test, train\).*splits/train"),
        ("flat-with-list/bad-first-row.csv", "line 2: there is no file 'val_00000000'"),
        ("flat-with-list", "bad-first-row.csv or val.txt"),
        ("flat-rows.npz", r"flat rows.*reshape\(-1, 3, 32, 32\)"),
    ],
)
def test_refused_cases(case, message):
    with pytest.raises(RepgError, match=message):
        open_source(CASES / case)


def test_a_repeat_count_is_no_part_of_a_class():
    classes = ClassList(open_images(CASES / "repeats").labels.classes, "the bank")
    assert [classes.names[classes.find(query)] for query in ("cat", "10_cat", "dog")] == ["10_cat", "10_cat", "5_dog"]
    assert (classes.match("dog"), ClassList(["dog", "cat"], "").match("10_cat")) == (1, 1)


LAYOUTS = {
    "list": (FLAT | {"val.txt": rows("{i}.png {v}")}, PETS),
    "list above": ({f"images/{n}": i for n, i in FLAT.items()} | {"val.txt": rows("{i}.png\t{v}")}, PETS),
    "tiny imagenet": (FLAT | {"a.txt": rows("{i}.png\tn0000000{v}\t{i}\t7", "1212")}, ["n00000001", "n00000002"] * 2),
    "csv": (FLAT | {"metadata.csv": rows("{i}.png,a pet,{v}", head="file_name,text,label\n")}, PETS),
    "cls": (FLAT | {f"{i}.cls": f"{i % 2}\n" for i in range(4)}, list("0101")),
    "json beside": (FLAT | {f"{i}.json": json.dumps({"label": v, "y": i}) for i, v in enumerate(PETS)}, PETS),
    "one-hot": (FLAT | {"dataset.json": json.dumps({"labels": [[n, [0.0, 1.0]] for n in FLAT]})}, list("1111")),
    "folders name numbers": (FOLDERS | {"a.txt": "cat/0.png 5\ncat/1.png 5\ndog/2.png 3\ndog/3.png 3"}, SORTED_PETS),
    "folders, part list": (FOLDERS | {"test.txt": "cat/0.png 5\n"}, SORTED_PETS),
    "folders, captions": (FOLDERS | {"metadata.csv": "file_name,text\ncat/0.png,a cat"}, SORTED_PETS),
    "classes in shards": ({f"part{i % 2}/{n}": i for n, i in FOLDERS.items()}, PETS),
    "a class of trains": ({"bus/0.png": 0, "train/0.png": 1}, ["bus", "train"]),
    "padded classes": ({"00000/00000_00000.png": 0, "00001/00000_00000.png": 1}, ["00000", "00001"]),
    "null labels": ({"00000/a.png": 0, "00001/b.png": 1, "dataset.json": '{"labels": null}'}, None),
    "stylegan shards": ({"00000/img00000999.png": 0, "00001/img00001000.png": 1}, None),
    "ffhq shards": ({"00000/00999.png": 0, "01000/01000.png": 1}, None),
    "one split": ({"train/0.png": 0}, None),
    "notes": (FLAT | {"notes.txt": "I like\nthese, above all\n0.png, really"}, None),
    "captions beside": (FLAT | {"0.txt": "1.png is better"}, None),
    "scores": (FLAT | {"scores.csv": rows("{i}.png,0.{i}5")}, None),
    "partition": (FLAT | {"list_eval_partition.txt": rows("{i}.png {v}", "0012")}, None),
}


@pytest.mark.parametrize("container", ["set", "set.zip", "set.tar"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, layout, container):
    files, expected = LAYOUTS[layout]
    assert labels_of(store(tmp_path / container, files)) == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"seg_train/a/0.png": 0, "seg_test/a/0.png": 1}, "splits"),
        ({"train2017/0.png": 0, "val2017/0.png": 1, "extra/0.png": 2}, "splits"),
        ({"00000/1.png": 0, "00001/2.png": 1}, "shards or classes"),
        (FLAT | {"metadata.csv": "file_name,label\n0.png,cat"}, "3 images.*no label.*1.png"),
        (FLAT | {"metadata.csv": rows("{i}.png,{v}", head="file_name,breed\n")}, "could hold the labels: breed"),
        (FLAT | {"metadata.jsonl": rows('{{"file_name": "{i}.png", "label": ["a", "b"]}}')}, "not one class"),
        (FLAT | {"metadata.jsonl": '{"file_name": "0.png"}\n{"file'}, "line 2"),
        (FLAT | {"labels.csv": rows("{i}.png,{v}") + "0.png,dog"}, "both 'cat' and 'dog'"),
        (FLAT | {"0.cls": "1"}, "no label in the .cls files"),
        (
            FOLDERS | {"a.txt": "cat/0.png 0\ncat/1.png 1\ndog/2.png 0\ndog/3.png 1"},
            "a.txt or the names of the folders",
        ),
    ],
)
def test_unclear_labels_stop_unless_waived(tmp_path, files, message):
    with pytest.raises(RepgError, match=message):
        open_images(store(tmp_path / "set", files))
    assert labels_of(f"{tmp_path}/set::none") is None


def test_a_column_can_be_chosen(tmp_path):
    store(tmp_path, FLAT | {"metadata.csv": rows("{i}.png,{v},x", head="file_name,breed,owner\n")})
    assert labels_of(f"{tmp_path}::breed") == labels_of(f"{tmp_path}/metadata.csv::breed") == PETS
    with pytest.raises(RepgError, match="Choose from: breed, owner, none"):
        open_images(f"{tmp_path}::bread")


def test_metadata_in_parquet(tmp_path):
    store(tmp_path, FLAT)
    pyarrow.parquet.write_table(pyarrow.table({"file_name": list(FLAT), "label": PETS}), tmp_path / "metadata.parquet")
    assert labels_of(tmp_path) == PETS


def test_the_split_that_a_message_suggests_opens(tmp_path):
    archive = shutil.make_archive(tmp_path / "set", "zip", CASES / "splits")
    with pytest.raises(RepgError, match=r"set\.zip/train"):
        open_images(archive)
    train, test = (open_images(f"{archive}/{split}") for split in ("train", "test"))
    assert train.labels.names == ["cat", "dog"] and train.fingerprint != test.fingerprint


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (rows("{i},{i}.png,{v}", head=",path,kind\n"), PETS),
        (rows("{i},{i}.png"), None),
        (rows("{i}.png,{v}", ["train", "test"] * 2), None),
        (rows("{i}.png,{v}", CAPTIONS), None),
        (rows("{i}.png,{v}", "3131", "file,num_repeats\n"), None),
        (rows("{i}.png,{v},train,{i}", head="file,kind,split,id\n"), PETS),
        (rows("{i}.png,{v},{v}s", head="file,class_id,class_name\n", values="0101"), ["0s", "1s"] * 2),
        (rows("{i}.png Paris, Texas"), ["Paris, Texas"] * 4),
        (rows("{i}.png\tcats, dogs"), ["cats, dogs"] * 4),
        (rows("{i}.png;{v}", head="Bild;Klasse\n"), PETS),
    ],
)
def test_what_a_table_labels(tmp_path, text, expected):
    assert labels_of(store(tmp_path, FLAT | {"a.csv": text}) / "a.csv") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (rows("{i}.png,{i}"), "could hold the labels"),
        (rows("{i}.png,{v}", "7788", "file,id\n"), "could hold the labels: id"),
        ("first,cat\n1.png,dog\n2.png,cat", "line 1: there is no file"),
        ("path,label\nfirst,fox\n1.png,dog", "line 2: there is no file"),
        ("0.pn 0\n1.png 1\n2.png 1", "line 1: there is no file"),
        ('0.png,"cat\n1.png,dog\n2.png,cat', "open quote"),
    ],
)
def test_unclear_tables(tmp_path, text, message):
    with pytest.raises(RepgError, match=message):
        open_images(store(tmp_path, FLAT | {"a.csv": text}) / "a.csv")


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    return store(tmp_path_factory.mktemp("flat"), FLAT)


@given(st.lists(st.sampled_from(["0.png", "1.png", "cat", "0", "label", ",", ";", " ", "\t", "\n", '"', "["])))
def test_any_table_is_read_or_refused(flat, pieces):
    (flat / "a.csv").write_text("".join(pieces))
    for source in (flat, flat / "a.csv"):
        with suppress(RepgError):
            images = open_images(source)
            assert len(images) and (images.labels is None or len(images.labels.names) == len(images))


IMAGES, NUMBERS = np.zeros((4, 8, 8, 3), np.uint8), np.array([0, 1, 0, 1])


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"class_ids": NUMBERS, "filenames": list(FLAT)}, list("0101")),
        ({"labels": np.eye(2)[NUMBERS]}, list("0101")),
        ({"train_labels": NUMBERS[None], "label_names": ["a", "b"]}, list("0101")),
        ({"seeds": np.arange(4), "captions": CAPTIONS, "mu": NUMBERS}, None),
    ],
)
def test_label_arrays(tmp_path, arrays, expected):
    np.savez(tmp_path / "a.npz", images=IMAGES, **arrays)
    assert labels_of(tmp_path / "a.npz") == expected


@pytest.mark.parametrize("arrays", [{"digit": NUMBERS}, {"fine_labels": NUMBERS, "coarse_labels": NUMBERS * 0}])
def test_unusual_label_arrays_are_asked_about(tmp_path, arrays):
    np.savez(tmp_path / "a.npz", images=IMAGES, **arrays)
    name = next(iter(arrays))
    with pytest.raises(RepgError, match=f"::{name}"):
        open_images(tmp_path / "a.npz")
    assert labels_of(f"{tmp_path}/a.npz::{name}") == list("0101")


def test_labels_of_another_length_are_not_dropped(tmp_path):
    np.savez(tmp_path / "a.npz", images=IMAGES, fine_labels=NUMBERS[:3])
    with pytest.raises(RepgError, match="do not fit its 4 rows"):
        open_images(tmp_path / "a.npz")
