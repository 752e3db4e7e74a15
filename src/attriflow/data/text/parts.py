"""`Parts`: an input that is made of several named texts, such as a question and its context, or a chat's messages."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from attriflow.data.text.words import Span

TEXT = "text"
"""The name of the one field that a plain string has."""
PAIR = (TEXT, "text_pair")
"""The names of the two fields of a pair of texts."""


@dataclass(frozen=True, order=True)
class Parts:
    """An input's texts, each under the name of its field. Whatever surrounds them in the prompt is the template."""

    kind: Literal["fields", "pair", "chat"]
    """How the texts reach the model: `fields` fill a prompt, a `pair` goes to the tokenizer as two texts, and a `chat`
    goes through the chat template."""
    names: tuple[str, ...]
    texts: tuple[str, ...]
    roles: tuple[str, ...] = ()
    """For a chat, the role of the message that each text belongs to."""
    frame: str = ""
    """For a chat that has more than roles and texts, such as tool calls, the chat without its texts, as JSON. Otherwise
    empty. `chats.py` reads and writes it."""
    items: tuple[tuple[Span, ...], ...] = field(default=(), compare=False)
    """For each field, the spans of its passages within its text, if it was given as a list. Empty if no field was. The
    model reads only the text."""

    @property
    def joined(self) -> str:
        """All the texts as one, with a newline between fields."""
        return "\n".join(self.texts)

    def items_of(self, number: int) -> tuple[Span, ...]:
        """The spans of the listed passages in the field with this index, or none if it was not given as a list."""
        return self.items[number] if self.items else ()

    def with_texts(self, texts: Iterable[str]) -> "Parts":
        """A copy with other texts in the fields, and without the spans of listed passages."""
        return replace(self, texts=tuple(texts), items=())

    def cut_to(self, texts: Iterable[str]) -> "Parts":
        """A copy with shortened texts, each the beginning of its field's text. The passages' spans are cut to fit."""
        kept = tuple(texts)
        items = tuple(
            tuple((start, min(end, len(text))) for start, end in spans if start < len(text))
            for spans, text in zip(self.items, kept, strict=False)
        )
        return replace(self, texts=kept, items=items)

    def as_given(self) -> dict[str, str | list[str]]:
        """The fields as a user writes them: each name with its text, or with its list of passages."""
        return {
            name: [text[start:end] for start, end in self.items_of(number)] or text
            for number, (name, text) in enumerate(zip(self.names, self.texts, strict=True))
        }


Input = str | Parts
"""A checked input of a text model: one plain text, or several named texts."""
