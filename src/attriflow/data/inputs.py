"""What a text model can be given: one text, named fields, a pair of texts, or chat messages."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from attriflow.data.words import check_text
from attriflow.errors import AttriflowError, suggest

TEXT = "text"
"""The name of the one field that a plain string has."""
PAIR = (TEXT, "text_pair")
_PLACEHOLDER = re.compile(r"\{([^\W\d]\w*)\}")


@dataclass(frozen=True, order=True)
class Parts:
    """An input's texts, each under the name of its field. All that surrounds them is template."""

    kind: Literal["fields", "pair", "chat"]
    """Fields fill a prompt, a pair goes to the tokenizer as two texts, and a chat goes through the chat template."""
    names: tuple[str, ...]
    texts: tuple[str, ...]
    roles: tuple[str, ...] = ()

    @property
    def joined(self) -> str:
        return "\n".join(self.texts)

    def with_texts(self, texts: Iterable[str]) -> "Parts":
        return replace(self, texts=tuple(texts))


Input = str | Parts
GivenInput = Input | Mapping[str, object] | Sequence[str] | Sequence[Mapping[str, str]]
"""An input as a user writes it."""


def placeholders(prompt: str) -> list[str]:
    """The names in braces, in order. Other braces, such as those of JSON, are text."""
    return _PLACEHOLDER.findall(prompt)


def listed_inputs(inputs: object) -> list[GivenInput]:
    """A data frame gives its rows. What would be walked through by mistake is refused."""
    if hasattr(inputs, "columns") and hasattr(inputs, "to_dict") and hasattr(inputs, "iloc"):
        return inputs.to_dict("records")
    if isinstance(inputs, Mapping):
        raise AttriflowError("Expected a list of inputs, not a mapping. Give one mapping of fields for each: [{...}].")
    if isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable):
        raise AttriflowError("Expected a list of texts. Put a single text in brackets: [text].")
    return list(inputs)


def read_input(given: object, place: str) -> Input:
    """Check an input that needs no prompt to be understood."""
    if isinstance(given, Parts):
        return given
    if isinstance(given, Mapping):
        if given.keys() == {"role", "content"}:
            raise AttriflowError(f"{place}: this is one message. Put each chat in brackets: [[message, ...]].")
        return fields_of(given, list(given), place)
    if not isinstance(given, list | tuple):
        return check_text(given, place)
    if given and all(isinstance(item, Mapping) for item in given):
        return read_chat(given, place)
    if len(given) != 2:
        raise AttriflowError(f"{place}: a pair has two texts, not {len(given)}. Name more fields in a mapping.")
    return replace(fields_of(dict(zip(PAIR, given, strict=True)), PAIR, place), kind="pair")


def fields_of(given: Mapping[str, object], names: Sequence[str], place: str) -> Parts:
    if not names:
        raise AttriflowError(f"{place}: the input has no fields. Give it a text.")
    for name in names:
        if name not in given:
            raise AttriflowError(
                f"{place}: the prompt needs the field '{name}', which is missing. {suggest(name, given)}"
            )
    texts = tuple(check_text(given[name], f"{place}, field '{name}'") for name in names)
    return Parts("fields", tuple(map(str, names)), texts)


def read_chat(messages: object, place: str) -> Parts:
    """A message's field is named after its role: `user`, then `user_2`, and so on."""
    if not isinstance(messages, list | tuple) or not messages:
        raise AttriflowError(f'{place}: expected a list of messages, as in [{{"role": "user", "content": "..."}}].')
    names, texts, roles, seen = [], [], [], Counter[str]()
    for number, message in enumerate(messages, 1):
        own_place = f"{place}, message {number}"
        keys = {key for key, value in message.items() if value is not None} if isinstance(message, Mapping) else set()
        if keys != {"role", "content"} or not isinstance(role := message["role"], str):
            raise AttriflowError(f"{own_place}: a message has a 'role' and a 'content', and nothing else. Correct it.")
        seen[role] += 1
        names.append(role if seen[role] == 1 else f"{role}_{seen[role]}")
        texts.append(check_text(message["content"], own_place))
        roles.append(role)
    return Parts("chat", tuple(names), tuple(texts), tuple(roles))
