"""Cutting a text into units, the tokens, words, sentences or passages that get one attribution score each."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from attriflow.data.text.passages import paragraph_spans
from attriflow.data.text.sentences import sentence_spans
from attriflow.data.text.words import Span, strip_spans, word_spans

Unit = Literal["token", "word", "sentence", "passage"]
"""The piece of an input that gets one score."""
ResponseUnit = Literal["token", "word", "sentence"]
"""The pieces into which a model's response can be cut, so that each is explained by itself."""


def cut_into_units(unit: Unit, text: str, tokens: Sequence[Span], items: Sequence[Span] = ()) -> list[Span]:
    """The character spans of a text's tokens, words, sentences or passages, as `unit` says.

    `tokens` are the spans of the model's tokens. `items` are those of the passages, if the text was given as a list.
    """
    if unit == "token":
        return _token_spans(text, tokens)
    if unit == "word":
        return word_spans(text, (start for (_, end), (start, _) in pairwise(tokens) if end <= start))
    if unit == "sentence":
        return sentence_spans(text)
    return strip_spans(text, items) if items else paragraph_spans(text)


def assign_tokens_to_units(tokens: Sequence[Span], units: Sequence[Span]) -> list[int]:
    """For each token, the index of the unit, such as the word or sentence, that it belongs to.

    Both arguments are character spans. A token of only whitespace belongs to the next unit, or at the text's end to the
    last one.
    """
    ends = [end for _, end in units]
    return [min(bisect_right(ends, start), len(units) - 1) for start, _ in tokens]


def _token_spans(text: str, tokens: Sequence[Span]) -> list[Span]:
    """The tokens' character spans without whitespace, with overlapping ones merged.

    Tokens that hold the bytes of one character share one span, since none of them can be shown or deleted alone.
    """
    spans: list[Span] = []
    for start, end in strip_spans(text, tokens):
        if spans and start < spans[-1][1]:
            spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
        else:
            spans.append((start, end))
    return spans
