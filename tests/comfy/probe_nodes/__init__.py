"""Nodes for the tests alone."""

from comfy_api.latest import ComfyExtension

from .exact import GaussianModel
from .inspection import Inspect, NamelessSampler, UseHub
from .tiny_models import TinyCheckpoint, TinyModel, TinyVae


class Probes(ComfyExtension):
    async def get_node_list(self):
        return [TinyModel, TinyCheckpoint, TinyVae, GaussianModel, Inspect, NamelessSampler, UseHub]


async def comfy_entrypoint():
    return Probes()
