"""ComfyUI's real web interface, in Chromium."""

_PROBLEMS = """() => app.graph.nodes.flatMap((node) => {
    const known = LiteGraph.registered_node_types[node.type];
    if (!known) return [`${node.type} is missing`];
    const required = Object.keys(known.nodeData?.input?.required ?? {});
    return node.inputs.filter((input, slot) => {
        if (input.link == null) return !input.widget && required.includes(input.name);
        return node.getInputNode(slot)?.outputs[node.getInputLink(slot).origin_slot]?.type !== input.type;
    }).map((input) => `${node.type}.${input.name} is not properly linked`);
})"""


def open_frontend(browser, comfy):
    comfy.request("/settings", {"Comfy.TutorialCompleted": True, "Comfy.Minimap.Visible": False})
    page = browser.new_page(viewport={"width": 1600, "height": 860})
    page.route(lambda url: not url.startswith(comfy.url), lambda route: route.abort())  # it also asks for news online
    page.goto(comfy.url)
    page.wait_for_function(
        "!!(window.app?.graph && window.LiteGraph?.registered_node_types.RepGGuidance)", timeout=120_000
    )
    page.wait_for_timeout(1500)
    return page


def open_workflow(page, workflow):
    page.evaluate("workflow => app.loadGraphData(workflow)", workflow)
    page.keyboard.press("Escape")


def problems(page):
    return page.evaluate(_PROBLEMS)


def graph_of(page):
    """What the Run button would send."""
    return page.evaluate("async () => (await app.graphToPrompt()).output")


def press_run(page):
    page.get_by_test_id("queue-button").click()


def wait_for_pictures(page, count):
    """Until each Save Image node shows this many."""
    shown = f"node => node.imgs?.length === {count} && node.imgs.every(image => image.naturalWidth)"
    page.wait_for_function(f"app.graph.findNodesByType('SaveImage').every({shown})", timeout=300_000, polling=500)
