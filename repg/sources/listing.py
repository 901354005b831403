"""The images among the files of a folder or archive, and the labels that the data set gives them."""

import json
import logging
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..labels.columns import NO_LABELS, as_cell, choose_column, is_unheaded, mentions_labels, same_groups
from ..labels.spelling import are_numbers, composed, tidy
from ..labels.spreadsheets import as_text
from ..system import limits
from ..system.errors import RepgError, explained
from .base import Labels
from .file_kinds import IMAGES, TEXT_TABLES, has_suffix, no_images, report_passed_over, stem
from .label_table import Table, origin_of, read_table
from .layout import folder_labels, refuse_splits, shared_depth

_METADATA = re.compile(r"(^|/)(dataset\.json|metadata\.(csv|jsonl|parquet))$", re.IGNORECASE)

log = logging.getLogger(__name__)


@dataclass
class Listing:
    source: Path
    names: Collection[str]  # every file but clutter, relative to the source
    read: Callable[[str], bytes]
    asked: str | None = None  # the column or key of the labels

    @cached_property
    def images(self) -> list[str]:
        images = sorted((name for name in self.names if has_suffix(name, IMAGES)), key=composed)
        if not images:
            raise no_images(self.source, self.names)
        limits.check(len(images), limits.IMAGES, f"The number of images in {self.source.name}", "Use part of it.")
        report_passed_over(self.source, self.names, images)
        return images

    def labels(self) -> Labels | None:
        """From metadata, else from a file beside each image, else from a list of files, else from the folders."""
        if self.asked == NO_LABELS:
            return None
        metadata = sorted(name for name in self.names if _METADATA.search(name))
        labels = self._from_tables([name for name in metadata if self._is_above_images(name)])
        if labels is None:
            refuse_splits(self.images, self.source)
            labels = self._from_tables([name for name in metadata if not self._is_above_images(name)])
        labels = labels or self._from_files_beside() or self._from_lists()
        if labels is None and self.asked:
            raise RepgError(f"{self.source} has no labels called {self.asked!r}. Leave out ::{self.asked}.")
        if labels is None:
            return None if self._says_unlabelled(metadata) else folder_labels(self.images, self.source)
        folders = self._class_folders
        if folders and are_numbers(labels.classes) and same_groups(folders.indexes.tolist(), labels.indexes.tolist()):
            return labels if are_numbers(folders.classes) else folders  # the same classes, with names
        return labels

    @cached_property
    def _class_folders(self) -> Labels | None:
        with suppress(RepgError):  # raised again if the folders are all that there is
            labels = folder_labels(self.images, self.source)
            return labels if labels and len(labels.classes) > 1 else None
        return None

    @cached_property
    def _depth(self) -> int:
        return shared_depth(self.images)

    def _is_above_images(self, name: str) -> bool:
        folder = posixpath.dirname(name)
        return name.count("/") <= self._depth and (not folder or self.images[0].startswith(f"{folder}/"))

    def _bytes(self, name: str) -> bytes:
        with explained(f"Could not read {self.source / name}", "Mend or remove it."):
            return self.read(name)

    def _says_unlabelled(self, metadata: list[str]) -> bool:
        """StyleGAN's tool writes {"labels": null} beside its shards."""
        files = (self._bytes(name) for name in metadata if has_suffix(name, "dataset.json"))
        return any(re.search(rb'"labels"\s*:\s*null', data) for data in files)

    def _from_tables(self, names: list[str]) -> Labels | None:
        found: dict[str, str] = {}
        origin = ""
        for name in names:
            table = read_table(self._bytes(name), str(self.source / name))
            if table and (column := self._column(table)):
                self._add(found, name, table, column[0])
                origin = origin_of(posixpath.basename(name), column[1])
        return self._for_every_image(found, origin) if origin else None

    def _column(self, table: Table) -> tuple[list[str], str] | None:
        """Beside class folders, a column counts only if its heading says that it holds labels."""
        if not self.asked and not any(map(mentions_labels, table.columns)) and self._class_folders:
            return None
        return table.labels(self.asked, is_label_table=False)

    def _from_files_beside(self) -> Labels | None:
        """WebDataset's 001.cls, or a label in its 001.json, beside 001.jpg."""
        beside = {name for name in self.names if name.endswith((".cls", ".json"))}
        if not beside:
            return None
        numbers = {image: name for image in self.images if (name := f"{stem(image)}.cls") in beside}
        if numbers and self.asked in (None, "cls"):
            found = {i: tidy(as_text(self._bytes(name), str(self.source / name))) for i, name in numbers.items()}
            return self._for_every_image(found, "the .cls files")
        records = {image: name for image in self.images if (name := f"{stem(image)}.json") in beside}
        keys = list(self._record(min(records.values()))) if records else []
        if not (keys := [key for key in keys if key == self.asked or mentions_labels(key)]):
            return None
        rows = [[as_cell(record.get(key)) for key in keys] for record in map(self._record, records.values())]
        columns = dict(zip(keys, zip(*rows, strict=True), strict=True))
        key = str(choose_column(columns, f"the .json files in {self.source}", self.asked))
        return self._for_every_image(dict(zip(records, columns[key], strict=True)), f"{key!r} in the .json files")

    def _record(self, name: str) -> dict[str, object]:
        with explained(f"Could not read {self.source / name}", f"Mend it, or add ::{NO_LABELS} to the path."):
            record = json.loads(self._bytes(name))
        return record if isinstance(record, dict) else {}

    def _from_lists(self) -> Labels | None:
        """Any table of these images. Class folders stand unless a whole, clear list contradicts them."""
        found: list[Labels] = []
        lists = list(self._lists())
        for name, table in lists:
            try:
                if column := table.labels(self.asked, is_label_table=all(map(is_unheaded, table.columns))):
                    labels: dict[str, str] = {}
                    self._add(labels, name, table, column[0])
                    found.append(self._for_every_image(labels, origin_of(posixpath.basename(name), column[1])))
            except RepgError:
                if self.asked or not self._class_folders:
                    if len(lists) == 1:
                        raise
                    raise self._two_readings([name for name, _ in lists]) from None
        rivals = [*found, self._class_folders] if self._class_folders and not self.asked else found
        if not all(same_groups(rivals[0].indexes.tolist(), other.indexes.tolist()) for other in rivals[1:]):
            raise self._two_readings([labels.origin for labels in rivals])
        return rivals[-1] if found else None

    def _lists(self) -> Iterator[tuple[str, Table]]:
        """The text files above the images in which most rows name one of them."""
        names = [name for name in self.names if has_suffix(name, TEXT_TABLES) and self._is_above_images(name)]
        captions = set(map(stem, self.images)) if names else set()
        for name in sorted(names):
            if stem(name) in captions or _METADATA.search(name) or re.search("split|partition|caption", name):
                continue
            data = self._bytes(name)
            if not any(suffix.encode() in data[:65536].replace(b"\0", b"").lower() for suffix in IMAGES):
                continue
            try:
                table = read_table(data, str(self.source / name))
            except RepgError as error:
                log.warning("Did not look for labels in a file that names images. %s", error)
                continue
            if table and table.columns and 2 * sum(bool(self._find(name, f)) for f in table.files) > len(table.files):
                yield name, table

    def _two_readings(self, origins: list[str]) -> RepgError:
        return RepgError(
            f"The labels of {self.source} could come from {' or '.join(origins[:4])}. Give the right list as the "
            f"source, remove the wrong one, or add ::{NO_LABELS} to the path."
        )

    def _add(self, found: dict[str, str], name: str, table: Table, labels: list[str]) -> None:
        absent = []
        for row, (file, label) in enumerate(zip(table.files, labels, strict=True)):
            if (image := self._find(name, file)) is None:
                absent.append(file)
            elif found.setdefault(image, label) != label:
                raise RepgError(f"{table.place(row)}: {file} is both {found[image]!r} and {label!r}. Keep one label.")
        if absent:
            log.warning(
                "%s lists %d files that are not among the images, such as %s.", table.where, len(absent), absent[0]
            )

    def _find(self, table: str, file: str) -> str | None:
        """The image that a row means: relative to its table, or else to the folder that holds all the images."""
        top = "/".join(self.images[0].split("/")[: self._depth])
        paths = (posixpath.normpath(posixpath.join(folder, file)) for folder in (posixpath.dirname(table), top))
        return next((image for path in paths if (image := self._spellings.get(composed(path)))), None)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {composed(image): image for image in self.images}

    def _for_every_image(self, found: dict[str, str], origin: str) -> Labels:
        if missing := [image for image in self.images if not found.get(image)]:
            raise RepgError(
                f"{len(missing):,} images in {self.source} have no label in {origin}, such as {missing[0]}. Label or "
                f"remove them, give a table of the images to use, or add ::{NO_LABELS} to the path."
            )
        return Labels.from_names([found[image] for image in self.images], origin)
