"""What all the nodes share."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from comfy_api.latest import io

from . import downloads, folders
from .advice import in_comfy_words


class RepGNode(io.ComfyNode):
    run: ClassVar[Callable[..., io.NodeOutput]]  # the node's own work, given its inputs by name

    @classmethod
    def execute(cls, **inputs: Any) -> io.NodeOutput:
        with in_comfy_words(), folders.kept_inside(), downloads.followed():
            return cls.run(**inputs)


def findable(schema: io.Schema, words: Sequence[str]) -> io.Schema:
    """Also by these words, in the node search."""
    schema.search_aliases = list(words)  # older ComfyUIs refuse it as an argument, and ignore it here
    return schema
