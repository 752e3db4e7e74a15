"""An input as the model's tokens, and the way back from tokens to words or sentences."""

from bisect import bisect_right
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from attriflow.data.inputs import Parts
from attriflow.data.sentences import sentence_spans
from attriflow.data.words import Span, word_spans
from attriflow.models.objectives import Response

Unit = Literal["word", "sentence"]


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
    """The words or sentences that get scores."""

    fields: list[int]
    spans: list[Span]
    """Each unit's characters, within its field."""
    positions: np.ndarray
    """Where their tokens lie among all the ids."""
    unit_of_token: np.ndarray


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
    """If there is one, `ids` end with the tokens of it that precede the last one explained."""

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

    def answered(self, response: Response) -> "Encoded":
        return replace(self, ids=[*self.ids, *response.ids[:-1]], response=response)

    def units(self, unit: Unit, names: Collection[str]) -> Units:
        """The units of the fields with these names. A token of bare whitespace joins the next unit."""
        fields: list[int] = []
        spans: list[Span] = []
        positions: list[int] = []
        owners: list[int] = []
        for number, (name, text, own) in enumerate(zip(self.parts.names, self.parts.texts, self.fields, strict=True)):
            boundaries = (start for (_, end), (start, _) in pairwise(own.offsets) if end <= start)
            found = sentence_spans(text) if unit == "sentence" else word_spans(text, boundaries)
            if name in names and found:
                ends = [end for _, end in found]
                owners += [len(spans) + min(bisect_right(ends, start), len(found) - 1) for start, _ in own.offsets]
                positions += range(own.start, own.stop)
                fields += [number] * len(found)
                spans += found
        return Units(fields, spans, np.array(positions, int), np.array(owners, int))
