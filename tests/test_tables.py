"""What the verdict and the tables say about made-up scores."""

import csv
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from quick_scoring import AWKWARD, made_up_comparison, made_up_run

import repg
from repg.metrics.estimate import Estimate
from repg.metrics.scores import METRICS, NETWORK_METRICS
from repg.reports import page
from repg.reports.columns import score_columns
from repg.reports.latex import as_latex
from repg.reports.results import Comparison, Row
from repg.reports.table import as_csv, as_markdown, comparison_rows

KINDS = {
    "plain": {},
    "refine": {"strength": 0.2, "rule": "relative", "colour_pull": 0},
    "steer": {"strength": 0.3, "rule": "relative", "colour_pull": 1.7},  # how format 1 shows steering
    "harder": {"strength": 0.6, "rule": "relative", "colour_pull": 1.7},
    "control": {"strength": 0.2, "control": True},
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("kinds")
    return {name: made_up_run(root / name, range(40), **settings) for name, settings in KINDS.items()}


@pytest.fixture
def judge(runs):
    def compare(count=40, kid_error=0.1, guides=(), **rows):
        """Each row is its KID; or its KID and accuracy, whose error is 0.03."""
        listed = {}
        for name, values in rows.items():
            kid, *accuracy = np.atleast_1d(values)
            scores = {"kid": (kid, kid_error)} | ({"accuracy": (accuracy[0], 0.03)} if accuracy else {})
            listed[name] = repg.Run(runs[name].folder, range(count)), scores
        comparison = made_up_comparison(listed, guides)
        return comparison.recommended and comparison.recommended.name, comparison.verdict

    return compare


def test_a_winner_needs_to_beat_noise_and_the_control(judge):
    assert [judge(plain=5, refine=kid)[0] for kid in (4, 4.9, 6)] == ["refine", "plain", "plain"]
    assert judge(plain=5, refine=3, control=4)[0] == "refine"
    assert judge(plain=5, refine=4, control=4.1)[0] is None


def test_steering_is_judged_by_accuracy_and_its_cost_is_named(judge):
    for name in ("steer", "harder"):
        best, verdict = judge(plain=(0.02, 0.05), **{name: (0.03, 0.6)}, kid_error=0.001)
        assert best == name
        assert "Better beyond noise: Accuracy % from 5.0 to 60.0" in verdict
        assert "Worse beyond noise: KID x1000 from 20.00 to 30.00" in verdict


def test_of_rows_that_steer_alike_the_nearest_wins(judge):
    assert judge(plain=(5, 0.1), steer=(4, 0.88), harder=(9, 0.9))[0] == "steer"
    assert judge(plain=(5, 0.1), steer=(4, 0.5), harder=(9, 0.9))[0] == "harder"


def test_accuracy_decides_for_refining_only_if_distance_does_not(judge):
    best, verdict = judge(plain=(5, 0.05), refine=(5.1, 0.6))
    assert best == "refine" and "so accuracy decides" in verdict
    best, verdict = judge(plain=(5, 0.05), refine=(7, 0.6))
    assert best == "plain" and "Accuracy % from 5.0 to 60.0" in verdict


def test_too_few_images_give_no_recommendation(judge):
    for best, verdict in (judge(plain=5, refine=1, count=6), judge(plain=5, refine=4.5, kid_error=1)):
        assert best is None and "too few to tell" in verdict


def test_contrast_that_goes_from_washed_out_to_burnt_is_no_gain(runs):
    def verdict(contrast):
        rows = {"plain": 0.5, "steer": contrast}
        return made_up_comparison(
            {name: (runs[name], {"kid": (5, 0.1), "contrast": (value, 0.01)}) for name, value in rows.items()}
        ).verdict

    for contrast, opening in {0.9: "Better", 1.01: "Better", 1.3: "Changed", 1.9: "Worse"}.items():
        assert f"{opening} beyond noise: Contrast from 0.50 to {contrast:.2f}" in verdict(contrast)


def test_a_network_that_guided_never_decides(judge, runs):
    assert judge(plain=5, refine=1, guides=["inception"])[0] is None
    rows = {
        name: (runs[name], {"kid": (flattered, 0.1), "kid@other": (fair, 0.1)})
        for name, flattered, fair in (("plain", 5, 5), ("refine", 1, 7))
    }
    assert made_up_comparison(rows).recommended.name == "refine"
    assert made_up_comparison(rows, guides=["inception"]).recommended.name == "plain"


@given(st.floats(-0.01, 0.01), st.sampled_from(["", "+"]))
def test_zero_has_no_sign(value, sign):
    for column in score_columns(repg.Scores("inception", 4, 4)):
        shown = column.show(value, sign)
        assert float(shown) == pytest.approx(value * column.scale, abs=0.51 * 10**-column.digits)
        assert float(shown) or shown[0] == "0"


def test_nearness_is_labelled_in_every_table(runs):
    rows = [
        Row(name, runs[name], nearness=Estimate(value, np.linspace(-value, value, 40)))
        for name, value in (("plain", 0.2), ("steer", 0.5))
    ]
    comparison = Comparison(rows, None, [], real_nearness=0.625)
    for text in (as_markdown(comparison), as_latex(comparison), page.render(comparison).replace("&#39;", "'")):
        assert "guiding encoder's own view; real images 0.625" in text and "0.500" in text
    assert comparison_rows(comparison)[2][1].startswith("0.500 (+0.300 ± ")
    saved = list(csv.DictReader(as_csv(comparison).splitlines()))[1]
    assert [saved[key] for key in ("nearness", "nearness_difference", "real_nearness")] == ["0.5", "0.3", "0.625"]
    results = comparison.to_dict()
    assert (results["real_nearness"], results["variants"][1]["nearness"], results["recommended"]) == (0.625, 0.5, None)


@pytest.fixture(scope="module")
def every_score(runs):
    keys = [*METRICS, *(f"{metric}@timm:resnet18.a1_in1k" for metric in NETWORK_METRICS)]
    values = {"plain": 0.5, AWKWARD + " --x ~^ é ±": 0.9, "[b] *": 1.3, "*c": 0.501}
    rows = zip(values.items(), runs.values(), strict=False)
    return made_up_comparison({name: (run, dict.fromkeys(keys, (value, 0.01))) for (name, value), run in rows})


def test_latex_marks_the_best_and_the_noise(every_score):
    text = as_latex(every_score)
    heading, *rows = [line.removesuffix(r" \\").split(" & ") for line in text.splitlines() if " & " in line][-5:]
    columns = {title: cells for title, *cells in zip(heading, *rows, strict=True)}
    within_noise = r"\rlap{$^\dagger$}"
    assert columns[r"Accuracy \% $\uparrow$"] == ["50.0", "90.0", r"\textbf{130.0}", "50.1" + within_noise]
    assert columns[r"Contrast $\rightarrow\!1$"] == ["0.50", r"\textbf{0.90}", "1.30", "0.50" + within_noise]
    assert columns[r"Colour cast $\downarrow$"][:2] == [r"\textbf{0.5}", "0.9"]
    assert r"40 images a row against 1,000 real ones (real), on inception and timm:resnet18.a1\_in1k" in text
    assert r"\_\&\%\$\#\{\textbackslash{}\}\textbar{}" in text


@pytest.mark.slow
def test_latex_compiles_and_fits_the_page(every_score, runs, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("install pdflatex, with booktabs")
    unscored = Comparison([Row(name, run) for name, run in runs.items()], None, [])
    body = as_latex(every_score) + as_latex(unscored)
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\\begin{{document}}\n{body}\\end{{document}}", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0 and "Overfull" not in result.stdout, result.stdout
