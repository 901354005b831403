"""The core's advice, which names command-line options, in ComfyUI's words."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ..repg.system.errors import RepgError

_REWORDINGS = {
    r"Use --encoder clip, or another open_clip model\.": "Choose clip in RepG Load Encoder, or disconnect that node.",
    r"Give --prototypes your images, or a bank built with .*": (
        "Choose that name and size in RepG Load Encoder, or disconnect it."
    ),
    r"Build it again with `repg prototypes build`\.": "Make it again, and keep it with RepG Save Prototypes.",
    r"Delete it if it is a damaged one, or give another --cache\.": "Delete it.",
    r", or use --precision float32": "",
    r"or give a local copy\.": "or put a copy in models/repg/encoders or models/repg/denoisers.",
    r"lies in the window\. Widen it,": "lies between start_percent and end_percent. Move them apart,",
    r"Give the right list as the source, remove the wrong one, or add ::\S+ to the path": "Remove the wrong one",
    r", give a table of the images to use, or add ::\S+ to the path": "",
    r"Add ::\S+ to the path if they are shards, or give": "Put all the images in one folder, or add",
    r"with a K of": "with a k of",
    r"--size\b": "size",
}


@contextmanager
def in_comfy_words() -> Iterator[None]:
    try:
        yield
    except RepgError as error:
        message = str(error)
        for pattern, wording in _REWORDINGS.items():
            message = re.sub(pattern, wording, message)
        error.args = (message,)
        raise
