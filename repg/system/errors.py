"""The one exception that users see, and how other libraries' failures become it."""

from collections.abc import Iterator
from contextlib import contextmanager


class RepgError(Exception):
    """Something that the user can fix. The message is one line: the cause, then the remedy."""


def first_line(error: BaseException, limit: int = 160) -> str:
    """The start of an exception's message, or its type if it has none."""
    line = next(iter(str(error).strip().splitlines()), type(error).__name__).rstrip(". ")
    return line if len(line) <= limit else line[:limit] + "..."


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and all that led to it, since libraries wrap one another's."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def is_out_of_memory(error: BaseException) -> bool:
    """Torch reports this as a RuntimeError whose wording depends on the device."""
    phrases = ("out of memory", "allocate memory", "bad_alloc")
    return isinstance(error, MemoryError) or any(phrase in str(error).lower() for phrase in phrases)


def is_disk_full(error: BaseException) -> bool:
    """HDF5 and safetensors pass on the system's words, but not always its error number."""
    return any(phrase in str(error) for phrase in ("No space left", "Disk quota exceeded", "File too large"))


@contextmanager
def explained(failure: str, remedy: str) -> Iterator[None]:
    """Wrap a library call that reads outside data: any error becomes "failure (cause). remedy"."""
    try:
        yield
    except RepgError:
        raise
    except Exception as error:
        if is_out_of_memory(error) or is_disk_full(error):
            raise
        raise RepgError(f"{failure} ({first_line(error)}). {remedy}") from error
