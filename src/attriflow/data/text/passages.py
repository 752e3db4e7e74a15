"""Finding a text's passages: the items of a field that was given as a list, or else its paragraphs."""

from collections.abc import Sequence

import numpy as np

from attriflow.data.text.words import BLANK_LINE, Span, check_text, count_words, strip_spans

BETWEEN_PASSAGES = "\n\n"
"""The text with which a list of passages is joined."""
_LONGEST_TOKEN = 3
"""A list is not taken for one text's tokens if an item has more words than this. "New York City" can be one token."""


def are_tokens(items: Sequence[str]) -> bool:
    """Whether a list holds the tokens of one text, and not passages: most are single words, and none is long."""
    counts = [count_words(item) for item in items]
    return 2 * sum(count > 1 for count in counts) < len(counts) and max(counts) <= _LONGEST_TOKEN


def read_field(value: object, place: str) -> tuple[str, tuple[Span, ...]]:
    """Check one text of an input, given as a string or a list of passages, and return (text, the passages' spans).

    A list of passages is joined with blank lines. A string has no spans.
    """
    if not isinstance(value, list | tuple | np.ndarray):  # A data frame read from Parquet holds arrays.
        return check_text(value, place), ()
    passages = [check_text(item, f"{place}, passage {number}").strip() for number, item in enumerate(value, 1)]
    spans = []
    start = 0
    for passage in passages:
        spans.append((start, start + len(passage)))
        start += len(passage) + len(BETWEEN_PASSAGES)
    return check_text(BETWEEN_PASSAGES.join(passages), place), tuple(spans)


def paragraph_spans(text: str) -> list[Span]:
    """The spans of a text's paragraphs, which blank lines separate."""
    cuts = [blank.start() for blank in BLANK_LINE.finditer(text)]
    return strip_spans(text, zip([0, *cuts], [*cuts, len(text)], strict=True))
