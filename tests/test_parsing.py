"""Seeds, classes, settings and --vary."""

import csv
import io
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import repg
from repg import RepgError, Settings
from repg.labels.classes import CIFAR10, ClassList, imagenet_classes
from repg.reports.variants import list_variants, parse_vary
from repg.settings.seeds import format_seeds, parse_seeds


@given(st.sets(st.integers(0, 60) | st.integers(0, 2**32 - 1), min_size=1))
def test_seeds_round_trip(seeds):
    assert parse_seeds(format_seeds(seeds)) == sorted(seeds)


@given(st.text("0123456789,- x²٣", max_size=6))
def test_any_seed_text_parses_or_is_refused(text):
    with suppress(RepgError):
        seeds = parse_seeds(text)
        assert seeds and seeds == sorted(set(seeds)) and set(text) <= set("0123456789,- ")


@pytest.mark.parametrize("text", ["", "5-2", "-1", "1,,2", "0-4000000000", "99999999999", "9" * 5000])
def test_bad_seeds(text):
    with pytest.raises(RepgError):
        parse_seeds(text)


@given(st.lists(st.text(min_size=1), min_size=1, max_size=8, unique=True), st.text())
def test_a_class_is_found_by_its_own_name_and_no_query_crashes(names, query):
    classes = ClassList(names, "the bank")
    assert [classes.find(name) for name in names] == list(range(len(names)))
    with suppress(RepgError):
        assert 0 <= classes.find(query) < len(names)


def test_class_spellings():
    imagenet = ClassList(imagenet_classes(), "the model")
    assert imagenet.select(["Golden_Retriever", "207", "N02099601", "Tinca tinca"]) == [207, 207, 207, 0]
    assert ClassList(CIFAR10, "").select(["ALL"]) == list(range(10))
    assert ClassList(["3", "7"], "").find("7") == 1
    with pytest.raises(RepgError, match=r"n02012849.* or .*n03126707"):
        imagenet.find("crane")
    with pytest.raises(RepgError, match="Did you mean 'golden retriever'"):
        imagenet.find("golden retreiver")


def test_classes_match_by_name_or_wordnet_id_only():
    bank = ClassList(["zebra", "Golden retriever", "0"], "the bank")
    assert (bank.match("n02099601"), bank.match("n02391049"), bank.match("n01440764"), bank.match("1")) == (
        1,
        0,
        None,
        None,
    )


@given(st.lists(st.text(st.characters(categories=["L", "N", "P"]), min_size=1), min_size=1, max_size=5, unique=True))
def test_vary_values_survive_quoting(values):
    csv.writer(line := io.StringIO(), lineterminator="").writerow(values)
    assert parse_vary(f"prompt={line.getvalue()}") == ("prompt", values)


@given(st.sampled_from(["k", "strength", "rule", "control", "seeds", "", "x"]), st.text(max_size=10))
def test_any_vary_text_gives_variants_or_is_refused(name, values):
    with suppress(RepgError):
        assert list_variants(Settings(), [f"{name}={values}"])[0].settings.strength == 0


def test_vary_multiplies_out_and_adds_controls():
    variants = list_variants(Settings(control=True), ["K=1,5", "--gamma=0, 2"])
    assert [(v.settings.k, v.settings.strength, v.settings.control) for v in variants[1:]] == [
        *[(k, strength, False) for k in (1, 5) for strength in (0, 2)],
        *[(k, 2, True) for k in (1, 5)],
    ]


@pytest.mark.parametrize(
    "changes",
    [
        {"strength": "nan"},
        {"strength": "inf"},
        {"strength": -1},
        {"steps": 0},
        {"steps": 2.5},
        {"k": 10**6},
        {"rule": "x"},
        {"temperature": 0},
    ],
)
def test_bad_settings_name_their_flag(changes):
    with pytest.raises(RepgError, match=f"--{next(iter(changes))} cannot be"):
        Settings(**changes)


def test_presets_hold_table_6_and_flags_win():
    table = {
        "iddpm-64": (5, 1, 10),
        "adm-64": (5, 1, 10),
        "adm-64-cfg": (5, 1, 8),
        "adm-256": (10, 2, 20),
        "adm-256-cfg": (10, 2, 20),
        "dit-256-cfg": (10, 2, 15),
    }
    for name, values in table.items():
        settings = repg.preset(name)
        assert (settings.k, settings.temperature, settings.strength, settings.rule) == (*values, "authors")
    changed = repg.preset("dit-256-cfg", pixel="cifar10", strength=3, prototypes="cifar10")
    assert (changed.latent, changed.strength, changed.encoder, changed.precision) == (None, 3, "mocov2", "float32")


def test_a_preset_refuses_a_bank_of_another_encoder(cli, tmp_path):
    flags = "--preset", "adm-64", "--prototypes", "imagenet", "-o", tmp_path
    assert "built with mocov2 at 64 px" in cli("sample", *flags, fails=True).err
