"""Text shown on a node."""

import logging
import re

from comfy_execution.utils import get_executing_context
from server import PromptServer

log = logging.getLogger(__name__)


def show(text: str, node_id: str | None = None) -> None:
    """On the node that is running, unless another is named. It goes to the console too, for those with no page open."""
    log.info("RepG: %s", text.replace("\n", " "))
    # The page reads this as HTML and makes links of addresses, and it holds users' class and file names.
    plain = re.sub(r"[^\w \n]|_", lambda mark: f"&#{ord(mark[0])};", text)
    server = PromptServer.instance
    server.send_progress_text(plain, node_id or get_executing_context().node_id, server.client_id)
