"""Results go to stdout; progress and messages go to stderr."""

import json
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from repg.system import processes
from repg.system.progress import Progress


def say(text: str, error: bool = False) -> None:
    """Print once, however many processes there are. Control characters in users' names cannot drive the terminal."""
    if processes.is_main():
        printable = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
        stream = sys.stderr if error else sys.stdout
        print(printable.encode(stream.encoding, "backslashreplace").decode(stream.encoding), file=stream, flush=True)


def say_json(value: Any) -> None:
    say(json.dumps(value, indent=2))


def say_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


class Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), error=True)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar for each task. In a log file, each task leaves a line for every tenth of its way."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
    )
    tasks: dict[str, bars.TaskID] = {}
    tenths: dict[str, int] = {}
    display = bars.Progress(*columns, console=console, disable=not processes.is_main())

    def report(task: str, done: int, total: int) -> None:
        if console.is_terminal:
            if task not in tasks:
                display.start()  # not earlier, or it would swallow the bars of downloads
                tasks[task] = display.add_task(task, total=total, completed=done)
            display.update(tasks[task], completed=done, total=total)
        elif tenths.get(task, 0) != 10 * done // total:
            tenths[task] = 10 * done // total
            say(f"{task}: {100 * done // total}%", error=True)

    try:
        yield report
    finally:
        if tasks:
            display.stop()
