"""Talking to the test's own ComfyUI over HTTP."""

import io
import json
import time
import urllib.error
import urllib.parse
import urllib.request

import numpy as np
from PIL import Image


class NodeFailed(Exception):
    """Its text starts with the type of the node that ComfyUI blames."""


class Node:
    """`Node("KSampler", model=other[0])` links to the first output of `other`."""

    def __init__(self, kind, /, **inputs):
        self.kind, self.inputs = kind, inputs

    def __getitem__(self, slot):
        return self, slot

    @property
    def graph(self):
        self.add_to(graph := {})
        return graph

    def add_to(self, graph):
        links = {
            name: [value[0].add_to(graph), value[1]] for name, value in self.inputs.items() if isinstance(value, tuple)
        }
        graph[str(id(self))] = {"class_type": self.kind, "inputs": self.inputs | links}
        return str(id(self))


class Client:
    def __init__(self, port, base):
        self.url, self.base = f"http://127.0.0.1:{port}", base

    def request(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url + path, data) as response:
                return response.read()
        except urllib.error.HTTPError as error:
            raise NodeFailed(error.read().decode()) from None

    def queue(self, graph):
        self._log_start = (self.base / "server.log").stat().st_size
        answer = json.loads(self.request("/prompt", {"prompt": graph}))
        if answer["node_errors"]:  # it would run the other outputs
            raise NodeFailed(answer["node_errors"])
        return answer["prompt_id"]

    def wait(self, job):
        deadline = time.time() + 900
        while not (history := json.loads(self.request(f"/history/{job}"))):
            assert time.time() < deadline
            time.sleep(0.03)
        return history[job]

    @property
    def log(self):
        """Since the last job was queued."""
        return (self.base / "server.log").read_bytes()[self._log_start :].decode()

    def run(self, node):
        return self.run_graph(node.graph).get(str(id(node)))

    def run_graph(self, graph):
        result = self.wait(self.queue(graph))
        for event, details in result["status"]["messages"]:
            if event == "execution_error":
                failure = NodeFailed(f"{details['node_type']}: {details['exception_message']}")
                raise failure from Exception("".join(details["traceback"][-4:]))
        return result["outputs"]

    def latent(self, link):
        return np.array(self.run(Node("Inspect", latent=link))["latent"])

    def images(self, link):
        return self.view(self.run(Node("PreviewImage", images=link))["images"])

    def view(self, files):
        return np.stack(
            [Image.open(io.BytesIO(self.request(f"/view?{urllib.parse.urlencode(file)}"))) for file in files]
        )


def sampler(model, positive, latent, negative=None, **changes):
    options = {
        "seed": 0,
        "steps": 6,
        "cfg": 1.0,
        "sampler_name": "euler",
        "scheduler": "normal",
        "denoise": 1.0,
    } | changes
    return Node(
        "KSampler", model=model, positive=positive, negative=negative or positive, latent_image=latent, **options
    )[0]


def guidance(model, prototypes, **changes):
    """The simple node, unless an advanced input is given."""
    simple = {"class_name": "nearest", "aim": "refine", "strength": 1.0}
    advanced = {"start_percent": 0.0, "end_percent": 1.0, "loss": "contrastive", "temperature": 0.2, "decoder": "auto"}
    if set(changes) <= {*simple, "vae"}:
        return Node("RepGGuidance", model=model, prototypes=prototypes, **simple | changes)[0]
    return Node("RepGGuidanceAdvanced", model=model, prototypes=prototypes, **simple | advanced | changes)[0]


def cifar_images(seed, count, steps=25, sampler_name="euler_ancestral", scheduler="normal", **guiding):
    loaded = Node("RepGLoadModel", name="cifar10", batch_size=count)
    conditioning = Node("RepGClassConditioning", model=loaded[0], class_name="")
    model = guidance(loaded[0], Node("RepGLoadPrototypes", bank="cifar10")[0], **guiding)
    latent = sampler(
        model, conditioning[0], loaded[2], seed=seed, steps=steps, sampler_name=sampler_name, scheduler=scheduler
    )
    return Node("VAEDecode", samples=latent, vae=loaded[1])[0]
