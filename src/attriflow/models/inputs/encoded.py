"""An input as the model's tokens, and the way back from tokens to the units that get scores."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from attriflow.data.text.parts import Parts
from attriflow.data.text.units import Unit, owners_of, spans_of
from attriflow.data.text.words import Span
from attriflow.models.inputs.response import Response


@dataclass(frozen=True)
class FieldTokens:
    """One field's tokens: they follow each other from `start`, and cover these characters of its text."""

    start: int
    offsets: list[Span]

    @property
    def stop(self) -> int:
        return self.start + len(self.offsets)


@dataclass(frozen=True)
class Units:
    """The tokens, words, sentences or passages that get scores."""

    fields: list[int]
    spans: list[Span]
    """Each unit's characters, within its field."""
    positions: np.ndarray
    """Where their tokens lie among all the ids."""
    unit_of_token: np.ndarray


@dataclass(frozen=True)
class Window:
    """Where the part that the model reads begins, in a field that is too long to be read at once."""

    field: str
    start: int
    """The number of the field's characters before it."""
    passages_before: int


@dataclass(frozen=True)
class Encoded:
    """One row of the model's input."""

    parts: Parts
    """What the model sees of the input: all of it, unless `words_cut` is above zero."""
    ids: list[int]
    fields: list[FieldTokens]
    segments: list[int] | None = None
    """The tokenizer's `token_type_ids`, if it gives any."""
    words_cut: int = 0
    response: Response | None = None
    """For a decoder, `ids` end with the tokens of it that precede the last one explained."""
    masked: tuple[int, ...] = ()
    """The positions that attention may not read."""
    window: Window | None = None
    """If there is one, `parts` and the offsets of its field begin at the window's start."""

    def characters_before(self, field: str) -> int:
        """What turns a place in this field of `parts` into the place in the field as it was given."""
        return self.window.start if self.window and self.window.field == field else 0

    @property
    def text(self) -> str:
        return self.parts.joined

    @property
    def start(self) -> int:
        """All the fields' tokens lie in ids[start:stop]."""
        return self.fields[0].start

    @property
    def stop(self) -> int:
        return self.fields[-1].stop

    def up_to_text_end(self) -> "Encoded":
        return replace(self, ids=self.ids[: self.stop], segments=self.segments and self.segments[: self.stop])

    def without_last(self, ids: Sequence[int]) -> "Encoded":
        """Without these tokens, if it ends in them."""
        count = len(self.ids) - len(ids)
        if not ids or count < 1 or self.ids[count:] != list(ids):
            return self
        fields = [FieldTokens(min(own.start, count), own.offsets[: max(count - own.start, 0)]) for own in self.fields]
        return replace(self, ids=self.ids[:count], fields=fields)

    def answered(self, response: Response) -> "Encoded":
        prompt = self.without_last(response.replaced)
        return replace(prompt, ids=[*prompt.ids, *response.ids[:-1]], response=response)

    def units(self, unit: Unit, names: Collection[str]) -> Units:
        """The units of the fields with these names."""
        fields: list[int] = []
        spans: list[Span] = []
        positions: list[int] = []
        owners: list[int] = []
        for number, (name, text, own) in enumerate(zip(self.parts.names, self.parts.texts, self.fields, strict=True)):
            passages = [(0, len(text))] if self.parts.kind == "chat" else self.parts.items_of(number)
            if name in names and (units := spans_of(unit, text, own.offsets, passages)):
                owners += [len(spans) + owner for owner in owners_of(own.offsets, units)]
                positions += range(own.start, own.stop)
                fields += [number] * len(units)
                spans += units
        return Units(fields, spans, np.array(positions, int), np.array(owners, int))
