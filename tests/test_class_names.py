"""No list shifts or garbles a name, and names stay whole wherever they are shown."""

import json
from contextlib import suppress

import numpy as np
import pytest
from data_sets import CASES
from hypothesis import given
from hypothesis import strategies as st

import repg
from repg import RepgError
from repg.imaging import pictures
from repg.labels.classes import ClassList, describe, imagenet_classes, read_class_names, synonyms
from repg.labels.known import in_words
from repg.sources import open_source

THREE = CASES / "names/three-classes.npz"


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")

    def classes(text, name="names.txt"):
        (folder / name).write_text(text, encoding="utf-8")
        return open_source(THREE, str(folder / name)).labels.classes

    return classes


@pytest.mark.parametrize("name", ["heading.txt", "numbered.txt"])
def test_cases(name):
    labels = open_source(THREE, str(CASES / "names" / name)).labels
    assert labels.classes == ("cat", "dog", "fox") and labels.origin == f"the array 'labels', named by {name}"


@pytest.mark.parametrize(
    "text",
    [
        "0 cat\n1 dog\n2 fox",
        "2: fox\n0: cat\n1: dog\n3: owl",
        "My animals\n0. cat\n1. dog\n2. fox",
        "cat,0\ndog,1\nfox,2",
        "cat 0\ndog 1\nfox 2",
        '"0","cat"\n"1","dog"\n"2","fox"',
        "id;name;count\n2;fox;9\n0;cat;9\n1;dog;9",
        "Class names:\ncat,,\ndog,,\nfox,,",
        "{0: 'cat',\n 1: 'dog',\n 2: 'fox'}",
    ],
)
def test_text_lists(named, text):
    assert named(text) == ("cat", "dog", "fox")


@pytest.mark.parametrize(
    "value",
    [
        ["cat", "dog", "fox"],
        {"2": "fox", "0": "cat", "1": "dog"},
        {"fox": 2, "cat": 0, "dog": 1},
        {"model_type": "vit", "id2label": {"0": "cat", "1": "dog", "2": "fox"}},
        {"categories": [{"id": 2, "name": "fox"}, {"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}]},
    ],
)
def test_json_lists(named, value):
    assert named(json.dumps(value), "names.json") == ("cat", "dog", "fox")


@pytest.mark.parametrize(
    "names",
    [("cats, dogs", "Paris, Texas", "all"), ("1 euro", "2 euros", "5 euros"), ("digit 0", "digit 1", "digit 2")],
)
def test_names_stay_whole(named, names):
    assert named("\n".join(names)) == names
    assert [(describe(name), synonyms(name)) for name in names] == [(name, [name]) for name in names]


@pytest.mark.parametrize(
    "text",
    [
        "n01440764 tench, Tinca tinca\nn01443537 goldfish, Carassius auratus\nn01484850 weißer Hai",
        '{"0": ["n01440764", "tench"], "1": ["n01443537", "goldfish"], "2": ["n01484850", "weißer Hai"]}',
    ],
)
def test_wordnet_ids_beside_words(named, text):
    classes = ClassList(named(text), "the bank")
    assert classes.select(["n01440764", "Tinca tinca", "goldfish", "weißer Hai"]) == [0, 0, 1, 2]


def test_imagenet_in_words_is_imagenet(tmp_path):
    (tmp_path / "words.txt").write_text("\n".join(map(in_words, imagenet_classes())))
    assert read_class_names(str(tmp_path / "words.txt")) == imagenet_classes()
    maillots = ClassList(["maillot", "maillot, tank suit"], "")
    assert (maillots.match("n03710637"), maillots.match("n03710721")) == (0, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Animals\ncat\ndog\nfox", "4 names for 3 classes"),
        ("cat\ndog", "2 names for 3 classes"),
        ("1 cat\n2 dog\n3 fox", "Label 0 has no name"),
        ("0,cat\n0,dog\n1,fox", "repeats a number"),
        ("cat\tpet\ndog\tpet\nfox\twild", "several columns"),
        ("", "lacks a name"),
        ('["cat", 3]', "not a list of class names"),
    ],
)
def test_lists_that_do_not_fit(named, text, message):
    with pytest.raises(RepgError, match=message):
        named(text)


@given(
    st.lists(st.from_regex(r"[A-Zé猫][a-z]{6}(, [a-z]{3})?", fullmatch=True), min_size=3, max_size=3, unique=True),
    st.sampled_from(["{1}", '"{1}"', "{0} {1}", "{0}\t{1}", "{0},{1}", '{0},"{1}"', "{1};{0}"]),
    st.sampled_from(["", "name\n", "id,name\n"]),
)
def test_names_survive_any_numbering(named, names, line, heading):
    heading = heading if "," in line or "," not in heading else ""
    assert named(heading + "\n".join(line.format(*pair) for pair in enumerate(names))) == tuple(names)


@given(st.lists(st.sampled_from(["cat", "0", "1", "name", "id", ",", " ", "\t", "\n", '"', "{", "}", ":"])))
def test_any_list_is_read_or_refused(named, pieces):
    with suppress(RepgError):
        assert len(set(named("".join(pieces)))) == 3


def test_twins_stay_apart_in_a_saved_bank(tiny, tmp_path):
    repg.build_bank(THREE, tiny.encoder, class_names=str(CASES / "names/twins.txt")).save(tmp_path / "b.safetensors")
    classes = repg.load_bank(tmp_path / "b.safetensors").class_list
    assert classes.select(["0", "stork", "crane (2)"]) == [0, 1, 2]
    with pytest.raises(RepgError, match=r"crane \(0\) or crane \(2\)"):
        classes.find("crane")


def test_a_class_called_all_can_be_chosen():
    classes = ClassList(["ALL", "healthy"], "the bank")
    assert (classes.select(["all"]), classes.select(["*"])) == ([0], [0, 1])
    assert ClassList(["cats, dogs"], "").match("cats") is None


def drawn(caption):
    return pictures.grid([[np.zeros((32, 32, 3), np.uint8)]], [caption]).tobytes()


@pytest.mark.parametrize("pair", [("кот", "пёс"), ("猫", "犬"), ("γάτα", "λύκο"), ("x" * 40 + "a", "x" * 40 + "b")])
def test_captions_can_be_told_apart(pair):
    assert drawn(pair[0]) != drawn(pair[1])


def test_a_system_font_is_used_for_letters_that_others_lack(tmp_path, monkeypatch):
    from fontTools.ttLib import TTFont

    monkeypatch.setattr(pictures, "_system_fonts", list)
    spelt_out, font = drawn("猫"), TTFont(next(pictures._font_files()))
    for table in font["cmap"].tables:
        if table.isUnicode():
            table.cmap[ord("猫")] = table.cmap[ord("Ж")]
    font.save(tmp_path / "font.ttf")
    monkeypatch.setattr(pictures, "_system_fonts", lambda: [str(tmp_path / "font.ttf")])
    assert drawn("猫") == drawn("Ж") != spelt_out
