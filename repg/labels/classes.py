"""Class names: finding the one a user means, and matching two lists of them."""

import difflib
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from ..system.errors import RepgError
from .known import CIFAR10, imagenet_classes, in_words, synonyms
from .name_lists import read_class_names
from .spelling import are_numbers, fold

__all__ = [
    "CIFAR10",
    "EVERY_CLASS",
    "ClassList",
    "are_numbers",
    "describe",
    "imagenet_classes",
    "numbered",
    "read_class_names",
    "synonyms",
]

EVERY_CLASS = "*"  # unlike "all", it keeps its meaning beside a class of that name

_REPEAT_COUNT = re.compile(r"^[0-9]+_(?=.)")  # kohya's folders: 10_cat
_TWIN_NUMBER = re.compile(r"(?<=.) \([0-9]+\)$")  # a name that its list repeats: crane (2)


def describe(name: str) -> str:
    """A class name as a person reads it."""
    word = synonyms(name)[0]
    return name if name.startswith(word) else f"{word} ({name})"


def numbered(count: int) -> tuple[str, ...]:
    """Names for classes that have none."""
    return tuple(map(str, range(count)))


class ClassList:
    """The classes of `owner` (such as "the bank"), searchable by name, synonym, WordNet id or index."""

    def __init__(self, names: Sequence[str], owner: str) -> None:
        self.names, self.owner = tuple(names), owner

    @cached_property
    def _indexes(self) -> list[dict[str, list[int]]]:
        """Lookup tables from the most exact to the loosest: the name, any spelling of it, its first word, any word."""
        tables: list[dict[str, list[int]]] = [defaultdict(list) for _ in range(4)]
        for index, name in enumerate(self.names):
            bare = _TWIN_NUMBER.sub("", _REPEAT_COUNT.sub("", name))
            words = [fold(word) for word in [*synonyms(bare), in_words(bare)]]
            for table, keys in zip(tables, ([name], [fold(name)], words[:1], set(words)), strict=True):
                for key in keys:
                    table[key].append(index)
        return tables

    def _named(self, name: str) -> list[int]:
        return next((t[key] for t in self._indexes for key in (name, fold(name)) if key in t), [])

    def find(self, query: str) -> int:
        """The index of the class that a user typed."""
        found = self._named(query)
        if not found and are_numbers([query]) and not are_numbers(self.names) and int(query) < len(self.names):
            return int(query)
        if len(found) > 1:
            options = " or ".join(describe(self.names[index]) for index in found)
            raise RepgError(f"Class {query!r} could mean {options}. Give its exact name or WordNet id.")
        if not found:
            raise RepgError(f"There is no class {query!r} in {self.owner}. {self._suggestion(query)}")
        return found[0]

    def select(self, queries: Sequence[str]) -> list[int]:
        """The indexes for several queries. `*` means every class, and so does `all` unless one is called that."""
        everything = range(len(self.names))
        wildcards = {EVERY_CLASS} if self._named("all") else {EVERY_CLASS, "all"}
        return [i for query in queries for i in (everything if fold(query) in wildcards else [self.find(query)])]

    def match(self, name: str) -> int | None:
        """The class that another list calls `name`. Position never counts."""
        candidates = (self._named(word) for word in [name, in_words(name), *synonyms(name)])
        without_count = self._indexes[1].get(fold(_REPEAT_COUNT.sub("", name)), [])
        found = next((indexes for indexes in candidates if indexes), without_count)
        return found[0] if len(found) == 1 else None

    def _suggestion(self, query: str) -> str:
        words = list(self._indexes[-1])
        near = difflib.get_close_matches(fold(query), words, n=3) or [w for w in words if fold(query) in w][:3]
        if near:
            return f"Did you mean {' or '.join(map(repr, near))}?"
        shown = ", ".join(repr(synonyms(name)[0]) for name in self.names[:10])
        return f"Choose from {shown}{', ...' if len(self.names) > 10 else ''}."
