"""The templates, and workflows saved by 0.1, opened in the real frontend and run."""

import json
import re
from pathlib import Path

import pytest
from frontend import graph_of, open_frontend, open_workflow, press_run, problems, wait_for_pictures
from graph_parts import change
from helpers import ROOT
from stand_ins import inputs_of, use_small_dit, use_tiny_checkpoint, use_tiny_encoder

pytestmark = [pytest.mark.comfy, pytest.mark.slow]

FAMILIES = {
    "repg-sd15-references": "sd",
    "repg-sdxl-references": "xl",
    "repg-flux-references": "flux",
    "repg-z-image-references": "z-image",
}
TEMPLATES = sorted(path.stem for path in (ROOT / "example_workflows").glob("*.json"))
SAVED = sorted((Path(__file__).parent / "saved-by-0.1").iterdir())
GUIDED = r"Guided [1-9]\d* of \d+ steps\."


@pytest.fixture(scope="module")
def page(browser, comfy):
    page = open_frontend(browser, comfy)
    yield page
    page.close()


def template(comfy, name):
    return json.loads(comfy.request(f"/api/workflow_templates/repg-pack/{name}.json"))


def opened(page, workflow):
    open_workflow(page, workflow)
    assert page.evaluate("app.graph.nodes.length") == len(workflow["nodes"]) and problems(page) == []
    return graph_of(page)


def saved_images(comfy, graph):
    outputs = comfy.run_graph(graph)
    return [comfy.view(outputs[key]["images"]) for key, node in graph.items() if node["class_type"] == "SaveImage"]


def guided_and_says(comfy, graph):
    """Checks that guidance changes the graph's picture, and gives the log of the guided run."""
    (guided,), log = saved_images(comfy, graph), comfy.log
    (guidance,) = inputs_of(graph, "RepGReferenceGuidance", "RepGGuidance", "RepGGuidanceAdvanced")
    guidance["strength"] = 0.0
    assert change(guided.astype(int), saved_images(comfy, graph)[0]).all() and re.search(GUIDED, log)
    return log


def test_they_are_offered_as_templates_with_thumbnails(comfy):
    offered = json.loads(comfy.request("/workflow_templates"))["repg-pack"]
    assert sorted(offered) == TEMPLATES == sorted([*FAMILIES, "repg-cifar10", "repg-dit"])
    assert all(comfy.request(f"/api/workflow_templates/repg-pack/{name}.jpg")[:2] == b"\xff\xd8" for name in TEMPLATES)


def test_a_broken_link_would_be_noticed(page, comfy):
    open_workflow(page, template(comfy, "repg-dit"))
    page.evaluate("app.graph.findNodesByType('RepGGuidance')[0].disconnectInput(1)")
    assert problems(page) == ["RepGGuidance.prototypes is not properly linked"]


def test_cifar_shows_guided_beside_unguided_and_what_guidance_did(page, comfy):
    open_workflow(page, template(comfy, "repg-cifar10"))
    page.evaluate("app.graph.findNodesByType('RepGLoadModel')[0].widgets[1].value = 2")  # the batch size
    press_run(page)
    wait_for_pictures(page, 2)
    assert page.get_by_text(re.compile(rf"{GUIDED}\s*Steer: horse\.\s*Nearness 0\.\d\d; real images")).is_visible()

    graph = graph_of(page)
    inputs_of(graph, "RepGGuidance")[0]["strength"] = 0.0
    assert not change(*saved_images(comfy, graph)).any()  # so both sides have the same seeds and settings


@pytest.mark.parametrize("name", FAMILIES)
def test_a_reference_template_runs_with_a_landscape_and_a_portrait(page, comfy, name):
    graph = opened(page, template(comfy, name))
    use_tiny_checkpoint(graph, FAMILIES[name])
    if name != "repg-z-image-references":  # whose few steps leave time for the default encoder
        use_tiny_encoder(graph)
    first, second, _untouched = inputs_of(graph, "RepGLoadReference")
    first["image"], second["image"] = "landscape.png", "portrait.png"
    assert "Resemble: 2 references." in guided_and_says(comfy, graph)


def test_the_dit_template_refines(page, comfy):
    use_small_dit(graph := opened(page, template(comfy, "repg-dit")))
    assert "Refine: golden retriever" in guided_and_says(comfy, graph)


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_a_workflow_saved_by_0_1_keeps_its_values_and_runs(page, comfy, path):
    graph = opened(page, workflow := json.loads(path.read_text()))
    for node in (node for node in workflow["nodes"] if node["type"].startswith("RepG")):
        widgets = [slot["name"] for slot in node["inputs"] if "widget" in slot]
        values = dict(zip(widgets, node.get("widgets_values") or (), strict=True))
        linked = {slot["name"] for slot in node["inputs"] if slot["link"] is not None}
        inputs = graph[str(node["id"])]["inputs"]
        assert values.items() <= inputs.items() and linked == {key for key in inputs if isinstance(inputs[key], list)}

    if path.stem in FAMILIES:
        use_tiny_checkpoint(graph, FAMILIES[path.stem])
        use_tiny_encoder(graph)
    elif path.stem == "repg-dit":
        use_small_dit(graph)
    else:
        inputs_of(graph, "RepGLoadModel")[0]["batch_size"] = 1
    inputs_of(graph, "KSampler")[0]["steps"] = 6
    guided_and_says(comfy, graph)


@pytest.mark.parametrize("word", ["reference", "representative"])
def test_the_node_search_finds_them(page, word):
    open_workflow(page, {"nodes": [], "links": [], "version": 0.4})
    page.mouse.dblclick(800, 500)
    page.get_by_role("dialog").get_by_role("combobox").first.fill(word)
    page.wait_for_timeout(1500)
    top = page.get_by_role("option").all_inner_texts()[:3]
    page.mouse.click(1500, 700)  # closes it
    page.get_by_role("dialog").wait_for(state="hidden")
    assert any("Reference Guidance (RepG)" in " ".join(text.split()) for text in top), top
