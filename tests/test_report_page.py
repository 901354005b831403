"""report.html in Chromium: each shape of report, on a desktop and on a phone."""

import re

import numpy as np
import pytest
from helpers import picture
from quick_scoring import AWKWARD, made_up_comparison, made_up_run

import repg
from repg.metrics.estimate import Estimate
from repg.reports.output import write_report

pytestmark = pytest.mark.slow

SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True},
}
SHAPES = ("winner", "controls", "no reference", "twelve long names", "large images", "another tool")
SMALLEST_TEXT = """() => Math.min(...[...document.body.querySelectorAll("*")]
    .filter(e => e.checkVisibility() && [...e.childNodes].some(n => n.nodeType == 3 && n.data.trim()))
    .map(e => parseFloat(getComputedStyle(e).fontSize) * (e.getScreenCTM ? scaleOf(e.getScreenCTM()) : 1)))
""".replace("scaleOf", "(m => Math.hypot(m.a, m.b))")


def scores(gain):
    values = {"kid": 0.03 - 0.02 * gain, "fid": 150 - 40 * gain, "sfid": 600, "is": 4 + gain, "precision": 0.6}
    values |= {"recall": 0.7 - 0.3 * gain, "density": 0.8, "coverage": 0.4, "accuracy": 0.1 + 0.8 * gain}
    values |= {"variety": 1.0, "contrast": 0.7 + 0.3 * gain, "colour_cast": 9, "colour_spread": 1.0}
    return {key: (value, 0.03 * value) for key, value in values.items()}


def write_shape(shape, folder):
    def row(gain, **settings):
        size, place = 512 if shape == "large images" else 32, len(list(folder.glob("*")))
        run = made_up_run(folder / str(place), range(12), size, 8 * place, traced=True, **settings)
        return run, scores(gain)

    rows = {"unguided": row(0)}
    if shape == "twelve long names":
        stem = "prototypes=my_own_photographs_of_golden_retrievers_v2.safetensors, loss=contrastive"
        rows |= {f"{stem}, k={k}": row(k / 12, strength=0.2, k=k) for k in range(1, 12)}
    else:
        rows |= {"strength=0.15": row(0.5, strength=0.15), AWKWARD: row(1, strength=0.33, aim="steer")}
    if shape == "controls":
        rows |= {f"random control, strength={s}": row(0, strength=s, control=True) for s in (0.15, 0.33)}
    if shape == "another tool":
        rows["theirs"] = repg.ImageArray(np.stack([picture(seed, 32) for seed in range(50, 62)])), scores(0.2)
    if shape == "no reference":
        repg.compare_runs({name: run for name, (run, _) in rows.items()}, folder)
        return
    comparison = made_up_comparison(rows)
    for place, scored in enumerate(comparison.rows):
        noise = np.random.default_rng(place).normal(0, 0.05, 12)
        scored.incoherence = {time: Estimate(0.4 - 0.3 * time - 0.01 * place, noise) for time in (0.1, 0.5, 1)}
    write_report(comparison, folder)


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folders = {shape: tmp_path_factory.mktemp(shape.replace(" ", "-")) for shape in SHAPES}
    for shape, folder in folders.items():
        write_shape(shape, folder)
    return folders


@pytest.fixture
def visit(browser, reports):
    pages, problems = [], []

    def open_report(shape="winner", screen="desktop", **options):
        pages.append(page := browser.new_page(**SCREENS[screen], **options))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url.startswith(("data:", "file:")) or problems.append(request.url))
        page.goto((reports[shape] / "report.html").as_uri())
        return page

    yield open_report
    for page in pages:
        page.close()
    assert not problems


def split(pair):
    return float(pair.evaluate("pair => getComputedStyle(pair).getPropertyValue('--split')").rstrip("%"))


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_is_readable(visit, shape, screen):
    page, width = visit(shape, screen), SCREENS[screen]["viewport"]["width"]
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.evaluate(SMALLEST_TEXT) >= 10.5
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator(".frames img").first.bounding_box()["width"] >= 80
    assert (
        (page.locator(".plot").count() > 0) == (page.locator(".recommended").count() > 0) == (shape != "no reference")
    )
    assert page.locator(".gallery").count() == (shape == "another tool")

    assert page.locator(".wide").evaluate_all("tables => tables.every(t => t.scrollWidth <= t.clientWidth)")


def test_scores_are_explained_and_real_differences_stand_out(visit):
    page = visit()
    assert page.title() == "repg comparison" and page.locator(".recommended .name").first.text_content() == AWKWARD
    outcomes = page.locator(".recommended").first.locator("td").evaluate_all("cells => cells.map(c => c.className)")
    assert outcomes == ["better", "better", "noise", "better", "noise", "worse", "noise", "noise"]
    assert page.locator("dt").count() == len(scores(0))
    assert page.locator("dt:text-is('Recall') + dd").text_content().endswith("Higher is better.")


def test_strips_and_settings_say_what_they_show(visit, reports):
    page = visit()
    assert page.locator("h3").first.text_content() == "seed 0, blue"
    captions = page.locator(".frames").first.locator("figcaption").all_text_contents()
    assert captions[0].split()[:2] == ["step", "1"] and captions[-1].split()[:2] == ["step", "25"]
    assert "decoder" not in page.inner_text("body")
    assert page.locator("details code").first.text_content() == repg.Run(reports["winner"] / "0").command


def test_pictures_match_the_menu_after_going_back(visit, reports):
    page = visit()
    page.select_option("#variant", index=1)
    assert page.locator(".after:visible").first.get_attribute("alt").startswith(AWKWARD)
    assert page.locator(".sides").first.locator(".name:visible").all_text_contents() == ["unguided", AWKWARD]
    page.goto((reports["controls"] / "report.html").as_uri())
    page.go_back()
    chosen = page.locator("#variant").input_value().partition(": ")[2]
    assert page.locator(".after:visible").first.get_attribute("alt").startswith(chosen)


def test_a_slider_follows_the_mouse_and_the_keys(visit):
    page = visit()
    (pair := page.locator(".pair").first).scroll_into_view_if_needed()
    before, box = pair.screenshot(), pair.bounding_box()
    pair.hover()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 4, box["y"] + 20)
    page.mouse.up()
    handle = pair.locator(".handle").bounding_box()
    assert handle["x"] + handle["width"] / 2 == pytest.approx(box["x"] + box["width"] / 4, abs=2)
    assert pair.screenshot() != before
    pair.locator("input").press("End")
    assert split(pair) == 100


def test_a_finger_scrolls_past_a_slider_or_drags_it(visit):
    page = visit(screen="phone")
    pair, touch = page.locator(".pair").first, page.context.new_cdp_session(page)

    def swipe(right, down):
        pair.evaluate("pair => pair.scrollIntoView({block: 'center'})")
        box, top = pair.bounding_box(), page.evaluate("scrollY")
        for step in range(11):
            point = {"x": box["x"] + 20 + right * step / 10, "y": box["y"] + 80 + down * step / 10}
            touch.send(
                "Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": [point]}
            )
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        return page.evaluate("scrollY") - top

    assert swipe(120, 4) == 0 and (dragged := split(pair)) > 70
    assert swipe(10, -150) > 50 and split(pair) == dragged


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_colours_follow_the_system(visit, scheme):
    page = visit(color_scheme=scheme)

    def is_dark(selector, style):
        colour = page.locator(selector).first.evaluate(f"element => getComputedStyle(element).{style}")
        return np.mean([int(level) for level in re.findall(r"\d+", colour)]) < 128

    assert is_dark("body", "backgroundColor") == (scheme == "dark")
    assert is_dark("body", "color") == is_dark(".plot text", "fill") == (scheme == "light")
