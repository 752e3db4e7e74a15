"""An input as the model's tokens, and the way back from tokens to the words or other pieces that get scores.

An input consists of fields: named texts, such as a question and a context, or the messages of a chat.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from attriflow.data.text.parts import Parts
from attriflow.data.text.units import Unit, assign_tokens_to_units, cut_into_units
from attriflow.data.text.words import Span
from attriflow.models.inputs.response import Response


@dataclass(frozen=True)
class FieldTokens:
    """Where the tokens of one field (a named text of the input, such as its question) lie, among the model's tokens and
    in the field's text."""

    start: int
    """The position of the field's first token among the input's ids. The field's other tokens follow it."""
    offsets: list[Span]
    """For each of the field's tokens, the characters of the field's text that it covers."""

    @property
    def stop(self) -> int:
        return self.start + len(self.offsets)


@dataclass(frozen=True)
class Units:
    """The pieces of one input that each get a score: its tokens, words, sentences or passages."""

    fields: list[int]
    """For each unit (a word or other piece that gets a score), the index of the input's field that it lies in."""
    spans: list[Span]
    """For each scored piece, such as a word, its (start, end) character offsets within its field's text."""
    positions: np.ndarray
    """The positions, among the input's token ids, of all the tokens that belong to a scored piece, such as a word."""
    unit_of_token: np.ndarray
    """For each token in `positions`, the index of the word or other scored piece that it belongs to."""


@dataclass(frozen=True)
class Window:
    """The stretch of an overlong text of the input, such as a context, that the model reads in one pass.

    Only its start is stored. `field` is the name of that text.
    """

    field: str
    start: int
    """The number of the field's characters that come before the window."""
    passages_before: int
    """The number of the field's passages that end before the window begins. Passages are the largest pieces that can
    get a score, such as the items of a context that was given as a list."""


@dataclass(frozen=True)
class Encoded:
    """One input as the model's token ids, with the positions of each of its named texts (fields) among those ids.

    It is one row of a batch.
    """

    parts: Parts
    """The input's named texts as the model reads them. They are complete unless `words_cut` is above zero."""
    ids: list[int]
    fields: list[FieldTokens]
    segments: list[int] | None = None
    """The tokenizer's `token_type_ids`, if it gives any."""
    words_cut: int = 0
    """The number of the input's words that were cut off because they do not fit the model's context."""
    response: Response | None = None
    """The response that is explained, if any. For a decoder-only model, `ids` end with the response's tokens, without
    the last one."""
    masked: tuple[int, ...] = ()
    """The token positions that the attention mask hides."""
    window: Window | None = None
    """If one of the input's texts is too long and is read in windows, the window that this row holds. That text in
    `parts`, and its tokens' offsets, then begin at the window's start."""

    def characters_before(self, field: str) -> int:
        """How many characters of the input's text named `field` come before the window that is read of it. It is 0 if
        that text is not read in windows.

        Adding it to an offset in `parts` gives the offset in the text as the user wrote it.
        """
        return self.window.start if self.window and self.window.field == field else 0

    @property
    def text(self) -> str:
        return self.parts.joined

    @property
    def start(self) -> int:
        """The position of the first token of the input's own text, after any prompt that precedes it.

        The tokens of all the input's texts lie in `ids[start:stop]`.
        """
        return self.fields[0].start

    @property
    def stop(self) -> int:
        return self.fields[-1].stop

    def up_to_text_end(self) -> "Encoded":
        """A copy that ends with the input's own text, without the tokens of the prompt or chat template after it."""
        segments = None if self.segments is None else self.segments[: self.stop]
        return replace(self, ids=self.ids[: self.stop], segments=segments)

    def without_last(self, ids: Sequence[int]) -> "Encoded":
        """A copy without the final tokens `ids`. An input that does not end in them is returned unchanged."""
        kept = len(self.ids) - len(ids)
        if not ids or kept < 1 or self.ids[kept:] != list(ids):
            return self
        fields = [
            FieldTokens(min(field.start, kept), field.offsets[: max(kept - field.start, 0)]) for field in self.fields
        ]
        return replace(self, ids=self.ids[:kept], fields=fields)

    def answered(self, response: Response) -> "Encoded":
        """A copy with the response's tokens appended. Its last token is left out, since that is only predicted."""
        prompt = self.without_last(response.replaced)
        return replace(prompt, ids=[*prompt.ids, *response.ids[:-1]], response=response)

    def units(self, unit: Unit, names: Collection[str]) -> Units:
        """Split the input's texts with these `names` into the pieces that get scores, and assign each token to one.

        `unit` is the kind of piece: "token", "word", "sentence" or "passage".
        """
        fields: list[int] = []
        spans: list[Span] = []
        positions: list[int] = []
        owners: list[int] = []
        for number, (name, text, tokens) in enumerate(
            zip(self.parts.names, self.parts.texts, self.fields, strict=True)
        ):
            passages = [(0, len(text))] if self.parts.kind == "chat" else self.parts.items_of(number)
            if name in names and (units := cut_into_units(unit, text, tokens.offsets, passages)):
                owners += [len(spans) + owner for owner in assign_tokens_to_units(tokens.offsets, units)]
                positions += range(tokens.start, tokens.stop)
                fields += [number] * len(units)
                spans += units
        return Units(fields, spans, np.array(positions, int), np.array(owners, int))
