"""The classes of CIFAR-10 and ImageNet, and WordNet's words for them."""

import re
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

CIFAR10 = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
WORDNET_ID = re.compile(r"n[0-9]{8}")


@cache
def imagenet_classes() -> tuple[str, ...]:
    """The 1,000 WordNet ids, in label order."""
    return tuple(_timm_table("imagenet_synsets"))


def in_words(name: str) -> str:
    """WordNet's entry for an id, such as "tench, Tinca tinca". Any other name is its own."""
    return _entries().get(name, name) if WORDNET_ID.fullmatch(name) else name


def synonyms(name: str) -> list[str]:
    """The words for a class. Only WordNet's entries are lists: "Paris, Texas" is one name."""
    words = in_words(name)
    return words.split(", ") if ", " in words and words in _entry_set() else [words]


@cache
def _entries() -> dict[str, str]:
    return dict(line.split("\t") for line in _timm_table("imagenet_synset_to_lemma"))


@cache
def _entry_set() -> frozenset[str]:
    return frozenset(_entries().values())


def _timm_table(name: str) -> list[str]:
    """One of timm's ImageNet tables, read without the seconds that importing timm takes."""
    return Path(str(distribution("timm").locate_file(f"timm/data/_info/{name}.txt"))).read_text("utf-8").splitlines()
