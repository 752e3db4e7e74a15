"""Passages: the items of a field that is a list, or else a text's paragraphs."""

from collections.abc import Sequence

import numpy as np

from attriflow.data.text.words import BLANK_LINE, Span, check_text, count_words, stripped

BETWEEN_PASSAGES = "\n\n"
_LONGEST_TOKEN = 3
"""In words, as in "New York City"."""


def are_tokens(items: Sequence[str]) -> bool:
    """Whether a list holds the tokens of one text, and not passages: most are single words, and none is long."""
    counts = [count_words(item) for item in items]
    return 2 * sum(count > 1 for count in counts) < len(counts) and max(counts) <= _LONGEST_TOKEN


def read_field(given: object, place: str) -> tuple[str, tuple[Span, ...]]:
    """A field's text and, if it is a list of texts, where each lies in it."""
    if not isinstance(given, list | tuple | np.ndarray):  # A data frame read from Parquet holds arrays.
        return check_text(given, place), ()
    passages = [check_text(item, f"{place}, passage {number}").strip() for number, item in enumerate(given, 1)]
    spans, start = [], 0
    for passage in passages:
        spans.append((start, start + len(passage)))
        start += len(passage) + len(BETWEEN_PASSAGES)
    return check_text(BETWEEN_PASSAGES.join(passages), place), tuple(spans)


def paragraph_spans(text: str) -> list[Span]:
    """What lies between blank lines."""
    cuts = [blank.start() for blank in BLANK_LINE.finditer(text)]
    return stripped(text, zip([0, *cuts], [*cuts, len(text)], strict=True))
