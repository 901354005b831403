import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY_ENCODER, make_classes, picture, same_bank
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import repg
from repg import RepgError
from repg.banks import selection
from repg.banks.build import reselect
from repg.encoders.extractor import EncoderExtractor
from repg.sources import FeatureSet, Labels


@pytest.fixture
def reps3(tmp_path):
    chance = np.random.default_rng(0)
    labels = chance.permutation(np.repeat([3, 7, 12], 40))
    features = (chance.normal(size=(120, 128)) + 2 * chance.normal(size=(13, 128))[labels]).astype(np.float32)
    np.savez(tmp_path / "reps3.npz", features, labels)
    return tmp_path / "reps3.npz", [features[labels == label] for label in (3, 7, 12)]


def test_closest_and_mean_follow_their_formulas(reps3, monkeypatch):
    monkeypatch.setattr(selection, "_SAMPLE_VALUES", 128 * 30)  # exact even when only a sample fits in memory
    path, classes = reps3
    closest = [rows[np.linalg.norm(rows - rows.mean(0), axis=1).argsort()[:5]] for rows in classes]
    bank = repg.build_bank(path, k=5, select="closest")
    assert (bank.encoder.name, bank.classes) == ("mocov2", ("3", "7", "12"))
    assert np.array_equal(bank.prototypes, np.concatenate(closest))
    assert np.allclose(repg.build_bank(path, select="mean").prototypes, [rows.mean(0) for rows in classes], atol=1e-5)


def test_random_takes_distinct_members_repeatably(reps3):
    path, classes = reps3
    bank = repg.build_bank(path, k=5, select="random")
    for label, rows in enumerate(classes):
        assert len({tuple(row) for row in bank.prototypes[bank.labels == label].numpy()} & set(map(tuple, rows))) == 5
    assert same_bank(bank, repg.build_bank(path, k=5, select="random"))
    assert not same_bank(bank, repg.build_bank(path, k=5, select="closest"))


def test_kmeans_finds_the_modes_of_a_class(tmp_path):
    chance = np.random.default_rng(0)
    modes = np.eye(128)[:3]
    np.savez(tmp_path / "f.npz", modes[chance.integers(0, 3, 90)] + 0.01 * chance.normal(size=(90, 128)))
    found = repg.build_bank(tmp_path / "f.npz", k=3, select="kmeans").prototypes.numpy()
    assert np.all((found @ modes.T).max(0) > 0.98)


def test_simsiam_file_uses_the_projector(tmp_path):
    np.savez(tmp_path / "reps3.npz", np.zeros((2, 2048)), np.ones((2, 2048)), np.array([0, 1]))
    bank = repg.build_bank(tmp_path / "reps3.npz", select="closest")
    assert bank.encoder.name == "simsiam" and bank.prototypes.eq(1).all()


def test_features_of_another_width_are_refused(reps3):
    with pytest.raises(RepgError, match="128-wide features and dinov2-small gives 384"):
        repg.build_bank(reps3[0], "dinov2-small")


def test_separation_is_measured_on_held_out_images(reps3, tmp_path):
    assert repg.build_bank(reps3[0]).accuracy == 1
    np.savez(tmp_path / "noise.npz", np.random.default_rng(0).normal(size=(400, 128)), np.arange(400) % 4)
    assert repg.build_bank(tmp_path / "noise.npz", k=100, select="random").accuracy < 0.45  # in sample it would be 1


def test_build_show_and_sheet(tiny, tmp_path, cli):
    bank = tmp_path / "b.safetensors"
    build = "prototypes", "build", tiny.images, "-o", bank, "-k", 2, "--select", "closest", *tiny.build_flags
    cli(*build, "--sheet", tmp_path / "first.png")
    assert "thumbnails" not in load_file(bank) and Image.open(tmp_path / "first.png").height == 3 * 66 - 2
    built = cli(*build, "--thumbnails")
    assert "labels come from" in built.err
    assert "100.0% of 3 held-out" in built.out
    shown = json.loads(cli("prototypes", "show", bank, "--json", "--sheet", tmp_path / "sheet.png").out)
    assert [shown[key] for key in ("encoder", "classes", "prototypes", "images")] == [
        TINY_ENCODER,
        ["blue", "green", "red"],
        6,
        18,
    ]
    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))
    assert [sheet[row : row + 60, -60:].mean((0, 1)).argmax() for row in (0, 66, 132)] == [2, 1, 0]
    assert os.fsencode(tmp_path.parent) not in bank.read_bytes()


def test_shipped_banks(cli):
    assert [row["name"] for row in json.loads(cli("prototypes", "list", "--json").out)] == ["cifar10", "imagenet"]
    cifar, imagenet = repg.load_bank("cifar10"), repg.load_bank("imagenet")
    assert cifar.thumbnails is None and imagenet.thumbnails is None
    assert cifar.accuracy > 0.85 and imagenet.class_list.find("Golden Retriever") == 207


@pytest.fixture
def counted(tiny, monkeypatch):
    """The number of images that pass through the tiny encoder."""
    seen, extract = [], EncoderExtractor.extract
    monkeypatch.setattr(EncoderExtractor, "extract", lambda self, images: seen.extend(images) or extract(self, images))
    return seen


def test_cache_is_reused_only_for_the_same_images_and_encoder(tiny, tmp_path, counted):
    images, cache = make_classes(tmp_path / "images"), tmp_path / "features.h5"
    first = repg.build_bank(images, tiny.encoder, cache=cache, select="mean")
    repg.build_bank(images, tiny.encoder, cache=cache, k=2, select="closest")
    assert len(counted) == 18

    torch.save({key: value * 1.5 for key, value in torch.load(tiny.weights).items()}, tmp_path / "other.pt")
    other = repg.build_bank(
        images, TINY_ENCODER, size=32, encoder_weights=tmp_path / "other.pt", cache=cache, select="mean"
    )
    assert not same_bank(other, first)
    assert same_bank(repg.build_bank(images, tiny.encoder, cache=cache, select="mean"), first) and len(counted) == 36

    before = (images / "red/000.png").stat()
    picture(999).save(images / "red/000.png")
    os.utime(images / "red/000.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not same_bank(repg.build_bank(images, tiny.encoder, cache=cache, select="mean"), first)


def test_interrupted_build_resumes(tiny, tmp_path, counted):
    images = make_classes(tmp_path / "images", per_class=20)

    def interrupt(task, done, total):
        if done >= 32:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        repg.build_bank(images, tiny.encoder, cache=tmp_path / "a.h5", progress=interrupt)
    resumed = repg.build_bank(images, tiny.encoder, cache=tmp_path / "a.h5")
    assert len(counted) == 60
    assert same_bank(resumed, repg.build_bank(images, tiny.encoder, cache=tmp_path / "b.h5"), 0)


def test_other_files_are_never_overwritten(tiny, tmp_path, cli):
    save_file({"weight": torch.ones(1)}, model := tmp_path / "model.safetensors")
    repg.build_bank(tiny.images, tiny.encoder, cache=(cache := tmp_path / "cut.h5"))
    os.truncate(cache, 3000)
    build = ("prototypes", "build", tiny.images, *tiny.build_flags)
    assert "not a readable bank" in cli(*build, "-o", model, fails=True).err
    assert (
        "not a whole feature cache" in cli(*build, "-o", tmp_path / "b.safetensors", "--cache", cache, fails=True).err
    )
    assert "weight" in load_file(model) and cache.stat().st_size == 3000


def test_reselecting_equals_building_again(tiny):
    again = reselect(repg.load_bank(tiny.bank), 2, "closest")
    assert same_bank(again, repg.build_bank(tiny.images, tiny.encoder, k=2, select="closest"), 0)
    with pytest.raises(RepgError, match="keeps no other features"):
        reselect(replace(again, pool=None), 1, None)


def test_combining_merges_classes_by_name(tiny, tmp_path, reps3):
    extra = repg.build_bank(make_classes(tmp_path / "more", 2, names=["red", "zebra"]), tiny.encoder)
    repg.combine_banks([repg.load_bank(tiny.bank), extra]).save(tmp_path / "both.safetensors")
    both = repg.load_bank(tmp_path / "both.safetensors")
    assert both.classes == ("blue", "green", "red", "zebra") and both.counts.tolist() == [6, 6, 8, 2]
    assert torch.equal(both.prototypes[both.labels == 3], extra.prototypes[extra.labels == 1])
    with pytest.raises(RepgError, match="does not fit"):
        repg.combine_banks([extra, repg.build_bank(reps3[0])])


def test_combining_gives_the_colours_of_all_the_images_and_embeds_photos_to_suit(tiny):
    red, blue = ([picture(seed, 40, tint) for seed in range(3)] for tint in ((110, 0, 0), (0, 0, 110)))
    combined = repg.combine_banks([repg.build_bank(red, tiny.encoder), blue], tiny.encoder)
    assert torch.allclose(combined.colours, repg.build_bank(red + blue, tiny.encoder).colours, atol=1e-4)


def test_a_path_is_never_a_shipped_name(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_classes(tmp_path / "imagenet")
    settings = tiny.settings(prototypes=Path("./imagenet"), encoder=tiny.encoder, classes="red", seeds=0)
    assert repg.sample(settings).labels.classes == ("blue", "green", "red")
    with pytest.raises(RepgError, match="no bank"):
        repg.load_bank(Path("cifar10"))


def test_class_names_name_a_numbered_bank(tiny, tmp_path):
    numbered = repg.build_bank(make_classes(tmp_path / "images", names="012"), tiny.encoder)
    (tmp_path / "names.txt").write_text("fox\nhen\nowl\n")
    settings = tiny.settings(prototypes=numbered, class_names=tmp_path / "names.txt", classes="hen", seeds=0)
    assert "Target: hen" in repg.sample(settings, tmp_path / "run").outcome


def test_bank_from_text_guides(tiny, tiny_clip, tmp_path, cli):
    name, weights = tiny_clip
    bank = tmp_path / "words.safetensors"
    cli(
        "prototypes",
        "build",
        "--text",
        "a {red} fox",
        "--text",
        "n02099601",
        "-o",
        bank,
        "--encoder",
        name,
        "--encoder-weights",
        weights,
    )
    assert repg.load_bank(bank).classes == ("a {red} fox", "n02099601")
    settings = tiny.settings(prototypes=bank, encoder_weights=weights, seeds="0")
    fox, dog = (repg.sample(replace(settings, classes=[c]), tmp_path / c).read(0) for c in ("0", "golden retriever"))
    assert fox != dog
    assert (
        "cannot embed text" in cli("prototypes", "build", "--text", "x", "-o", bank, *tiny.build_flags, fails=True).err
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tensors, header: header.update(format=99), "format version 99"),
        (lambda tensors, header: tensors["prototypes"].fill_(float("nan")), "not a whole bank"),
        (lambda tensors, header: tensors["labels"].fill_(10**12), "not a whole bank"),
        (lambda tensors, header: tensors.pop("whitening"), "not a whole bank"),
        (lambda tensors, header: header["encoder"].update(name="timm:hf-hub:someone/model"), "no encoder"),
        (lambda tensors, header: header["encoder"].update(name="open_clip:local-dir:/tmp"), "no encoder"),
        (lambda tensors, header: header["encoder"].update(name="os.system"), "no encoder"),
        (lambda tensors, header: header["encoder"].update(size=10**6), "cannot look at"),
        (lambda tensors, header: header["encoder"].update(size="big"), "not a whole bank"),
        (lambda tensors, header: header["encoder"].update(weights_hash="0"), "does not fit the encoder"),
    ],
)
def test_strange_banks_get_one_line(tiny, tmp_path, cli, damage, message):
    tensors = {key: value.clone() for key, value in load_file(tiny.bank).items()}
    header = json.loads(safe_open(tiny.bank, "pt").metadata()["repg"])
    damage(tensors, header)
    save_file(tensors, bank := tmp_path / "strange.safetensors", {"repg": json.dumps(header)})
    assert message in cli("sample", *tiny.sample_flags, "--prototypes", bank, "-o", tmp_path / "run", fails=True).err
    assert not (tmp_path / "run").exists()


def test_truncated_bank(tiny, tmp_path, cli):
    (tmp_path / "cut.safetensors").write_bytes(tiny.bank.read_bytes()[:-100])
    assert "not a whole bank" in cli("prototypes", "show", tmp_path / "cut.safetensors", fails=True).err


@given(
    names=st.lists(st.text(min_size=1, max_size=8), min_size=1, max_size=12),
    k=st.integers(1, 4),
    select=st.sampled_from(["closest", "random", "mean", "kmeans"]),
)
def test_round_trip(tmp_path_factory, names, k, select):
    rows = names * 2
    features = np.random.default_rng(k).normal(size=(len(rows), 128))
    bank = repg.build_bank(FeatureSet("x", features, Labels.from_names(rows), path=None), k=k, select=select)
    bank.save(path := tmp_path_factory.mktemp("bank") / "b.safetensors")
    loaded = repg.load_bank(path)
    assert loaded.identity == bank.identity and repg.summarise(loaded) == repg.summarise(bank)
    assert (
        set(loaded.classes) == set(names) and 1 <= loaded.labels.bincount().min() <= loaded.labels.bincount().max() <= k
    )
