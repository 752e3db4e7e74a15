"""A table's cell that lists passages, and the cell that says which of them are the evidence.

A list gives passages under every unit. A spreadsheet's cell holds it as JSON, or as pandas writes a Python list. Only a
list of mostly single words needs `unit: passage` or `columns.evidence`; otherwise it is one text's tokens. A plain
text's paragraphs are its passages, and it cannot have evidence.

HotpotQA's shape was read from a sample of the real file, and the other shapes from generated ones.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from attriflow.data.readers.nested import first_value, listed_items, parsed
from attriflow.data.readers.numbers import holds_only_numbers, parse_numbers
from attriflow.data.readers.tables import Row, cell_text
from attriflow.data.text.passages import are_tokens
from attriflow.data.text.units import Unit
from attriflow.data.text.words import Span, check_text
from attriflow.errors import AttriflowError

_BODIES = ("sentences", "text", "paragraph_text", "passage_text", "content", "contents", "page_content", "passage")
"""What HotpotQA, DPR, MuSiQue, MS MARCO and retrieval libraries call a passage's text."""
_FLAGS = ("is_supporting", "is_selected", "has_answer", "hasanswer")
"""How MuSiQue, MS MARCO and DPR say within a passage that it is evidence."""
_SENTENCE_NUMBERS = ("sent_id", "sentence")
_BEGINS_AS_A_LIST = re.compile(r"""\s*(\[\s*[\[{]?|\{)\s*["']""")
Fact = tuple[str | int, int | None]
"""A passage's title, text or number, and the number of its sentence if only that is meant."""


@dataclass(frozen=True)
class Passage:
    title: str
    text: str
    """As the model reads it: the title, a colon, and the sentences."""
    sentences: list[Span]
    """Where each published sentence lies in `text`."""

    def is_called(self, name: str) -> bool:
        return name in (self.title, self.text) or f"{self.title}: {name}" == self.text


def passages_in(row: Row, column: str, unit: Unit, has_evidence: bool = False) -> list[Passage] | None:
    """None for a cell of plain text or, unless passages are asked for, of one text's tokens."""
    cell, place = row.cells.get(column), f"{row.place}, column '{column}'"
    are_wanted = unit == "passage" or has_evidence
    value = parsed(cell)
    if are_wanted:
        _require_whole(value, place)
    if (items := listed_items(value)) is None:
        return None
    if not are_wanted:
        bodies = [" ".join(sentences) for sentences in map(_sentences_of, items) if sentences is not None]
        # A text that happens to be JSON stays a text.
        may_be_one_text = isinstance(cell, str) or all(isinstance(item, str) for item in items)
        if may_be_one_text and (not bodies or len(bodies) < len(items) or are_tokens(bodies)):
            return None
        items = [item for item in items if not isinstance(item, str) or item.strip()]
    is_nested = are_wanted and any(isinstance(item, list | Mapping) for item in items)
    if isinstance(cell, str) and items and not is_nested and not any(map(_sentences_of, items)):
        return None  # A text such as "[1]".
    return [_passage(item, f"{place}, passage {number}") for number, item in enumerate(items, 1)]


def evidence_in(
    row: Row, column: str, passages: Sequence[Passage], is_their_cell: bool
) -> list[list[tuple[int, Span]]]:
    """For each fact, the number of each passage that holds it and its characters there."""
    value, place = parsed(row.cells[column]), f"{row.place}, column '{column}'"
    _require_whole(value, place)
    facts = _flagged(listed_items(value) or [], place) if is_their_cell else _facts(value, passages, place)
    return [_places(name, sentence, passages) for name, sentence in facts]


def _require_whole(value: object, place: str) -> None:
    if isinstance(value, str) and _BEGINS_AS_A_LIST.match(value):
        raise AttriflowError(
            f"{place}: this begins as a list, but is broken or cut short. Write it as JSON, or use a .jsonl file."
        )


def _sentences_of(item: object) -> list[str] | None:
    if isinstance(item, Mapping):
        item = first_value(item, _BODIES)
    elif _has_title_first(item):
        item = item[1]
    if isinstance(item, list) and all(isinstance(sentence, str) for sentence in item):
        return item
    return [item] if isinstance(item, str) else None


def _has_title_first(item: object) -> TypeGuard[Sequence[object]]:
    return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[1], list)


def _passage(item: object, place: str) -> Passage:
    if (sentences := _sentences_of(item)) is None:
        raise AttriflowError(
            f"{place}: expected a text, a list of sentences, [title, sentences], or an object with a 'text'. "
            "Correct it."
        )
    named = item.get("title") if isinstance(item, Mapping) else item[0] if _has_title_first(item) else None
    title = cell_text(named).strip()
    text, spans = f"{title}:" if title else "", []
    for sentence in (cell_text(sentence).strip() for sentence in sentences):
        text += " " if text and sentence else ""
        spans.append((len(text), len(text) + len(sentence)))
        text += sentence
    return Passage(title, check_text(text, place), spans)


def _places(name: str | int, sentence: int | None, passages: Sequence[Passage]) -> list[tuple[int, Span]]:
    places = []
    for number, passage in enumerate(passages):
        if passage.is_called(name) if isinstance(name, str) else name == number:
            if sentence is None:
                places.append((number, (0, len(passage.text))))
            elif 0 <= sentence < len(passage.sentences):
                places.append((number, passage.sentences[sentence]))
    return [(number, (start, end)) for number, (start, end) in places if start < end]


def _flagged(items: Sequence[object], place: str) -> list[Fact]:
    flags = [first_value(item, _FLAGS) if isinstance(item, Mapping) else None for item in items]
    if not all(flag in (0, 1) for flag in flags):
        raise AttriflowError(
            f"{place}: these are the passages themselves, so each needs true or false under one of "
            f"{', '.join(_FLAGS)}. Add that, or name another column as 'columns.evidence'."
        )
    return [(number, None) for number, flag in enumerate(flags) if flag]


def _facts(value: object, passages: Sequence[Passage], place: str) -> list[Fact]:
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
    return [_fact(item, place) for item in items]


def _are_flags(items: Sequence[object], passages: int, place: str) -> bool:
    """Whether whole numbers are a flag for each passage, and not the numbers of some."""
    if not all(item in (0, 1) for item in items):
        if len(set(items)) < len(items) == passages:
            raise AttriflowError(f"{place}: {items} looks like a grade for each passage. Write true and false.")
        return False
    are_surely_flags = isinstance(items[0], bool) or len(set(items)) < len(items)
    if are_surely_flags and len(items) != passages:
        raise AttriflowError(f"{place}: there are {len(items)} flags for {passages} passages. Give one for each.")
    if not are_surely_flags and len(items) == passages and items != [0]:
        raise AttriflowError(
            f"{place}: {items} could be passages' numbers, or a flag for each passage. Write true and false."
        )
    return are_surely_flags


def _fact(item: object, place: str) -> Fact:
    name, sentence = item, None
    if isinstance(item, Mapping):
        sentence = first_value(item, _SENTENCE_NUMBERS)
        # Several passages of one article share its title.
        name = _passage(item, place).text if sentence is None and _sentences_of(item) else item.get("title")
    elif isinstance(item, list | tuple) and len(item) == 2:
        name, sentence = item
    if not isinstance(name, str | int) or name == "" or not isinstance(sentence, int | None):
        raise AttriflowError(
            f"{place}: expected a passage's title or number, or [title, sentence number], not {str(item)[:40]!r}. "
            "Numbers count from 0."
        )
    return cell_text(name).strip() if isinstance(name, str) else name, sentence
