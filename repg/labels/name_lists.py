"""Lists of class names, as `--class-names` takes them."""

import ast
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..system import limits
from ..system.errors import RepgError, explained
from .known import CIFAR10, WORDNET_ID, imagenet_classes, in_words, synonyms
from .spelling import are_numbers, composed, fold, tidy
from .spreadsheets import DELIMITERS, Rows, as_text, read_file, split_rows

_NUMBER_HEADING = re.compile(r"((class|label|category) ?)?(id|idx|index|number|no\.?)|#")
_NAME_HEADING = re.compile(r"((class|label|category|display) ?)?names?|class(es)?|labels?|categor(y|ies)")
_ID_HEADING = re.compile(r"wnid|synset|wordnet id")
_LEADING_NUMBER = re.compile(r"(?P<number>[0-9]{1,9})(?:(?:\.0)? *(?P<mark>[\t,;|])|[:.)]? |:)\s*(?P<name>\S.*)")
_TRAILING_NUMBER = re.compile(r"(?P<name>.*?[^\s:])(?: ?(?P<mark>[\t,;|]) ?|:? )(?P<number>[0-9]{1,9})")
_ID_AND_WORDS = re.compile(rf"({WORDNET_ID.pattern})[\s,;:|]+(.+)")
_JSON_KEYS = ("id2label", "names", "class_names", "classes", "labels", "categories")
_LONGEST_LINE = 1000

_Listed = list[str] | list[tuple[int, str]]  # names in label order, or each with its number


def read_class_names(source: str) -> tuple[str, ...]:
    """The names for labels 0, 1, 2 and so on, from `cifar10`, `imagenet` or a file."""
    names, _ = _read(source)
    return _look_up(names, range(len(names)), source)


def names_of_labels(labels: Sequence[int], source: str) -> tuple[str, ...]:
    """The names for these labels. A list without numbers must fit them exactly, since one extra line shifts all."""
    names, numbered = _read(source)
    if not numbered and len(names) != max(labels) + 1:
        raise RepgError(
            f"{source} gives {len(names)} names for {max(labels) + 1} classes (labels 0 to {max(labels)}). "
            "Remove any heading and list each class once, or start each line with its label's number."
        )
    return _look_up(names, labels, source)


def distinct(names: Mapping[int, str]) -> dict[int, str]:
    """A name of its own for each class: ImageNet's get their ids, and other repeats their numbers."""
    imagenet = imagenet_classes() if sorted(names) == list(range(1000)) else ()
    if sum(names[number] == in_words(name) for number, name in enumerate(imagenet)) >= 990:  # copies differ in a few
        return dict(enumerate(imagenet))
    uses = Counter(names.values())
    return {number: f"{name} ({number})" if uses[name] > 1 else name for number, name in names.items()}


def _look_up(names: dict[int, str], labels: Sequence[int], source: str) -> tuple[str, ...]:
    if missing := [label for label in labels if label not in names]:
        raise RepgError(
            f"Label {missing[0]} has no name among the {len(names)} in {source}, which run from {min(names)} to "
            f"{max(names)}. List a name for each label, numbered as the labels are."
        )
    return tuple(names[label] for label in labels)


def _read(source: str) -> tuple[dict[int, str], bool]:
    """The names by number, and whether those numbers are certain."""
    if source in ("cifar10", "imagenet"):
        return dict(enumerate(CIFAR10 if source == "cifar10" else imagenet_classes())), True
    path = Path(source).expanduser()
    text = as_text(read_file(path, limits.BYTES_PER_CLASS_LIST), str(source))
    if path.suffix.lower() == ".json" or re.match(r"""\s*(\{|\[\s*["'])""", text):
        with explained(f"{source} is not a list of class names", 'Write it as ["cat", "dog"] or {"0": "cat"}.'):
            # ImageNet's best-known list is a Python dictionary in a text file.
            listed = _from_json(json.loads(text) if path.suffix.lower() == ".json" else ast.literal_eval(text.strip()))
    else:
        listed = _from_table(split_rows(text, source)) or _from_lines(text, source)
    limits.check(len(listed), limits.CLASSES, f"The number of names in {source}", "Check that it is the right file.")
    pairs = [item if isinstance(item, tuple) else (place, item) for place, item in enumerate(listed)]
    names = {number: _clean(name) for number, name in pairs}
    if not names or not all(names.values()) or len(names) < len(pairs):
        raise RepgError(f"{source} lacks a name or repeats a number. Write each class once, in label order.")
    if tabbed := [name for name in names.values() if "\t" in name]:
        raise RepgError(f"{source} has several columns, as in {tabbed[0]!r}. Give one the heading 'name'.")
    names = distinct(names)
    return names, isinstance(listed[0], tuple) or tuple(names.values()) in (CIFAR10, imagenet_classes())


def _from_json(value: Any) -> _Listed:
    if isinstance(value, dict):
        if nested := [value[key] for key in _JSON_KEYS if isinstance(value.get(key), list | dict)]:
            return _from_json(nested[0])
        if are_numbers(map(str, value)):
            return [(int(number), _json_name(name)) for number, name in value.items()]
        if are_numbers(map(str, value.values())):
            return [(int(number), name) for name, number in value.items()]
        value = list(value.items())
    if not isinstance(value, list):
        raise ValueError("it holds a single value")
    if all(isinstance(item, dict) and "id" in item for item in value):
        return [(int(item["id"]), _json_name(item)) for item in value]
    return [_json_name(item) for item in value]


def _json_name(item: Any) -> str:
    match item:
        case str(name) | {"name": str(name)}:
            return name
        case [str(wordnet_id), str(words)] if WORDNET_ID.fullmatch(wordnet_id):
            return f"{wordnet_id} {words}"
    raise ValueError(f"{item!r} is not a name")


def _from_table(rows: Rows) -> _Listed:
    """The names under a heading that says so, in a file with several columns."""
    for place, (_, cells) in enumerate(rows[:5]):
        headings, body = list(map(fold, cells)), [row + [""] * len(cells) for _, row in rows[place + 1 :]]
        if sum(map(bool, headings)) < 2 or any(are_numbers([tidy(cell)]) for cell in cells):
            continue
        columns = {heading: [tidy(row[index]) for row in body] for index, heading in enumerate(headings)}
        named = [heading for heading in columns if _NAME_HEADING.fullmatch(heading)]
        worded = [heading for heading in named if not are_numbers(columns[heading])]
        if not worded or any(any(row[len(cells) :]) for row in body):  # an unquoted comma would cut a name
            continue
        names = columns[min(worded, key=lambda heading: "name" not in heading)]
        for heading in filter(_ID_HEADING.fullmatch, columns):
            names = [f"{wordnet_id} {name}" for wordnet_id, name in zip(columns[heading], names, strict=True)]
        counted = [heading for heading in columns if _NUMBER_HEADING.fullmatch(heading) or heading in ("", *named)]
        numbers = [columns[heading] for heading in counted if are_numbers(columns[heading])]
        return list(zip(map(int, numbers[0]), names, strict=True)) if len(numbers) == 1 else names
    return []


def _from_lines(text: str, source: str) -> _Listed:
    lines = [line for whole in text.split("\n") if (line := whole.strip().rstrip(DELIMITERS).strip())]
    limits.check(max(map(len, lines), default=0), _LONGEST_LINE, f"The longest line of {source}", "Give a name a line.")
    if lines and _is_heading(lines[0]):
        del lines[0]
    return _numbered(lines, _LEADING_NUMBER) or _numbered(lines, _TRAILING_NUMBER) or lines


def _is_heading(line: str) -> bool:
    headings = (_NAME_HEADING, _NUMBER_HEADING, _ID_HEADING)
    cells = [fold(cell).strip('"') for cell in re.split(f"[{DELIMITERS}]", line.rstrip(":"))]
    return all(any(heading.fullmatch(cell) for heading in headings) for cell in cells if cell)


def _numbered(lines: list[str], pattern: re.Pattern[str]) -> list[tuple[int, str]]:
    """The lines' numbers and names, unless the numbers are part of the names, as in "5 euros" or "digit 0"."""
    matches = [pattern.fullmatch(re.sub(r'"([0-9]+)"', r"\1", line)) for line in lines]
    found = [match for match in matches if match]
    titles = len(lines) - len(found)
    if not found or any(matches[:titles]) or titles >= max(len(found), 1):
        return []
    pairs = [(int(match["number"]), match["name"]) for match in found]
    if all(match["mark"] for match in found):
        return pairs
    numbers = sorted(number for number, _ in pairs)
    counts_up = numbers == list(range(numbers[0], numbers[0] + len(numbers))) and numbers[0] <= (0 if titles else 1)
    return pairs if counts_up and 2 * len({name for _, name in pairs}) > len(pairs) else []


def _clean(name: str) -> str:
    """Without quotes. Of a WordNet id and words, the id is kept if the words would find it."""
    name = _unquoted(composed(name).replace("\xa0", " ").strip())
    if not (both := _ID_AND_WORDS.fullmatch(name)):
        return name
    wordnet_id, words = both[1], _unquoted(both[2])
    return wordnet_id if fold(words) in map(fold, [in_words(wordnet_id), *synonyms(wordnet_id)]) else words


def _unquoted(name: str) -> str:
    quoted = len(name) > 1 and name[0] == name[-1] and name[0] in "\"'"
    return name[1:-1].replace('""', '"').strip() if quoted else name
