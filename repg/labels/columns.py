"""Which column of a table, or array of a file, holds the classes."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ..system.errors import RepgError
from .known import WORDNET_ID
from .spelling import are_numbers, tidy

NO_LABELS = "none"  # in SOURCE::none
SPLIT = re.compile(r"train(ing|val)?|val(id|idation)?|test(ing)?|dev|eval", re.IGNORECASE)

_LABELS = re.compile(r"(labels?|class(es)?|cls|category|synset|wnid|targets?)( ?(name|id|idx|index))?")
_LABEL_WORDS = re.compile(r"\b(labels?|lbls?|class(es)?|categor(y|ies)|targets?)\b")
_OTHER_WORDS = re.compile(
    r"\b(text|caption|prompt|description|title|comment|note|tags|split|subset|partition|fold|shard|repeat|seed"
    r"|unnamed|index level|file(name)?|path|url|hash|sha256|md5"
    r"|width|height|size|score|confidence|weight|date|time|licen[cs]e)s?\b"
    r"|^(set|is (train|valid|test)\w*|((image|img|photo|sample|row) ?)?(ids?|idx|index|indices|key|no|number|row)|#)$"
)


def is_label_heading(heading: str) -> bool:
    """Whether it says "labels" and no more, as "label" and "class_id" do."""
    return bool(_LABELS.fullmatch(_words(heading)))


def mentions_labels(heading: str) -> bool:
    """As "fine_labels" does, and "label_score" does not."""
    return is_label_heading(heading) or (bool(_LABEL_WORDS.search(_words(heading))) and not is_other_heading(heading))


def is_other_heading(heading: str) -> bool:
    """Whether it names something that is never a class: a caption, a split, a row number, a file."""
    return bool(_OTHER_WORDS.search(_words(heading)))


def unheaded(place: int) -> str:
    """What a column without a heading is called."""
    return f"column{place + 1}"


def is_unheaded(heading: str) -> bool:
    return bool(re.fullmatch("column[0-9]+", heading))


def as_cell(value: Any) -> str:
    """A JSON or Arrow value as a table would show it. A one-hot vector is its class's number."""
    if isinstance(value, list) and len(value) == 1:
        return as_cell(value[0])
    if isinstance(value, list) and value.count(1) == 1 and value.count(0) == len(value) - 1:
        return str(value.index(1))
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    return "" if value is None else tidy(value.decode(errors="replace") if isinstance(value, bytes) else str(value))


def same_groups(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two labellings differ only in what they call the classes."""
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def worth_reading(headings: Iterable[str], asked: str | None) -> list[str]:
    """The columns that `choose_column` needs, which spares reading captions."""
    return [h for h in headings if h == asked or _is_id(h) or not is_other_heading(h)]


def choose_column(
    columns: Mapping[str, Sequence[str]], where: str, asked: str | None = None, is_label_table: bool = False
) -> str | None:
    """The heading of the labels, or None if there are none.

    In a table that was given for its labels, a lone column needs no heading that says so.
    """
    if asked == NO_LABELS:
        return None
    if asked:
        if asked not in columns:
            raise RepgError(f"{where} has no labels called {asked!r}. Choose from: {', '.join([*columns, NO_LABELS])}.")
        return asked
    headed = [h for h in columns if is_label_heading(h)] or [h for h in columns if mentions_labels(h)]
    if headed:
        return _one_of(headed, columns, where)
    possible = [h for h in columns if not is_other_heading(h) and _could_be_classes(columns[h])]
    if wordnet := [h for h in possible if all(map(WORDNET_ID.fullmatch, set(columns[h])))]:
        return _one_of(wordnet, columns, where)
    if is_label_table and len(possible) == 1 and not counts_rows(columns[possible[0]]):
        return possible[0]
    if not is_label_table:
        possible = [h for h in possible if _has_groups(columns[h]) or counts_rows(columns[h])]
    possible += [h for h in columns if _is_id(h) and _has_groups(columns[h])]  # of a person, perhaps, and not of a row
    if possible:
        raise _unclear(possible, where)
    return None


def counts_rows(values: Sequence[str]) -> bool:
    """Such numbers could be those of rows, or of classes with one image each."""
    if len(values) < 3 or values[0] not in ("0", "1"):
        return False
    return all(value == str(number) for number, value in enumerate(values, int(values[0])))


def _one_of(headed: list[str], columns: Mapping[str, Sequence[str]], where: str) -> str:
    plain = [heading for heading in headed if _words(heading) in ("label", "labels")]
    if len(plain) != 1 and not all(same_groups(columns[headed[0]], columns[other]) for other in headed[1:]):
        raise _unclear(headed, where)
    chosen = plain[0] if plain else min(headed, key=lambda heading: are_numbers(set(columns[heading])))
    if several := next((value for value in columns[chosen] if _is_collection(value)), None):
        raise RepgError(
            f"{where} has labels such as {several[:40]}, which is not one class. Give each image one label, or add "
            f"::{NO_LABELS} to the path."
        )
    return chosen


def _unclear(headings: Collection[str], where: str) -> RepgError:
    count = "Several columns" if len(headings) > 1 else "A column"
    return RepgError(
        f"{count} of {where} could hold the labels: {', '.join(list(headings)[:6])}. Call one 'label', or add "
        f"::{next(iter(headings))} or ::{NO_LABELS} to the path."
    )


def _could_be_classes(values: Sequence[str]) -> bool:
    kinds = set(values) - {""}
    if not kinds or any(map(_is_collection, kinds)):
        return False
    are_splits = all(map(SPLIT.fullmatch, kinds))
    are_measures = all(re.fullmatch(r"-?[0-9]+([.,][0-9]+)?(e-?[0-9]+)?", kind) for kind in kinds) and any(
        re.search("[.,]", kind) for kind in kinds
    )
    are_files = all(re.search(r"\.[A-Za-z]{3,4}$", kind) for kind in kinds)
    sentences = sum(len(kind.split()) >= 4 or bool(re.match("(?i)an? ", kind)) for kind in kinds)
    are_captions = 2 * sentences > len(kinds) and 2 * len(kinds) > len(values)
    return not (are_splits or are_measures or are_files or are_captions)


def _has_groups(values: Sequence[str]) -> bool:
    return 1 < len(set(values)) < len(values)


def _is_id(heading: str) -> bool:
    return _words(heading) in ("id", "ids")


def _is_collection(cell: str) -> bool:
    return cell[:1] + cell[-1:] in ("[]", "{}")


def _words(heading: str) -> str:
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_/.:-]", " ", heading).lower().split())
