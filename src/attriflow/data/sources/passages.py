"""Reading a table's cell that lists passages, and the cell that says which of them are the evidence for the answer.

A list of texts is read as passages, whatever the config's `unit`. A spreadsheet's cell holds the list as JSON, or as
pandas writes a Python list. A list of mostly single words is taken for one text's tokens, unless the config has
`unit: passage` or `columns.evidence`. The passages of a plain text are its paragraphs, and it cannot have evidence.

HotpotQA's format was checked on a sample of the real file, and the other formats only on generated files.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from attriflow.data.cells import cell_text
from attriflow.data.readers.lists import first_value, holds_only_numbers, listed_items, parse_nested, parse_numbers
from attriflow.data.readers.tables import Row
from attriflow.data.text.passages import are_tokens
from attriflow.data.text.units import Unit
from attriflow.data.text.words import Span, check_text
from attriflow.errors import AttriflowError

_BODIES = ("sentences", "text", "paragraph_text", "passage_text", "content", "contents", "page_content", "passage")
"""The keys under which HotpotQA, DPR, MuSiQue, MS MARCO and retrieval libraries keep a passage's text."""
_FLAGS = ("is_supporting", "is_selected", "has_answer", "hasanswer")
"""The keys with which MuSiQue, MS MARCO and DPR say within a passage that it is evidence."""
_SENTENCE_NUMBERS = ("sent_id", "sentence")
_BEGINS_AS_A_LIST = re.compile(r"""\s*(\[\s*[\[{]?|\{)\s*["']""")
Fact = tuple[str | int, int | None]
"""One piece of evidence for an answer, as (passage, sentence). The passage is given by its title, text or number. The
sentence is given by its number, or is None for the whole passage."""


@dataclass(frozen=True)
class Passage:
    """One item of a cell that lists passages."""

    title: str
    text: str
    """The passage as the model reads it: the title and a colon, if it has a title, and then the sentences."""
    sentences: list[Span]
    """The span in `text` of each sentence, as the data divides them."""

    def is_called(self, name: str) -> bool:
        """Whether `name` is this passage's title, or its text with or without the title."""
        return name in (self.title, self.text) or f"{self.title}: {name}" == self.text


def read_passages(row: Row, column: str, unit: Unit, has_evidence: bool = False) -> list[Passage] | None:
    """The passages that a row lists in `column`, or None if the cell holds a plain text.

    A list that looks like one text's tokens gives None too, unless `unit` or `has_evidence` asks for passages.
    """
    cell = row.cells.get(column)
    place = f"{row.place}, column '{column}'"
    expects_passages = unit == "passage" or has_evidence
    value = parse_nested(cell)
    if expects_passages:
        _require_whole(value, place)
    if (items := listed_items(value)) is None:
        return None
    if not expects_passages:
        bodies = [" ".join(sentences) for sentences in map(_passage_sentences, items) if sentences is not None]
        # A text that happens to be JSON stays a text.
        may_be_one_text = isinstance(cell, str) or all(isinstance(item, str) for item in items)
        if may_be_one_text and (not bodies or len(bodies) < len(items) or are_tokens(bodies)):
            return None
        items = [item for item in items if not isinstance(item, str) or item.strip()]
    is_nested = expects_passages and any(isinstance(item, list | Mapping) for item in items)
    if isinstance(cell, str) and items and not is_nested and not any(map(_passage_sentences, items)):
        return None  # A text such as "[1]".
    return [_read_passage(item, f"{place}, passage {number}") for number, item in enumerate(items, 1)]


def read_evidence(
    row: Row, column: str, passages: Sequence[Passage], is_passage_column: bool
) -> list[list[tuple[int, Span]]]:
    """For each piece of evidence in a row's `column`, where it lies: a list of (passage number, span in that passage).

    A list is empty if no passage holds that evidence. `is_passage_column` says that `column` is the one that lists the
    passages, which then carry flags such as `is_supporting`.
    """
    value = parse_nested(row.cells[column])
    place = f"{row.place}, column '{column}'"
    _require_whole(value, place)
    facts = (
        _flagged_passages(listed_items(value) or [], place)
        if is_passage_column
        else _read_facts(value, passages, place)
    )
    return [_locate_fact(name, sentence, passages) for name, sentence in facts]


def _require_whole(value: object, place: str) -> None:
    """Raise an error if a cell begins as a list but could not be parsed, and so is still a string."""
    if isinstance(value, str) and _BEGINS_AS_A_LIST.match(value):
        raise AttriflowError(
            f"{place}: this begins as a list, but is broken or cut short. Write it as JSON, or use a .jsonl file."
        )


def _passage_sentences(item: object) -> list[str] | None:
    """The sentences of one item in a list of passages, or None if the item is not in a format that passages have.

    A passage that is a single string counts as one sentence.
    """
    if isinstance(item, Mapping):
        item = first_value(item, _BODIES)
    elif _has_title_first(item):
        item = item[1]
    if isinstance(item, list) and all(isinstance(sentence, str) for sentence in item):
        return item
    return [item] if isinstance(item, str) else None


def _has_title_first(item: object) -> TypeGuard[Sequence[object]]:
    return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[1], list)


def _read_passage(item: object, place: str) -> Passage:
    if (sentences := _passage_sentences(item)) is None:
        raise AttriflowError(
            f"{place}: expected a text, a list of sentences, [title, sentences], or an object with a 'text'. "
            "Correct it."
        )
    title = ""
    if isinstance(item, Mapping):
        title = cell_text(item.get("title")).strip()
    elif _has_title_first(item):
        title = cell_text(item[0]).strip()
    text = f"{title}:" if title else ""
    spans = []
    for sentence in (cell_text(sentence).strip() for sentence in sentences):
        if text and sentence:
            text += " "
        spans.append((len(text), len(text) + len(sentence)))
        text += sentence
    return Passage(title, check_text(text, place), spans)


def _locate_fact(name: str | int, sentence: int | None, passages: Sequence[Passage]) -> list[tuple[int, Span]]:
    """Where a piece of evidence lies, as (passage number, character span) for each passage that `name` stands for.

    `name` is a passage's title, text or number. The span covers the sentence with the number `sentence`, or with None
    the whole passage.
    """
    locations = []
    for number, passage in enumerate(passages):
        is_named = passage.is_called(name) if isinstance(name, str) else name == number
        if is_named:
            if sentence is None:
                locations.append((number, (0, len(passage.text))))
            elif 0 <= sentence < len(passage.sentences):
                locations.append((number, passage.sentences[sentence]))
    return [(number, (start, end)) for number, (start, end) in locations if start < end]


def _flagged_passages(items: Sequence[object], place: str) -> list[Fact]:
    """(passage number, None) for each passage whose flag, such as `is_supporting`, is set. Raises if one has no
    flag."""
    flags = [first_value(item, _FLAGS) if isinstance(item, Mapping) else None for item in items]
    if not all(flag in (0, 1) for flag in flags):
        raise AttriflowError(
            f"{place}: these are the passages themselves, so each needs true or false under one of "
            f"{', '.join(_FLAGS)}. Add that, or name another column as 'columns.evidence'."
        )
    return [(number, None) for number, flag in enumerate(flags) if flag]


def _read_facts(value: object, passages: Sequence[Passage], place: str) -> list[Fact]:
    """The supporting passages or sentences that a cell of the evidence column names.

    The cell lists titles, passage numbers, [title, sentence number] pairs, or one true or false for each passage.
    """
    items = listed_items(value)
    if items is None and isinstance(value, Mapping):
        items = [value]
    elif items is None:
        text = cell_text(value).strip()
        is_title = isinstance(value, str) and text and any(passage.title == text for passage in passages)
        items = [text] if is_title or not holds_only_numbers(text) else list(parse_numbers(text, place))
    items = [int(item) if isinstance(item, float) and item.is_integer() else item for item in items]
    if items and all(isinstance(item, int) for item in items) and _are_flags(items, len(passages), place):
        return [(number, None) for number, flag in enumerate(items) if flag]
    if any(isinstance(item, int) for item in items) and any(isinstance(item, str) for item in items):
        raise AttriflowError(f'{place}: titles and numbers are mixed. Write a sentence as [["title", 0]].')
    return [_read_fact(item, place) for item in items]


def _are_flags(items: Sequence[object], passage_count: int, place: str) -> bool:
    """Whether a list of integers has a 0 or 1 for each passage, as `[0, 1, 0]`, and not passage numbers, as `[2, 4]`.

    Raises if that is unclear.
    """
    if not all(item in (0, 1) for item in items):
        if len(set(items)) < len(items) == passage_count:
            raise AttriflowError(f"{place}: {items} looks like a grade for each passage. Write true and false.")
        return False
    are_surely_flags = isinstance(items[0], bool) or len(set(items)) < len(items)
    if are_surely_flags and len(items) != passage_count:
        raise AttriflowError(f"{place}: there are {len(items)} flags for {passage_count} passages. Give one for each.")
    if not are_surely_flags and len(items) == passage_count and items != [0]:
        raise AttriflowError(
            f"{place}: {items} could be passages' numbers, or a flag for each passage. Write true and false."
        )
    return are_surely_flags


def _read_fact(item: object, place: str) -> Fact:
    name, sentence = item, None
    if isinstance(item, Mapping):
        sentence = first_value(item, _SENTENCE_NUMBERS)
        # Several passages of one article share its title, so a whole passage is known by its text.
        name = _read_passage(item, place).text if sentence is None and _passage_sentences(item) else item.get("title")
    elif isinstance(item, list | tuple) and len(item) == 2:
        name, sentence = item
    if not isinstance(name, str | int) or name == "" or not isinstance(sentence, int | None):
        raise AttriflowError(
            f"{place}: expected a passage's title or number, or [title, sentence number], not {str(item)[:40]!r}. "
            "Numbers count from 0."
        )
    return cell_text(name).strip() if isinstance(name, str) else name, sentence
