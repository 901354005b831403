"""How long jobs say where they are."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the task's name, the amount done and the total. It may raise to cancel the job."""


def silent(task: str, done: int, total: int) -> None:
    """The default: report nothing."""
