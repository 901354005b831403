import csv
import json
import shutil

import numpy as np
import pytest
from helpers import GOLDEN, make_classes, tiny_vae

import repg
from repg import Evaluation, RepgError
from repg.metrics.estimate import Estimate
from repg.models import Model
from repg.reports.results import Comparison, Row

AWKWARD = '=1+<img src=x onerror="document.title=1">_&%$#{\\}|'


@pytest.fixture(scope="module")
def scored(tiny, tmp_path_factory):
    output = tmp_path_factory.mktemp("comparison")
    settings = tiny.settings(classes=["red", "blue"], seeds="0-5", steps=3, control=True)
    evaluation = Evaluation(network="resnet18.a1_in1k", judge="resnet18.a1_in1k")
    return output, repg.compare(settings, ["strength=0,0.1,0.4"], output, tiny.images, evaluation), evaluation


def test_results_in_every_format(scored):
    output, _, _ = scored
    results = json.loads((output / "results.json").read_text())
    names = ["unguided", "strength=0.1", "strength=0.4", "random control, strength=0.1", "random control, strength=0.4"]
    assert [row["name"] for row in results["variants"]] == names
    baseline, guided = results["variants"][:2]
    difference = guided["differences"]["kid"]
    assert difference["value"] == pytest.approx(guided["scores"]["kid"] - baseline["scores"]["kid"])
    assert difference["within_noise"] == (difference["low"] <= 0 <= difference["high"])
    assert guided["seconds_per_image"] > 0 and len(guided["incoherence"]) == 3

    rows = list(csv.DictReader((output / "results.csv").read_text("utf-8-sig").splitlines()))
    assert float(rows[1]["kid_low"]) == difference["low"]
    assert all((output / name).read_text().count("strength=0.4") >= 2 for name in ("results.md", "results.tex"))
    assert not any(str(output.parent) in path.read_text() for path in output.glob("re*"))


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
        "steps=3,4",
    ],
)
def test_each_option_varies(tiny, tmp_path, cli, vary):
    results = json.loads(
        cli("compare", *tiny.sample_flags, "--class", "all", "--vary", vary, "-o", tmp_path, "--json").out
    )
    assert len({json.dumps(row["settings"]) for row in results["variants"]}) == vary.count(",") + 2
    assert results["recommended"] is None


def test_mistakes_come_before_sampling(tiny, tmp_path, cli):
    def refused(*flags):
        return cli("compare", *tiny.sample_flags, *flags, "-o", tmp_path / "out", fails=True).err

    assert "Try strength" in refused("--vary", "strenght=1")
    assert "--rule cannot be" in refused("--vary", "rule=relative,wrong")
    assert "sizes differ" in refused("--reference", make_classes(tmp_path / "big", size=24))
    assert "Too few" in refused("--reference", tiny.images, "--seeds", "0-2")
    assert "nothing to compare" in refused("--strength", 0)
    assert not (tmp_path / "out").exists()


def test_recommendation_needs_to_beat_noise_and_the_control(scored):
    plain, guided, _, control, _ = (row.run for row in scored[1].rows)
    chance = np.random.default_rng(0)

    def recommended(*kids):
        scores = [repg.Scores("x", 100, 100, {"kid": Estimate(kid, chance.normal(size=100))}) for kid in kids]  # +-0.1
        rows = [
            Row(*row) for row in zip(("plain", "guided", "control"), (plain, guided, control), scores, strict=False)
        ]
        best = Comparison(rows, "real", []).recommended
        return best and best.name

    assert [recommended(5, 4), recommended(5, 4.9), recommended(5, 6)] == ["guided", "plain", "plain"]
    assert [recommended(5, 3, 4), recommended(5, 4, 4.1)] == ["guided", None]


@pytest.fixture(scope="module")
def awkward(scored, tiny, tmp_path_factory):
    root, (_, comparison, evaluation) = tmp_path_factory.mktemp("awkward"), scored
    renamed = shutil.copytree(comparison.rows[2].run.folder, root / AWKWARD)
    (renamed / "images/000005.png").unlink()
    folders = [comparison.rows[0].run.folder, renamed, comparison.rows[1].run.folder]
    return root / "out", repg.compare_runs(folders, root / "out", tiny.images, evaluation)


def test_finished_runs_pair_on_shared_seeds_and_names_stay_text(awkward):
    output, comparison = awkward
    assert [row.run.seeds for row in comparison.rows] == [[0, 1, 2, 3, 4]] * 3
    assert list(csv.reader((output / "results.csv").read_text("utf-8-sig").splitlines()))[2][0] == f"'{AWKWARD}"
    assert r"\_\&\%\$\#\{\textbackslash{}\}\textbar{}" in (output / "results.tex").read_text()
    assert r"\<img" in (output / "results.md").read_text()
    with pytest.raises(RepgError, match="needs two runs"):
        repg.compare_runs([comparison.rows[0].run.folder], output)


def test_report_in_a_browser(awkward, browser):
    page, problems, requests = browser.new_page(), [], []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.goto((awkward[0] / "report.html").as_uri())
    assert page.title() == "repg comparison" and page.locator("tbody th").nth(1).text_content() == AWKWARD
    assert page.locator("img.plot").count() == 2 and page.locator(".strip img").count() == 9
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

    pair = page.locator(".pair").first
    before = pair.screenshot()
    pair.locator("input").fill("5")
    slid = pair.screenshot()
    page.select_option("#variant", index=1)
    assert len({before, slid, pair.screenshot()}) == 3
    assert not problems and [url for url in requests if not url.startswith("data:")] == [page.url]


def test_report_does_not_grow_with_the_run(scored, tmp_path):
    sizes = []
    for count in (20, 2000):
        folders = [
            shutil.copytree(row.run.folder, tmp_path / f"{count}-{i}") for i, row in enumerate(scored[1].rows[:2])
        ]
        for folder in folders:
            for seed in range(6, count):
                (folder / f"images/{seed:06d}.png").hardlink_to(folder / "images/000000.png")
        repg.compare_runs(folders, tmp_path / "out")
        sizes.append((tmp_path / "out/report.html").stat().st_size)
    assert sizes[1] < 1.01 * sizes[0]


def test_varying_cfg_decoder_and_bank_on_a_latent_model(tiny, tmp_path, monkeypatch):
    tiny_vae().save_pretrained(tmp_path / "vae")
    (tmp_path / "other").mkdir()
    repg.build_bank(tiny.images, tiny.encoder, k=1).save(twin := tmp_path / "other" / tiny.bank.name)
    settings = tiny.settings(
        pixel=None, latent=GOLDEN / "dit.safetensors", vae=tmp_path / "vae", target="red", seeds="0", steps=3
    )
    vary = ["cfg=1,2", "decoder=fitted,full", f"bank={tiny.bank},{twin}"]
    first = repg.compare(settings, vary, tmp_path / "out")
    assert len({row.name for row in first.rows}) == len({row.run.folder for row in first.rows}) == 9

    monkeypatch.chdir(tmp_path)
    (tmp_path / "full").mkdir()  # a folder that happens to have a decoder's name changes nothing
    assert [row.run.folder for row in repg.compare(settings, vary, tmp_path / "out").rows] == [
        row.run.folder for row in first.rows
    ]
