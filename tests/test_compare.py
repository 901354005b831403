"""From options or sources to the rows of a comparison, and its files."""

import csv
import json
import re
import shutil
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from helpers import GOLDEN, ROOT, make_classes, pixels, tiny_vae
from hypothesis import given
from hypothesis import strategies as st
from quick_scoring import AWKWARD, EVALUATION, NETWORK, cut_short, made_up_run, quick_networks  # noqa: F401

import repg
from repg import RepgError
from repg.models import Model
from repg.reports.names import short_names
from repg.reports.rows_file import read_rows
from repg.reports.variants import list_named_rows, list_variants


def names(comparison):
    return [row.name for row in comparison.rows]


@pytest.fixture(scope="module")
def scored(tiny, tmp_path_factory):
    output = tmp_path_factory.mktemp("comparison")
    settings = tiny.settings(classes=["red", "blue"], seeds="0-5", steps=3, control=True)
    return output, repg.compare(settings, ["strength=0,0.1,0.4"], output, tiny.images, EVALUATION)


def test_results_in_every_format(scored):
    output, comparison = scored
    results = json.loads((output / "results.json").read_text())
    expected = ["unguided", "strength=0.1", "strength=0.4", "random control, strength=0.1"]
    assert [row["name"] for row in results["variants"]] == [*expected, "random control, strength=0.4"]
    baseline, guided = results["variants"][:2]
    difference = guided["differences"]["kid"]
    assert difference["value"] == pytest.approx(guided["scores"]["kid"] - baseline["scores"]["kid"])
    assert difference["within_noise"] == (difference["low"] <= 0 <= difference["high"])
    assert guided["seconds_per_image"] > 0 and len(guided["incoherence"]) == 3 and guided["paired"]
    assert [row.steers for row in comparison.rows[:2]] == [False, True]

    rows = list(csv.DictReader((output / "results.csv").read_text("utf-8-sig").splitlines()))
    assert float(rows[1]["kid_low"]) == difference["low"] and rows[1]["network"] == NETWORK
    assert all((output / name).read_text().count("strength=0.4") >= 2 for name in ("results.md", "results.tex"))
    assert not any("FID" in (output / name).read_text() for name in ("results.md", "results.tex"))
    assert not any(str(output.parent) in path.read_text() for path in output.glob("results.*"))


def test_the_manual_lists_every_key_of_the_results(scored):
    results, manual = scored[1].to_dict(), (ROOT / "docs/compare.md").read_text()
    guided = results["variants"][1]
    keys = {*results, *guided, *guided["scores"], *guided["differences"]["kid"], *guided["incoherence"][0]}
    assert [key for key in keys if f"`{key.removesuffix('_error')}`" not in manual] == []


def test_finished_runs_are_reused(scored, tiny, tmp_path, monkeypatch):
    output = shutil.copytree(scored[0], tmp_path / "again")
    monkeypatch.setattr(Model, "__post_init__", None)
    again = repg.compare(tiny.settings(classes=["red", "blue"], seeds="0-3", steps=3, strength=0.4), [], output)
    assert [(row.name, len(row.run)) for row in again.rows] == [("unguided", 4), ("guided", 4)]


@pytest.mark.parametrize(
    "vary",
    [
        "rule=relative,authors,eq10",
        "loss=contrastive,cosine",
        "temperature=0.1,1",
        "k=1,3",
        "selection=closest,mean",
        "sampler=ddpm,ddim",
        "steps=6,8",
    ],
)
def test_each_option_varies(tiny, tmp_path, cli, vary):
    flags = "--class", "all", "--seeds", "0-1", "--sampler", "ddpm", "--vary", vary, "-o", tmp_path, "--json"
    results = json.loads(cli("compare", *tiny.sample_flags, *flags).out)
    drawn = {pixels(repg.Run(tmp_path / row["run"])).tobytes() for row in results["variants"]}
    assert len(drawn) == vary.count(",") + 2
    assert results["recommended"] is None


def test_names_say_all_that_sets_a_row_apart(tiny, tmp_path):
    vary = ["steps=4,3", "k=1,2", "strength=0,0.2"]
    comparison = repg.compare(tiny.settings(seeds="0"), vary, tmp_path)
    assert {row.name: row.settings["steps"] for row in comparison.rows if not row.settings["strength"]} == {
        "unguided, steps=4": 4,
        "unguided, steps=3": 3,
    }
    assert names(comparison)[:2] == ["unguided, steps=4", "steps=4, k=1, strength=0.2"]
    with_classifier = list_variants(repg.Settings(classifier_guidance="eds"), [])
    assert [variant.name for variant in with_classifier] == ["unguided", "guided, classifier_guidance=eds"]


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map("/".join), min_size=1, unique=True))
def test_different_paths_get_different_short_names(paths):
    short = short_names(paths)
    assert len(set(short)) == len(paths) and all(map(str.endswith, paths, short))


def test_mistakes_come_before_sampling(tiny, tmp_path, cli):
    def refused(*flags):
        return cli("compare", *tiny.sample_flags, *flags, "-o", tmp_path / "out", fails=True).err

    def refused_rows(text, *flags):
        (tmp_path / "rows.toml").write_text(text)
        return refused("--rows", tmp_path / "rows.toml", *flags)

    big = make_classes(tmp_path / "big", size=24)
    assert "Try strength" in refused("--vary", "strenght=1")
    assert "--rule cannot be" in refused("--vary", "rule=relative,wrong")
    assert "--resize-reference" in refused("--reference", big)
    assert "Too few" in refused("--reference", tiny.images, "--seeds", "0-2")
    assert "nothing to compare" in refused("--strength", 0)
    assert "Could not read" in refused("--rows", tmp_path / "absent.toml")
    assert "Could not read" in refused_rows("[a")
    assert "no rows" in refused_rows("")
    assert "in no row" in refused_rows("strength = 1")
    assert 'quote it: ["0.2"]' in refused_rows("[0.2]\nstrength = 0.2")
    assert "a row of its own" in refused_rows("[a]\nk = [1, 2]")
    assert "In the row 'a': --steps cannot be" in refused_rows("[a]\nsteps = 1.5")
    assert "'a' and 'b' draw the same" in refused_rows("[a]\nk = 1\n[b]\nk = 1")
    assert "Remove its options" in refused_rows("[a]\nsource = 'x'\nk = 1")
    assert "no file or folder" in refused_rows("[a]\n[b]\nsource = 'absent'")
    assert "sizes differ" in refused_rows(f"[a]\n[b]\nsource = '{big}'", "--reference", tiny.images)
    assert "not both" in refused_rows("[a]", "--vary", "k=1")
    assert not (tmp_path / "out").exists()


@given(st.sampled_from(["k", "cfg", "prompt", "seeds", "source", "x"]), st.sampled_from(["1", "'a'", "[1]", "{}", ""]))
def test_any_rows_file_gives_rows_or_is_refused(tmp_path_factory, key, value):
    (path := tmp_path_factory.getbasetemp() / "any.toml").write_text(f"[row]\n{key} = {value}")
    with suppress(RepgError):
        assert list_named_rows(repg.Settings(), read_rows(path), repr)[-1].name == "row"


def test_the_manuals_rows_file(tiny, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (text,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/compare.md").read_text(), re.DOTALL)
    (tmp_path / "rows.toml").write_text(text)
    np.savez("their-samples.npz", pixels(repg.open_images(tiny.images)).astype(np.uint8))
    flags = "--rows", "rows.toml", "--steps", 4, "--reference", tiny.images, "--network", NETWORK, "--judge", NETWORK
    out = cli("compare", *tiny.sample_flags, *flags).out
    rows = json.loads((tmp_path / "comparison/results.json").read_text())["variants"]
    assert [(row["name"], row["paired"], row["settings"].get("strength")) for row in rows] == [
        ("Unguided", True, 0),
        ("RepG, gentle", True, 0.15),
        ("RepG, cosine loss", True, 0.3),
        ("Their method", False, None),
    ]
    assert [row["scores"]["subject_kept"] is not None for row in rows] == [False, True, True, False]
    assert "without pairing: Their method" in out
    assert max(len(line) for line in out.splitlines() if line.startswith("RepG")) <= 120


def test_named_rows_from_python_get_a_baseline(tiny, tmp_path):
    settings, bank = tiny.settings(seeds="0", steps=4), repg.load_bank(tiny.bank)
    rows = {"short": {"prototypes": bank}, "long": {"steps": 5}}
    assert names(repg.compare(settings, rows, tmp_path)) == ["unguided, steps=4", "short", "long"]
    rows = {"ours": {}, "plain": {"strength": 0}}
    assert names(repg.compare(replace(settings, control=True), rows, tmp_path)) == [
        "plain",
        "ours",
        "random control, ours",
    ]


def test_runs_pair_on_the_seeds_that_all_can_read(tiny, tmp_path):
    runs = [made_up_run(tmp_path / name, range(8)) for name in ("first", AWKWARD)]
    cut_short(runs[0].folder / "images/000000.png")
    cut_short(runs[1].folder / "images/000003.png")
    (runs[1].folder / "images/000007.png").unlink()
    comparison = repg.compare_runs([run.folder for run in runs], output := tmp_path / "out", tiny.images, EVALUATION)
    assert [row.run.seeds for row in comparison.rows] == [[1, 2, 4, 5, 6]] * 2
    twin = comparison.to_dict()["variants"][1]
    assert twin["images"] == 5 and twin["scores"]["subject_kept"] == 1
    assert [twin["differences"]["kid"][end] for end in ("low", "high")] == pytest.approx([0, 0], abs=1e-6)
    notes = " ".join(comparison.notes)
    assert "first: Left out as unreadable: 1 of 8" in notes and "unfinished, with 7 of its 8" in notes

    assert list(csv.reader((output / "results.csv").read_text("utf-8-sig").splitlines()))[2][0] == f"'{AWKWARD}"
    assert r"\<img" in (output / "results.md").read_text()
    assert len(repg.compare_runs([run.folder for run in runs], output).rows[0].run) == 5
    with pytest.raises(RepgError, match="needs two runs"):
        repg.compare_runs(runs[:1], output)


def test_rows_with_unknown_or_other_seeds_are_not_paired(tiny, tmp_path):
    run, later = made_up_run(tmp_path / "a/run", range(8)), made_up_run(tmp_path / "b/run", range(7, 17))
    copy = repg.ImageArray(pixels(run).astype(np.uint8), name="copy")
    comparison = repg.compare_runs([run.folder, later.folder, copy, tiny.images], tmp_path, tiny.images, EVALUATION)
    rows = comparison.to_dict()["variants"]
    assert names(comparison) == ["a/run", "b/run", "copy", "images"]
    assert [(row["images"], row["paired"]) for row in rows[1:]] == [(8, False)] * 3
    assert len(set(comparison.rows[3].images.labels.indexes)) == 3  # though the folder's first 8 are of two classes
    error = (
        pixels(run).std((1, 2)).mean(1).std(ddof=1) / pixels(repg.open_images(tiny.images)).std((1, 2)).mean() / 8**0.5
    )
    assert rows[2]["differences"]["contrast"]["high"] == pytest.approx(2.365 * 2**0.5 * error, rel=0.01)
    assert names(repg.compare_runs({"ours": run, "theirs": copy}, tmp_path)) == ["ours", "theirs"]


def test_subject_kept_sees_a_changed_subject_without_labels(tiny, tmp_path):
    real = repg.open_images(tiny.images)  # six of each class
    runs = [made_up_run(tmp_path / name, range(18)) for name in ("plain", "same", "changed")]
    for run, shift in zip(runs, (0, 0, 6), strict=True):
        (run.folder / "run.json").write_text(json.dumps(run.record | {"classes": [], "labels": []}))
        for seed in run.seeds:
            real.read((seed + shift) % 18).save(run.folder / run.paths[seed])
    comparison = repg.compare_runs([run.folder for run in runs], tmp_path / "out", real, EVALUATION)
    assert [row.scores.to_dict()["subject_kept"] for row in comparison.rows] == [None, 1, 0]
    assert "accuracy" not in comparison.rows[1].scores.estimates


def test_a_network_that_guided_is_named_in_every_table(tiny, tmp_path):
    runs = [made_up_run(tmp_path / "plain"), made_up_run(tmp_path / "guided", encoder=NETWORK, strength=1)]
    evaluation = repg.Evaluation(network=NETWORK, judge="none", resize_reference=True)
    repg.compare_runs(runs, tmp_path, make_classes(tmp_path / "big", size=24), evaluation)
    for name in ("results.json", "results.md", "results.tex", "report.html"):
        text = (tmp_path / name).read_text().replace("\\", "")
        assert f"{NETWORK} also guided" in text and "resized to 16x16" in text


@pytest.mark.slow
def test_rows_against_only_statistics(tmp_path, random_inception):
    np.savez_compressed(path := tmp_path / "stats.npz", mu=np.zeros(2048), sigma=np.eye(2048))
    runs = [made_up_run(tmp_path / str(tint), range(10), tint=tint, traced=True) for tint in (0, 100)]
    comparison = repg.compare_runs(runs, tmp_path, path, repg.Evaluation(inception_weights=random_inception))
    assert [column.title for column in comparison.columns] == ["FID", "IS"]
    assert "FID is better" in comparison.verdict and "only statistics" in (tmp_path / "results.tex").read_text()


def test_report_does_not_grow_with_the_run(tmp_path):
    sizes = []
    for count in (20, 400):
        runs = [made_up_run(tmp_path / f"{count}-{tint}", range(count), tint=tint) for tint in (0, 9)]
        repg.compare_runs(runs, tmp_path / "out")
        sizes.append((tmp_path / "out/report.html").stat().st_size)
    assert sizes[1] < 1.01 * sizes[0]


@pytest.mark.slow
def test_varying_cfg_decoder_and_bank_on_a_latent_model(tiny, tmp_path, monkeypatch):
    tiny_vae().save_pretrained(tmp_path / "vae")
    (tmp_path / "other").mkdir()
    repg.build_bank(tiny.images, tiny.encoder, k=1).save(twin := tmp_path / "other" / tiny.bank.name)
    settings = tiny.settings(
        pixel=None, latent=GOLDEN / "dit.safetensors", vae=tmp_path / "vae", target="red", seeds="0", steps=3
    )
    vary = ["cfg=2,1", "decoder=fitted,full", f"bank={tiny.bank},{twin}"]
    first = repg.compare(settings, vary, tmp_path / "out")
    assert len({pixels(row.run).tobytes() for row in first.rows}) == 9
    assert names(first)[::8] == ["unguided, cfg=2", "cfg=1, decoder=full, prototypes=other/bank.safetensors"]
    assert "cheap decoder" in (tmp_path / "out/report.html").read_text()

    monkeypatch.chdir(tmp_path)
    (tmp_path / "full").mkdir()  # a folder that happens to have a decoder's name changes nothing
    assert [row.run.folder for row in repg.compare(settings, vary, tmp_path / "out").rows] == [
        row.run.folder for row in first.rows
    ]
