"""ComfyUI imports this folder as a node pack."""

from .comfy_nodes import comfy_entrypoint

WEB_DIRECTORY = "comfy_nodes/web"

__all__ = ["WEB_DIRECTORY", "comfy_entrypoint"]
