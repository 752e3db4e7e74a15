"""`Parts`: an input that is made of several named texts, such as a question and its context, or a chat's messages."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from attriflow.data.text.words import Span

TEXT = "text"
"""The field name under which an input that is one plain string is kept, where named texts are expected."""
PAIR = (TEXT, "text_pair")
"""The names of the two fields of a pair of texts."""


@dataclass(frozen=True, order=True)
class Parts:
    """A model input of named texts, called fields, such as a question and its context, or a chat's messages.

    It does not include the prompt or chat template around the texts.
    """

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
    """For each field, the character spans of its passages, if the user gave the field as a list of passages.

    The whole tuple is empty if no field was given as a list. The spans do not change what the model reads.
    """

    @property
    def joined(self) -> str:
        """All the texts as one, with a newline between fields."""
        return "\n".join(self.texts)

    def items_of(self, number: int) -> tuple[Span, ...]:
        """The character spans of the passages in the field with the index `number`. Empty if it was not given as a
        list."""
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
