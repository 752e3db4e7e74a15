"""An input as the model's tokens, and the way back from tokens to the units that get scores."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from attriflow.data.text.parts import Parts
from attriflow.data.text.units import Unit, assign_tokens_to_units, cut_into_units
from attriflow.data.text.words import Span
from attriflow.models.inputs.response import Response


@dataclass(frozen=True)
class FieldTokens:
    """Where the tokens of one field of the input lie, among the model's tokens and in the field's text."""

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
    """For each unit, the index of the field that it lies in."""
    spans: list[Span]
    """For each unit, its first and past-the-end character within its field."""
    positions: np.ndarray
    """The positions, among the input's ids, of all the tokens that belong to a unit."""
    unit_of_token: np.ndarray
    """For each token in `positions`, the index of its unit."""


@dataclass(frozen=True)
class Window:
    """The stretch of an overlong field that the model reads in one pass, given by where it begins."""

    field: str
    start: int
    """The number of the field's characters that come before the window."""
    passages_before: int
    """The number of the field's passages that end before the window begins."""


@dataclass(frozen=True)
class Encoded:
    """One input as the model's token ids, with the places of its fields among them. It is one row of a batch."""

    parts: Parts
    """The input's texts as the model reads them. They are complete unless `words_cut` is above zero."""
    ids: list[int]
    fields: list[FieldTokens]
    segments: list[int] | None = None
    """The tokenizer's `token_type_ids`, if it gives any."""
    words_cut: int = 0
    """The number of the input's words that were cut off because they do not fit the model's context."""
    response: Response | None = None
    """The response that is explained, if any. For a decoder, `ids` end with all its tokens but the last."""
    masked: tuple[int, ...] = ()
    """The token positions that the attention mask hides."""
    window: Window | None = None
    """The stretch that is read of an overlong field, if any. `parts` and that field's offsets then begin at the
    window's start."""

    def characters_before(self, field: str) -> int:
        """The number of this field's characters that precede the window, or 0 if it has no window.

        Adding it to an offset in `parts` gives the offset in the field as the user wrote it.
        """
        return self.window.start if self.window and self.window.field == field else 0

    @property
    def text(self) -> str:
        return self.parts.joined

    @property
    def start(self) -> int:
        """The position of the first field's first token. All the fields' tokens lie in `ids[start:stop]`."""
        return self.fields[0].start

    @property
    def stop(self) -> int:
        return self.fields[-1].stop

    def up_to_text_end(self) -> "Encoded":
        """A copy without the tokens that follow the last field."""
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
        """This prompt followed by the response, but for its last token, which the model only has to predict."""
        prompt = self.without_last(response.replaced)
        return replace(prompt, ids=[*prompt.ids, *response.ids[:-1]], response=response)

    def units(self, unit: Unit, names: Collection[str]) -> Units:
        """Split the fields with these `names` into units of the given size, and assign their tokens to the units."""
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
