"""The node pack. It adapts ComfyUI's types and calls the core, by relative imports: the core is not installed."""

from comfy_api.latest import ComfyExtension, io

from . import folders
from .guidance_nodes import RepGGuidance, RepGGuidanceAdvanced
from .model_nodes import RepGClassConditioning, RepGLoadModel
from .prototype_nodes import (
    RepGCombinePrototypes,
    RepGLoadEncoder,
    RepGLoadPrototypes,
    RepGPreviewPrototypes,
    RepGPrototypesFromFolder,
    RepGPrototypesFromImages,
    RepGPrototypesFromText,
    RepGSavePrototypes,
)
from .reference_nodes import RepGLoadReference, RepGReferenceGuidance
from .score_node import RepGScore


class RepGExtension(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [
            RepGReferenceGuidance,
            RepGLoadReference,
            RepGGuidance,
            RepGGuidanceAdvanced,
            RepGPrototypesFromImages,
            RepGPrototypesFromFolder,
            RepGPrototypesFromText,
            RepGCombinePrototypes,
            RepGLoadPrototypes,
            RepGSavePrototypes,
            RepGPreviewPrototypes,
            RepGLoadEncoder,
            RepGScore,
            RepGLoadModel,
            RepGClassConditioning,
        ]


async def comfy_entrypoint() -> RepGExtension:
    folders.register()
    return RepGExtension()
