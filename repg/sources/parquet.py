"""Parquet files with a column of encoded images, as Hugging Face stores data sets."""

import bisect
import io
import json
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

from ..labels.columns import NO_LABELS, as_cell, choose_column, mentions_labels, worth_reading
from ..labels.name_lists import distinct
from ..labels.spelling import are_numbers
from ..system import limits
from ..system.errors import RepgError, explained
from ..system.files import cache_folder
from .base import Labels, UnreadableImage
from .image_files import ImageFiles
from .layout import refuse_split_files

_GROUPS_KEPT, _GROUP_BYTES_IN_MEMORY = 4, 2**24


class ParquetImages(ImageFiles):
    """The rows of the parquet files at `paths`, in order."""

    def __init__(self, name: str, root: Path, paths: Sequence[str], asked: str | None = None) -> None:
        if asked != NO_LABELS:
            refuse_split_files(paths, root)
        self._groups: list[tuple[str, int, int]] = []  # the file, the row group, and its first row in that file
        self._starts = [0]  # of each group among all rows, and then the end
        for path in paths:
            with _opened(root / path) as file:
                _image_column(file, root / path)
                groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
            limits.check_expansion(sum(group.total_byte_size for group in groups), root / path)
            first = self._starts[-1]
            for number, group in enumerate(groups):
                self._groups.append((path, number, self._starts[-1] - first))
                self._starts.append(self._starts[-1] + group.num_rows)
        if not len(self):
            raise RepgError(f"There are no images in {root / paths[0]}. Give a parquet file that has rows.")
        limits.check(len(self), limits.IMAGES, f"The number of images in {name}", "Use part of it.")
        labels = None if asked == NO_LABELS else _read_labels([root / path for path in paths], asked)
        super().__init__(name, root, paths, labels)
        self._lock, self._row_group = threading.Lock(), lru_cache(_GROUPS_KEPT)(partial(_RowGroup, root))

    def __len__(self) -> int:
        return self._starts[-1]

    def describe(self, index: int) -> str:
        (path, _, first), row = self._locate(index)
        return f"row {first + row} of {path}"

    def _open(self, index: int) -> IO[bytes]:
        (path, group, _), row = self._locate(index)
        with self._lock:
            data = self._row_group(path, group).read(row)
        if not data:
            raise UnreadableImage("the row holds no image data")  # a path in its place is never followed
        return io.BytesIO(data)

    def _locate(self, index: int) -> tuple[tuple[str, int, int], int]:
        index = range(len(self))[index]
        group = bisect.bisect_right(self._starts, index) - 1
        return self._groups[group], index - self._starts[group]


class _RowGroup:
    """Parquet reads a group only from its start, so its images are set aside: on disk, if they are many."""

    def __init__(self, root: Path, path: str, group: int) -> None:
        self._store = tempfile.SpooledTemporaryFile(_GROUP_BYTES_IN_MEMORY, dir=str(cache_folder("scratch")))  # noqa: SIM115
        weakref.finalize(self, self._store.close)
        self._offsets = [0]
        with _opened(root / path) as file:
            column = _image_column(file, root / path)
            for batch in file.iter_batches(16, row_groups=[group], columns=[column], use_threads=False):
                for value in batch.column(0).to_pylist():
                    data = (value["bytes"] if isinstance(value, dict) else value) or b""
                    limits.check(len(data), limits.BYTES_PER_IMAGE, f"The size of an image in {path}", "Remove it.")
                    self._offsets.append(self._offsets[-1] + self._store.write(data))
                limits.check_expansion(self._offsets[-1], root / path)

    def read(self, row: int) -> bytes:
        self._store.seek(self._offsets[row])
        return self._store.read(self._offsets[row + 1] - self._offsets[row])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    # Without a buffer size, a column's whole chunk is read at once.
    with (
        explained(f"Could not read {path}", "Check that it is a whole parquet file."),
        path.open("rb") as stream,
        ParquetFile(stream, buffer_size=2**20, pre_buffer=False) as file,
    ):
        yield file


def _image_column(file: Any, path: Path) -> str:
    from pyarrow import types

    fields = list(file.schema_arrow)
    found = [field.name for field in fields if types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0]
    found = found or [
        field.name for field in fields if types.is_binary(field.type) or types.is_large_binary(field.type)
    ]
    if len(found) != 1:
        names = ", ".join((found or [field.name for field in fields])[:8])
        raise RepgError(
            f"Cannot tell which column of {path} holds the images (it has {names}). Store them in just one."
        )
    return found[0]


def _read_labels(paths: list[Path], asked: str | None) -> Labels | None:
    columns: dict[str, list[str]] = defaultdict(list)
    names, layouts = {}, set()
    for path in paths:
        with _opened(path) as file:
            names, headings = _class_names(file), _label_headings(file, path, asked)
            layouts.add(json.dumps([names, sorted(headings)]))
            for batch in file.iter_batches(columns=headings, use_threads=False) if headings else ():
                for column, values in batch.to_pydict().items():
                    columns[column] += map(as_cell, values)
        if len(layouts) > 1:
            raise RepgError(
                f"{path} has other columns or classes than {paths[0].name}. Give the files of one data set."
            )
    declared = next(iter(names)) if len(names) == 1 else None
    heading = choose_column(columns, str(paths[0]), asked or declared)
    if heading is None:
        return None
    unlabelled = {"", "-1"} if heading in names or "0" in columns[heading] else {""}  # Hugging Face's hidden labels
    present = set(columns[heading])
    if present <= {"", "-1"}:
        return None
    known = distinct(dict(enumerate(names.get(heading, ()))))
    if present & unlabelled or (known and not (are_numbers(present) and max(map(int, present)) < len(known))):
        raise RepgError(
            f"Some rows of {paths[0]} have no class in {heading!r}. Remove them, or add ::{NO_LABELS} to the path."
        )
    labels = Labels.from_names(columns[heading], f"the column {heading!r}")
    return Labels(tuple(known[int(n)] for n in labels.classes), labels.indexes, labels.origin) if known else labels


def _label_headings(file: Any, path: Path, asked: str | None) -> list[str]:
    """Columns of vectors are left unread, unless their names say that they are labels."""
    from pyarrow import types

    images, declared = _image_column(file, path), _class_names(file)
    plain = [f.name for f in file.schema_arrow if not types.is_nested(f.type) or mentions_labels(f.name)]
    return [
        heading for heading in plain if heading != images and (heading in declared or worth_reading([heading], asked))
    ]


def _class_names(file: Any) -> dict[str, list[str]]:
    """For each column that Hugging Face declares a ClassLabel, its names."""
    metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {}).items()
    return {
        column: list(map(str, feature["names"]))
        for column, feature in features
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and feature.get("names")
    }
