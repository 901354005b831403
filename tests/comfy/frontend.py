"""ComfyUI's real web interface, in Chromium."""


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
