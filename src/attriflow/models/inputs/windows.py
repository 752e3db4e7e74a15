"""Reading a text that is too long for the model in overlapping windows, as extractive question-answering models are
trained to."""

from bisect import bisect_left
from dataclasses import replace
from functools import cached_property

from attriflow.data.text.parts import Parts
from attriflow.data.text.units import cut_into_units
from attriflow.data.text.words import count_words, is_unspaced, word_spans
from attriflow.models.inputs.encoded import Encoded, Window
from attriflow.models.inputs.prompting import Prompter

_OVERLAP = 128
"""The number of tokens that neighbouring windows share, as in BERT's evaluation on SQuAD. A short window shares at
most half of its tokens."""


class Windows:
    """Splits the input's text named `field`, such as a long context, into overlapping windows that fit the model.

    Each window holds the input's other texts too, such as the question. It starts and ends between words, where the
    text has spaces.
    """

    def __init__(self, prompter: Prompter, parts: Parts, field: str) -> None:
        self._prompter = prompter
        self._parts = parts
        self._field = parts.names.index(field)
        self._text = parts.texts[self._field]
        self._whole = prompter.encode_whole(parts)
        self._token_starts = [start for start, _ in self._whole.fields[self._field].offsets]

    def all(self) -> list[Encoded]:
        """Every window, encoded, from the first to the last. An input that fits the model is its only window."""
        windows, start = [], 0
        while True:
            window = self.starting_at(start)
            windows.append(window)
            if not self._text[start + len(window.parts.texts[self._field]) :].strip():
                return windows
            start += self._step(window)

    def starting_at(self, start: int) -> Encoded:
        """The encoded window that begins at character `start` of the long text, and takes as much of that text as fits.

        An input that fits the model is returned whole, whatever `start` is.
        """
        if len(self._whole.ids) <= self._prompter.max_tokens:
            return self._whole
        # No window reaches this token, so the text from there on need not be tokenized again.
        beyond = bisect_left(self._token_starts, start) + self._prompter.max_tokens
        stop = self._token_starts[beyond] if beyond < len(self._token_starts) else len(self._text)
        remainder = self._from_character(start)
        texts = [text[: stop - start] if index == self._field else text for index, text in enumerate(remainder.texts)]
        encoded = self._prompter.encode(remainder.cut_to(texts), within_words=is_unspaced(texts[self._field]))
        window = Window(self._parts.names[self._field], start, self._passages_before(start))
        words_cut = max(self._word_count - sum(map(count_words, encoded.parts.texts)), 1)
        return replace(encoded, window=window, words_cut=words_cut)

    @cached_property
    def _word_count(self) -> int:
        return sum(map(count_words, self._parts.texts))

    def _step(self, window: Encoded) -> int:
        """How many characters after this window's start the next one begins."""
        text, offsets = window.parts.texts[self._field], window.fields[self._field].offsets
        overlap = min(_OVERLAP, len(offsets) // 2)
        latest = offsets[-overlap][0] if overlap else len(text)
        # A window begins where a word ends, since many tokenizers join a space to the word after it.
        word_ends = (end for _, end in word_spans(text, (start for start, _ in offsets)) if end <= latest)
        return max(word_ends, default=max(latest, 1))

    def _from_character(self, start: int) -> Parts:
        """The input with the first `start` characters of its long text removed."""
        texts, items = list(self._parts.texts), list(self._parts.items)
        texts[self._field] = self._text[start:]
        if items:
            passages = items[self._field]
            items[self._field] = tuple((max(first - start, 0), end - start) for first, end in passages if end > start)
        return replace(self._parts, texts=tuple(texts), items=tuple(items))

    def _passages_before(self, start: int) -> int:
        passages = cut_into_units("passage", self._text, (), self._parts.items_of(self._field))
        return sum(end <= start for _, end in passages)
