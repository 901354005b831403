"""What the folders of a data set mean: classes, or only splits and shards."""

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile
from pathlib import Path

from ..labels.columns import NO_LABELS, SPLIT
from ..labels.known import WORDNET_ID
from ..labels.spelling import composed
from ..system.errors import RepgError
from .base import Labels
from .file_kinds import TARS, has_suffix, stem

_EXTRA = r"(images?|imgs?|data|set|split|seg)"
_SPLIT_FOLDER = re.compile(rf"({_EXTRA}[ _-]?)?({SPLIT.pattern})[ _-]?({_EXTRA}|[0-9]+|[AB])?", re.IGNORECASE)
_SHARD_FOLDER = re.compile(r"(shard|part|batch|chunk|fold)[ _-]?[0-9]+", re.IGNORECASE)


def shared_depth(paths: Sequence[str]) -> int:
    """How many folders, from the top, hold all the paths."""
    folders = {tuple(composed(path).split("/")[:-1]) for path in paths}
    return len(list(takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))))


def refuse_splits(paths: Sequence[str], source: Path) -> None:
    """One folder called "train" may hold trains. Two such names are splits."""
    depth = shared_depth(paths)
    folders = sorted({"/".join(parts[: depth + 1]) for path in paths if len(parts := path.split("/")) > depth + 1})
    refuse_split_files([folder for folder in folders if has_suffix(folder, TARS)], source)
    splits = [folder for folder in folders if _SPLIT_FOLDER.fullmatch(folder.rpartition("/")[2])]
    if len(splits) > 1:
        raise _are_splits(source, splits, source / min(splits, key=lambda split: "train" not in split.lower()))


def refuse_split_files(files: Sequence[str], source: Path) -> None:
    """Shards say their split in their names or folders: data/train-00000-of-00002.parquet."""
    patterns = {}
    for file in files:
        if words := [word for word in re.split(r"[^A-Za-z]+", file) if SPLIT.fullmatch(word)]:
            folder, slash, _ = file.rpartition("/")
            name = f"*{words[-1]}*" if words[-1] not in folder else "*"
            patterns[words[-1]] = f"{folder}{slash}{name}{file[len(stem(file)) :]}"
    if len(patterns) > 1:
        chosen = min(patterns, key=lambda split: "train" not in split.lower())
        raise _are_splits(source, sorted(patterns), source / patterns[chosen])


def folder_labels(paths: Sequence[str], source: Path) -> Labels | None:
    """Classes from the first level of folders at which the paths differ, and that is not one of shards."""
    parts = [composed(path).split("/") for path in paths]
    depth = shared_depth(paths)
    wrappers = [name for name in parts[0][:depth] if not _is_container(name)]
    while any(len(path) > depth + 1 for path in parts):
        if stray := next(("/".join(path) for path in parts if len(path) == depth + 1), None):
            raise RepgError(f"{source} has class folders, but {stray} is in none. Move it into one, or out of the way.")
        names = [path[depth] for path in parts]
        if len(set(names)) > 1 and not _are_shards(parts, depth, source):
            classes = {name: stem(name) if has_suffix(name, TARS) else name for name in set(names)}
            kind = "tar files" if has_suffix(names[0], TARS) else "folders"
            return Labels.from_names([classes[name] for name in names], f"the names of the {kind}")
        if len(set(names)) > 1 and _each_in_its_own(parts, depth):
            break
        depth += 1
    return Labels.from_names([wrappers[-1]] * len(paths), "the name of the one folder") if wrappers else None


def _is_container(name: str) -> bool:
    """Whether a folder that holds every image says nothing of what they show."""
    numbered = re.fullmatch("[0-9]{5,}", name)
    return bool(numbered or _SPLIT_FOLDER.fullmatch(name) or _SHARD_FOLDER.fullmatch(name) or has_suffix(name, TARS))


def _each_in_its_own(parts: list[list[str]], depth: int) -> bool:
    """Whether each shard only wraps its files in a folder of its own name."""
    return all(len(path) == depth + 3 and path[depth + 1] == stem(path[depth]) for path in parts)


def _are_shards(parts: list[list[str]], depth: int, source: Path) -> bool:
    names = {path[depth] for path in parts}
    if all(has_suffix(name, TARS) for name in names):
        are_classes = all(WORDNET_ID.match(name) or re.match("class|label", name) for name in names)
        return not are_classes and len({re.sub("[0-9]+", "0", name) for name in names}) == 1
    if all(map(_SHARD_FOLDER.fullmatch, names)):
        return True
    if not all(re.fullmatch("[0-9]{5,}", name) for name in names):
        return False
    # Some data sets number their classes like this. Shards are known by one count that runs through their files.
    counts = [stem(path[-1]).removeprefix("img") for path in parts]
    if not all(re.fullmatch("[0-9]{1,18}", count) for count in counts):
        return False
    if not all(int(earlier) < int(later) for earlier, later in pairwise(counts)):
        return False
    pairs = [(path[depth], count) for path, count in zip(parts, counts, strict=True)]
    if all(count.startswith(name) or (name.endswith("000") and count[:-3] == name[:-3]) for name, count in pairs):
        return True  # as StyleGAN's tool and img2dataset write them, or else FFHQ
    raise RepgError(
        f"The folders of {source}, such as {min(names)}, could be shards or classes. Add ::{NO_LABELS} to the path if "
        "they are shards, or give a table of files and labels."
    )


def _are_splits(source: Path, splits: Sequence[str], example: Path) -> RepgError:
    names = ", ".join(split.rpartition("/")[2] for split in splits)
    return RepgError(f"{source} holds splits ({names}), which are not classes. Give one of them, such as '{example}'.")
