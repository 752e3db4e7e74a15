"""Turning a text's stored scores, by word, token or span, into one score for each of our units."""

import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from attriflow.data.text.words import Span, is_unspaced
from attriflow.errors import AttriflowError, AttriflowWarning, suggest
from attriflow.methods.examples import TextExample
from attriflow.methods.stored.records import Stored
from attriflow.methods.stored.spelling import Stretch, letters, locate

_REMEDY = "Check the record's id and order, and make its scores for this text"


def unit_scores(stored: Stored, example: TextExample, takes_largest: bool) -> np.ndarray:
    """One score for each of `example.words`: the sum of the stored scores that lie in it, or else their largest."""
    texts = _JoinedTexts(example)
    if stored.text is not None and not texts.are(stored.text):
        raise AttriflowError(
            f"the scores are for the text {stored.text[:60]!r}, and the example's is {texts.text[:60]!r}. {_REMEDY}."
        )
    if stored.scores.ndim != 1 or (stored.pieces is None and stored.spans is None):
        if len(names := dict.fromkeys(example.fields)) > 1:
            raise AttriflowError(
                f"the input has several texts ({', '.join(names)}), and an array does not say in which order it has "
                "their scores. Give a record with 'words' or 'tokens' too."
            )
        if stored.scores.shape not in (example.shape, (1, *example.shape)):
            raise AttriflowError(
                f"the scores have the shape {stored.scores.shape}, and the text {texts.text[:60]!r} has "
                f"{len(example.words)} units. Give one score for each, or a record with 'words', 'tokens' or 'spans'."
            )
        return stored.scores.ravel()
    if stored.pieces == example.words and stored.spans in (None, example.spans_as_given):
        return stored.scores
    spans: Sequence[Span | None]
    if stored.spans is None:
        spans = _spelt_spans(stored.pieces or [], texts)
    else:
        spans = _checked_spans(stored, stored.spans, texts)
    return _pooled(stored.scores, spans, texts, takes_largest)


class _JoinedTexts:
    """An example's whole texts joined by line breaks, as a study's results show them, and its units' spans there."""

    def __init__(self, example: TextExample) -> None:
        self.example = example
        self.text = "\n".join(example.whole_texts)
        starts = accumulate((len(text) + 1 for text in example.whole_texts), initial=0)
        self.starts = dict(zip(example.encoded.parts.names, starts, strict=False))
        self.units = self.shifted(example.spans_as_given, example.fields)

    def shifted(self, spans: Sequence[Span], fields: Sequence[str]) -> list[Span]:
        """Spans that each count from the start of their own text (field), as offsets in the joined texts."""
        shifts = [self.starts[field] for field in fields]
        return [(start + shift, end + shift) for (start, end), shift in zip(spans, shifts, strict=True)]

    def are(self, text: str) -> bool:
        """Whether `text` is these texts, or those of them that get scores, whitespace aside.

        Several texts may come in any order, and a chat may end with its response, as in a data set's row.
        """
        wholes = self.example.whole_texts
        scored = [whole for name, whole in zip(self.starts, wholes, strict=True) if name in self.example.fields]
        written = " ".join(text.split())
        for texts in (wholes, scored, [*wholes, self.example.response or ""]):
            spaced = [" ".join(part.split()) for part in texts if part.strip()]
            if len(written) == len(" ".join(spaced)) and all(part in written for part in spaced):
                return True
        return False

    def stretches(self) -> list[Stretch]:
        """The model's input in order: its texts, the prompt around them, and any response."""
        example, encoded = self.example, self.example.encoded
        stretches: list[Stretch] = []
        prompt_start = 0

        def prompt(ids: list[int]) -> str:
            return str(example.clf.prompter.tokenizer.decode(ids, skip_special_tokens=True))

        for (name, origin), whole, read, tokens in zip(
            self.starts.items(), example.whole_texts, encoded.parts.texts, encoded.fields, strict=True
        ):
            before = prompt(encoded.ids[prompt_start : tokens.start])
            start = encoded.characters_before(name)
            end = start + len(read)
            stretches += [
                Stretch(before, "all or none" if stretches else "any end"),
                Stretch(whole[:start], "any end", origin),
                Stretch(whole[start:end], "all" if name in example.fields else "all or none", origin + start),
                Stretch(whole[end:], "any start", origin + end),
            ]
            prompt_start = tokens.stop
        ids_after, response = encoded.ids[prompt_start:], encoded.response
        if response and (written := list(response.ids[:-1])) and ids_after[-len(written) :] == written:
            ids_after = ids_after[: -len(written)]
        return [*stretches, Stretch(prompt(ids_after), "any start"), Stretch(example.response or "", "any start")]


def _spelt_spans(pieces: list[str], texts: _JoinedTexts) -> list[Span | None]:
    try:
        return locate(pieces, texts.stretches(), texts.example.clf.prompter.tokenizer.all_special_tokens)
    except AttriflowError as error:
        raise AttriflowError(
            f"its words or tokens do not spell the text {texts.text[:60]!r}: {error}. {_REMEDY}. "
            "Only the model's own prompt may surround it. To score just some words, give 'spans'."
        ) from None


def _checked_spans(stored: Stored, spans: list[Span], texts: _JoinedTexts) -> list[Span | None]:
    """The record's spans in the joined texts, after checking as far as it allows that they were made for this text.

    An empty span, which tokenizers give to special tokens, becomes None.
    """
    example = texts.example
    fields = stored.fields or (example.fields if spans == example.spans_as_given else None)
    is_joined_text = stored.text == texts.text and sorted(spans) == spans and spans[-1][1] > max(texts.starts.values())
    if fields is None and len(texts.starts) > 1 and spans != texts.units and not is_joined_text:
        raise AttriflowError(
            f"the input has several texts ({', '.join(texts.starts)}). Add 'fields', to name each span's text."
        )
    lengths = dict(zip(texts.starts, map(len, example.whole_texts), strict=True))
    if unknown := sorted(set(fields or ()) - lengths.keys()):
        raise AttriflowError(f"'fields' names '{unknown[0]}', which the input lacks. {suggest(unknown[0], lengths)}")
    for index, (start, end) in enumerate(spans):
        length = lengths[fields[index]] if fields else len(texts.text)
        if not start <= end <= length:
            raise AttriflowError(
                f"the span [{start}, {end}] does not lie in the text {texts.text[:60]!r}, of {length} characters. "
                f"{_REMEDY}. A span is a start and an end, in characters."
            )
    joined = texts.shifted(spans, fields) if fields else spans
    for word, (start, end) in zip(stored.pieces or (), joined, strict=False):
        if letters(word) != letters(texts.text[start:end]):
            raise AttriflowError(f"the span of {word[:60]!r} holds {texts.text[start:end][:60]!r} here. {_REMEDY}.")
    # A text with other whitespace has other offsets.
    if not (stored.text or "").startswith(texts.text.rstrip()):
        _check_coverage(joined, texts, has_words=stored.pieces is not None)
    return [span if span[0] < span[1] else None for span in joined]


def _check_coverage(spans: list[Span], texts: _JoinedTexts, has_words: bool) -> None:
    """Refuse spans that leave out part of a word, as another text's would, and warn if they leave out whole units."""
    text = texts.text
    covered = np.zeros(len(text), bool)
    for start, end in spans:
        covered[start:end] = True
    for start, end in () if has_words else texts.units:
        for offset in start + np.flatnonzero(np.diff(covered[start:end])):
            if text[offset : offset + 2].isalnum() and not is_unspaced(text[offset : offset + 2]):
                raise AttriflowError(
                    f"its spans cover only a part of {text[start:end][:60]!r}, as those of another text would. "
                    f"{_REMEDY}. If they are right, add the exact 'text' to the record."
                )
    if not all(covered[start:end].any() for start, end in texts.units):
        message = "Some stored spans leave out words, which get 0. Add 'text' to each record, so that it is checked."
        warnings.warn(message, AttriflowWarning, stacklevel=2)


def _pooled(scores: np.ndarray, spans: Sequence[Span | None], texts: _JoinedTexts, takes_largest: bool) -> np.ndarray:
    """Give each score to the units that its span lies in. A span over several units shares it by their characters."""
    starts, ends = zip(*texts.units, strict=True)
    pooled = np.full(len(starts), -np.inf if takes_largest else 0.0)
    for score, span in zip(scores, spans, strict=True):
        if span is None:
            continue
        start, end = span
        first = bisect_right(ends, start)
        if size := _visible(texts.text[start:end]):
            shares = {
                unit: _visible(texts.text[max(start, starts[unit]) : min(end, ends[unit])]) / size
                for unit in range(first, bisect_left(starts, end))
            }
        else:  # Whitespace belongs to the next unit, as it does among our own tokens.
            shares = {first: 1.0} if first < len(starts) and not _visible(texts.text[end : starts[first]]) else {}
        for unit, share in shares.items():
            if share:
                pooled[unit] = max(pooled[unit], score) if takes_largest else pooled[unit] + share * score
    return np.where(np.isinf(pooled), 0.0, pooled)


def _visible(text: str) -> int:
    """The number of characters that are not whitespace."""
    return sum(map(len, text.split()))
