"""A download shows its progress, and stops on Cancel."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from comfy_client import Node
from graph_parts import from_folder, load_encoder

pytestmark = [pytest.mark.comfy, pytest.mark.slow]

SIZE, CHUNK = 2**27, 2**16  # 100 seconds' worth


class SlowFile(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        for name, value in {"Content-Length": SIZE, "ETag": "a" * 64, "X-Repo-Commit": "b" * 40}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        try:
            for _ in range(SIZE // CHUNK):
                self.wfile.write(bytes(CHUNK))
                time.sleep(0.05)
        except OSError:
            self.server.hung_up.set()


@pytest.fixture
def slow_hub(comfy):
    shared = comfy.base / "models/repg/.cache/hub"
    set_aside = shared.rename(shared.with_name("shared-hub"))  # it links to the developer's own cache
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowFile) as hub:
        hub.hung_up = threading.Event()
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        comfy.run(Node("UseHub", address=f"http://127.0.0.1:{hub.server_port}"))
        yield hub
        hub.shutdown()
    comfy.run(Node("UseHub", address=""))
    shared.rename(shared.with_name("slow-hub"))
    set_aside.rename(shared)


def test_progress_and_cancel(comfy, slow_hub):
    import aiohttp  # ComfyUI's own requirement

    encoder = load_encoder(name="dinov2-large", other_name="", weights="download", size=0)

    async def queue_and_wait_for_progress():
        async with aiohttp.ClientSession() as session, session.ws_connect(f"{comfy.url}/ws") as socket:
            job = comfy.queue(Node("RepGPreviewPrototypes", prototypes=from_folder("colours", encoder)).graph)
            while True:
                message = await socket.receive()
                if message.type == aiohttp.WSMsgType.TEXT and (event := message.json())["type"] == "progress":
                    return job, event["data"]

    with ThreadPoolExecutor() as pool:  # Playwright may hold this thread's event loop
        job, progress = pool.submit(asyncio.run, asyncio.wait_for(queue_and_wait_for_progress(), 60)).result()
    assert progress["node"] == str(id(encoder[0])) and 0 < progress["value"] < progress["max"] == SIZE
    comfy.request("/interrupt", {})
    assert slow_hub.hung_up.wait(15)
    assert "execution_interrupted" in dict(comfy.wait(job)["status"]["messages"])
