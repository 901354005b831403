"""Class names: finding the one a user means, and matching two lists of them."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from importlib.metadata import distribution
from pathlib import Path

from ..system.errors import RepgError
from .spreadsheets import read_rows

CIFAR10 = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


def _timm_table(name: str) -> list[str]:
    """One of timm's ImageNet tables, read without the seconds that importing timm takes."""
    return Path(str(distribution("timm").locate_file(f"timm/data/_info/{name}.txt"))).read_text("utf-8").splitlines()


@cache
def imagenet_classes() -> tuple[str, ...]:
    """The 1,000 WordNet ids, in label order."""
    return tuple(_timm_table("imagenet_synsets"))


@cache
def _wordnet_lemmas() -> dict[str, str]:
    return dict(line.split("\t") for line in _timm_table("imagenet_synset_to_lemma"))


def synonyms(name: str) -> list[str]:
    """The words for a class: "n01440764" gives "tench" and "Tinca tinca"."""
    words = _wordnet_lemmas().get(name, name) if re.fullmatch(r"n\d{8}", name) else name
    return words.split(", ")


def describe(name: str) -> str:
    """A class name as a person reads it."""
    word = synonyms(name)[0]
    return name if name.startswith(word) else f"{word} ({name})"


def numbered(count: int) -> tuple[str, ...]:
    """Names for classes that have none."""
    return tuple(map(str, range(count)))


def are_numbers(names: Sequence[str]) -> bool:
    return all(re.fullmatch(r"[0-9]{1,9}", name) for name in names)


def in_order(names: set[str]) -> tuple[str, ...]:
    """The order of a source's classes, the same on every file system: numeric, or else by code point."""
    return tuple(sorted(sorted(names), key=int) if are_numbers(list(names)) else sorted(names))


def read_class_names(source: str) -> tuple[str, ...]:
    """`cifar10`, `imagenet`, or a file with one name a line, in label order."""
    if source in ("cifar10", "imagenet"):
        return CIFAR10 if source == "cifar10" else imagenet_classes()
    rows = read_rows(Path(source), columns=False)
    names = tuple(unicodedata.normalize("NFC", cells[0]) for _, cells in rows)
    if not names or len(set(names)) < len(names):
        raise RepgError(f"{source} is empty or repeats a name. Write each class once, one a line, in label order.")
    return names


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())


class ClassList:
    """The classes of `owner` (such as "the bank"), searchable by name, synonym, WordNet id or index."""

    def __init__(self, names: Sequence[str], owner: str) -> None:
        self.names, self.owner = tuple(names), owner

    @cached_property
    def _indexes(self) -> list[dict[str, list[int]]]:
        """Lookup tables from the most exact to the loosest: the name, any spelling of it, its first word, any word."""
        tables: list[dict[str, list[int]]] = [defaultdict(list) for _ in range(4)]
        for index, name in enumerate(self.names):
            words = [_fold(word) for word in synonyms(name)]
            for table, keys in zip(tables, ([name], [_fold(name)], words[:1], set(words)), strict=True):
                for key in keys:
                    table[key].append(index)
        return tables

    def _named(self, name: str) -> list[int]:
        return next((t[key] for t in self._indexes for key in (name, _fold(name)) if key in t), [])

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
        """The indexes for several queries, of which `all` means every class."""
        everything = range(len(self.names))
        return [i for query in queries for i in (everything if _fold(query) == "all" else [self.find(query)])]

    def match(self, name: str) -> int | None:
        """The class that another list calls `name`. Position never counts."""
        candidates = (self._named(word) for word in [name, *synonyms(name)])
        found = next((indexes for indexes in candidates if indexes), [])
        return found[0] if len(found) == 1 else None

    def _suggestion(self, query: str) -> str:
        words = list(self._indexes[-1])
        near = difflib.get_close_matches(_fold(query), words, n=3) or [w for w in words if _fold(query) in w][:3]
        if near:
            return f"Did you mean {' or '.join(map(repr, near))}?"
        shown = ", ".join(repr(synonyms(name)[0]) for name in self.names[:10])
        return f"Choose from {shown}{', ...' if len(self.names) > 10 else ''}."
