"""A real ComfyUI on this machine, with the pack linked into custom_nodes."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from comfy_client import Client
from huggingface_hub import constants

HERE = Path(__file__).parent
# As for a user, the core must not be importable by its own name.
LAUNCH = "import runpy, sys; sys.modules['repg'] = None; runpy.run_path('main.py', run_name='__main__')"


@contextmanager
def comfy_server(checkout, base, device_flags=("--cpu",)):
    for folder in ("custom_nodes", "user", "input", "models/vae", "models/repg/.cache", "outside"):
        (base / folder).mkdir(parents=True, exist_ok=True)
    (base / "custom_nodes/repg-pack").symlink_to(HERE.parents[1])
    (base / "custom_nodes/probes").symlink_to(HERE / "probe_nodes")
    Path(constants.HF_HUB_CACHE).mkdir(parents=True, exist_ok=True)
    (base / "models/repg/.cache/hub").symlink_to(constants.HF_HUB_CACHE)  # saves downloading the models again
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        client = Client(port := free.getsockname()[1], base)
    flags = [
        *device_flags,
        "--listen",
        "127.0.0.1",
        "--port",
        str(port),
        "--disable-api-nodes",
        "--disable-auto-launch",
    ]
    flags += ["--base-directory", str(base), "--database-url", "sqlite:///:memory:"]
    outside = {name: str(base / "outside" / name) for name in ("REPG_CACHE", "HF_HUB_CACHE", "TORCH_HOME")}
    with (base / "server.log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-c", LAUNCH, *flags], cwd=checkout, env=os.environ | outside, stdout=log, stderr=log
        )
    try:
        for _ in range(600):
            assert server.poll() is None, (base / "server.log").read_text()
            if "To see the GUI" in (base / "server.log").read_text():
                break
            time.sleep(0.2)
        client.pid = server.pid
        yield client
    finally:
        server.kill()
        server.wait()
