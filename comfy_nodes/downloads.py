"""Downloads that show on the node's progress bar and stop on Cancel.

torch, huggingface_hub and the libraries on top of them share no callback, but all count their bytes with tqdm.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from comfy.model_management import InterruptProcessingException
from huggingface_hub import constants
from tqdm import tqdm

from . import host

_CHUNK_BYTES = 2**18  # Cancel is noticed between chunks


class _Cancelled(BaseException):
    """Older ComfyUIs interrupt with an Exception, which libraries would report as a failed download."""


@contextmanager
def followed() -> Iterator[None]:
    report, thread, update = host.progress(), threading.current_thread(), tqdm.update

    def update_and_report(bar: Any, n: float = 1) -> None:
        update(bar, n)
        if threading.current_thread() is not thread:
            return
        if bar.disable:  # as it is without a terminal, and then it does not count
            bar.n += n
        try:
            report("Downloading", bar.n, bar.total or bar.n + 1)
        except InterruptProcessingException:
            raise _Cancelled from None

    # Xet downloads in threads of its own, which an exception here would not stop.
    plain_http = patch.multiple(constants, create=True, HF_HUB_DISABLE_XET=True, DOWNLOAD_CHUNK_SIZE=_CHUNK_BYTES)
    try:
        with patch.object(tqdm, "update", update_and_report), plain_http:
            yield
    except _Cancelled:
        raise InterruptProcessingException from None
