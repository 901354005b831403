"""The example workflows, opened in the real frontend."""

import json

import pytest
from frontend import open_frontend, open_workflow
from helpers import ROOT

pytestmark = pytest.mark.comfy

EXAMPLES = sorted(path.stem for path in (ROOT / "example_workflows").glob("*.json"))
PROBLEMS = """() => app.graph.nodes.flatMap((node) => {
    const known = LiteGraph.registered_node_types[node.type];
    if (!known) return [`${node.type} is missing`];
    const required = Object.keys(known.nodeData?.input?.required ?? {});
    return node.inputs.filter((input, slot) => {
        if (input.link == null) return !input.widget && required.includes(input.name);
        return node.getInputNode(slot)?.outputs[node.getInputLink(slot).origin_slot]?.type !== input.type;
    }).map((input) => `${node.type}.${input.name} is not properly linked`);
})"""


@pytest.fixture(scope="module")
def page(browser, comfy):
    page = open_frontend(browser, comfy)
    yield page
    page.close()


def template(comfy, name):
    return json.loads(comfy.request(f"/api/workflow_templates/repg-pack/{name}.json"))


def test_they_are_offered_as_templates_with_thumbnails(comfy):
    assert sorted(json.loads(comfy.request("/workflow_templates"))["repg-pack"]) == EXAMPLES and len(EXAMPLES) == 4
    assert all(comfy.request(f"/api/workflow_templates/repg-pack/{name}.jpg")[:2] == b"\xff\xd8" for name in EXAMPLES)


@pytest.mark.parametrize("name", EXAMPLES)
def test_no_missing_node_or_broken_link(page, comfy, name):
    open_workflow(page, workflow := template(comfy, name))
    assert page.evaluate("app.graph.nodes.length") == len(workflow["nodes"]) and page.evaluate(PROBLEMS) == []
    prompt = page.evaluate("async () => (await app.graphToPrompt()).output")
    (inputs,) = [node["inputs"] for node in prompt.values() if node["class_type"] == "RepGGuidance"]
    assert inputs["strength"] == 1 and inputs["aim"] in ("refine", "steer")

    page.evaluate("app.graph.findNodesByType('RepGGuidance')[0].disconnectInput(1)")
    assert page.evaluate(PROBLEMS) == ["RepGGuidance.prototypes is not properly linked"]


def test_cifar_example_runs_to_a_picture(page, comfy):
    open_workflow(page, template(comfy, "repg-cifar10"))
    page.keyboard.press("Escape")
    page.get_by_test_id("queue-button").click()
    shown = "app.graph.findNodesByType('SaveImage')[0].imgs"
    page.wait_for_function(
        f"{shown}?.length === 9 && {shown}.every(image => image.naturalWidth === 256)", timeout=300_000
    )
    assert len(list((comfy.base / "output").glob("*.png"))) == 9
