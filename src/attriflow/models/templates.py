"""The fixed text around an input's fields: the prompt, the system message and the chat template."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jinja2 import TemplateError

from attriflow.data.inputs import Parts
from attriflow.errors import AttriflowError, first_line

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_SLOT = "\ue000text\ue000"
# Some templates print today's date, or open a reasoning block where the answer should come.
_CHAT_SETTINGS = {"date_string": "26 Jul 2024", "enable_thinking": False}
Message = dict[str, str]


@dataclass(frozen=True)
class Slot:
    """Where one field's text lies in the rendered input."""

    begin: int
    end: int
    trimmed: int
    """How much whitespace the template has dropped from the text's start."""


@dataclass(frozen=True)
class Template:
    """The pieces before, between and after the fields."""

    pieces: list[str]
    trims: list[tuple[bool, bool]]
    """For each field, whether whitespace is dropped from its start and its end, as many chat templates do."""
    is_chat: bool

    def fill(self, texts: tuple[str, ...]) -> tuple[str, list[Slot]]:
        rendered, slots = self.pieces[0], []
        for text, (left, right), piece in zip(texts, self.trims, self.pieces[1:], strict=True):
            body = text.lstrip() if left else text
            trimmed, body = len(text) - len(body), body.rstrip() if right else body
            slots.append(Slot(len(rendered), len(rendered) + len(body), trimmed))
            rendered += body + piece
        return rendered, slots


@dataclass(frozen=True)
class Framing:
    """How one model's inputs are framed."""

    tokenizer: "PreTrainedTokenizerBase"
    prompt: str
    system: str | None
    uses_chat: bool
    """Whether the prompt goes through the chat template. Messages always do."""
    is_answered: bool
    """Whether the model answers a chat, and does not merely judge it."""

    def template(self, parts: Parts) -> Template:
        count = len(parts.names)
        pieces = self.render(parts.with_texts([_SLOT] * count)).split(_SLOT)
        if len(pieces) != count + 1 or (self.system or "").strip() not in "".join(pieces):
            raise AttriflowError(f"The model's chat template drops or repeats a message. {self._remedy(parts)}")
        padded = self.render(parts.with_texts([f"\t{_SLOT}\t"] * count)).split(_SLOT)
        trims = [(not padded[n].endswith("\t"), not padded[n + 1].startswith("\t")) for n in range(count)]
        return Template(pieces, trims, self.uses_chat or parts.kind == "chat")

    def render(self, parts: Parts) -> str:
        system = [{"role": "system", "content": self.system}] if self.system else []
        if parts.kind == "chat":
            own = [{"role": role, "content": text} for role, text in zip(parts.roles, parts.texts, strict=True)]
            return self._as_chat(system + own, self.is_answered, parts)
        texts = {f"{{{name}}}": text for name, text in zip(parts.names, parts.texts, strict=True)}
        request = re.sub("|".join(map(re.escape, texts)), lambda found: texts[found[0]], self.prompt)
        if self.uses_chat:
            return self._as_chat([*system, {"role": "user", "content": request}], True, parts)
        return f"{self.system}\n\n{request}" if self.system else request

    def _as_chat(self, messages: list[Message], opens_answer: bool, parts: Parts) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=opens_answer, **_CHAT_SETTINGS
            )
        except TemplateError as error:
            raise AttriflowError(
                f"The model's chat template refuses ({first_line(error)}). {self._remedy(parts)}"
            ) from None

    def _remedy(self, parts: Parts) -> str:
        if parts.kind == "chat":
            return "Check the messages' roles and their order."
        return "Move the system message into the prompt." if self.system else "Turn 'chat_template' off."
