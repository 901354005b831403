"""Sharing work under torchrun or accelerate launch.

Every process computes. Only the main one reads the state of an output and writes to it, so outputs need no shared
file system and a job resumes with any number of processes.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from .errors import RepgError

Job = TypeVar("Job")
Result = TypeVar("Result")


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def rank() -> int:
    return int(os.environ["RANK"]) if count() > 1 else 0


def is_main() -> bool:
    return rank() == 0


def on_main(work: Callable[[], Result]) -> Result:
    """Do `work` in the main process, and give its result to all."""
    return _gather(work if is_main() else lambda: None)[0]


def shared_map(work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """`map`, with the jobs dealt among the processes. Every process receives every result, in order."""
    for start in range(0, len(jobs), count()):
        turn = jobs[start : start + count()]
        yield from _gather(lambda: work(turn[rank()]) if rank() < len(turn) else None)[: len(turn)]  # noqa: B023


def _gather(work: Callable[[], Any]) -> list[Any]:
    """Each process's result. One process's RepgError is raised in all, so that none waits for ever."""
    if count() == 1:
        return [work()]
    from torch import distributed

    group, results = _group(), [None] * count()
    try:
        result = work()
    except RepgError as error:
        result = error
    distributed.all_gather_object(results, result, group=group)
    for result in results:
        if isinstance(result, RepgError):
            raise result
    return results


@cache
def _group() -> Any:
    from torch import distributed

    patience = timedelta(days=1)  # the others wait while the main process hashes a data set or computes metrics
    if not distributed.is_initialized():
        distributed.init_process_group("gloo", timeout=patience)
    return distributed.new_group(backend="gloo", timeout=patience)
