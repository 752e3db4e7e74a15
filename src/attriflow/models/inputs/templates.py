"""The fixed text around an input's fields: the prompt, the system message and the chat template.

A template that prints the date gets 26 July 2024. `enable_thinking` is off, unless the last turn holds reasoning. If
the template still opens `<think>`, a response begins inside the block, and labels are read after an empty one.

Braces that are no name, such as JSON's, stay text, and beside `{text}` so do all others if the input is a string.
"""

import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise
from typing import TYPE_CHECKING, cast

from jinja2 import TemplateError

from attriflow.data.text.chats import REASONING_KEYS, Chat, Message, before_answer, chat_of
from attriflow.data.text.parts import Parts
from attriflow.data.text.words import Span
from attriflow.errors import AttriflowError, AttriflowWarning, first_line

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_SLOT = "\ue000text\ue000"
# Some templates print today's date. transformers hands a template no function, so a macro stands in for its own.
_TODAY = datetime(2024, 7, 26)
_DATE_STRING = f"{_TODAY:%d %b %Y}"
_DATE_PARTS = {f"%{code}": _TODAY.strftime(f"%{code}") for code in "aAbBcCdDefFgGhHIjmMprRSTuUVwWxXyYzZ"}
_DATE_PARTS |= {f"%-{code}": str(int(_DATE_PARTS[f"%{code}"])) for code in "dHIjmMS"}
_FIXED_DATE = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f" | replace('{code}', '{text}')" for code, text in _DATE_PARTS.items())
    + " }}{% endmacro %}\n"
)
_OPEN_REASONING = re.compile(r"(<|\[)((?:\w+:)?(?:think|thinking|thought|reasoning))(>|\])(\s*)$", re.IGNORECASE)
_ANY_OPEN_REASONING = re.compile(
    r"(?<![/\w])(?!end|close)\w*(think|thought|reason|analysis)\w*\W*(<\|message\|>)?$", re.IGNORECASE
)
"""Also those that we do not know how to close."""
_CHANGED = f'\t"{_SLOT}\t'
"""A text that shows how a template changes one."""


@dataclass(frozen=True)
class Slot:
    """Where one field's text lies in the rendered input."""

    begin: int
    end: int
    origins: Sequence[int]
    """For each rendered character, its place in the field."""

    def in_field(self, span: Span) -> Span:
        """The field's characters that these rendered ones show."""
        own = self.origins[max(span[0] - self.begin, 0) : span[1] - self.begin]
        after = self.origins[span[0] - self.begin] if self.begin <= span[0] < self.end else self.origins[-1] + 1
        return (own[0], own[-1] + 1) if own else (after, after)


@dataclass(frozen=True)
class Writing:
    """What a chat template does to one message's text."""

    trims_start: bool
    trims_end: bool
    escapes: bool
    """Whether it writes a JSON string, as Llama 3's does for a tool's result."""

    def __call__(self, text: str) -> tuple[str, Sequence[int]]:
        """The text as it is written, and the place in it from which each character comes."""
        first = len(text) - len(text.lstrip()) if self.trims_start else 0
        places = range(first, len(text.rstrip() if self.trims_end else text))
        if not self.escapes:
            return text[places.start : places.stop], places
        written = {at: json.dumps(text[at], ensure_ascii=False)[1:-1] for at in places}
        return "".join(written.values()), [at for at in places for _ in written[at]]


@dataclass(frozen=True)
class Template:
    """The pieces before, between and after the fields."""

    pieces: list[str]
    writings: list[Writing]
    is_chat: bool

    @property
    def reasoning_tags(self) -> tuple[str, str] | None:
        """The tags around the reasoning block that this template opens at its end, if it opens one."""
        opened = _OPEN_REASONING.search(self.pieces[-1]) if self.is_chat else None
        return (opened[0].rstrip(), _closing(opened)) if opened else None

    def fill(self, texts: tuple[str, ...]) -> tuple[str, list[Slot]]:
        rendered, slots = self.pieces[0], []
        for text, writing, piece in zip(texts, self.writings, self.pieces[1:], strict=True):
            body, origins = writing(text)
            slots.append(Slot(len(rendered), len(rendered) + len(body), origins))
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
    skips_reasoning: bool = False
    """Whether a reasoning block that the template opens is closed at once, so that the answer comes next."""

    def template(self, parts: Parts) -> Template:
        count = len(parts.names)
        pieces = self.render(parts.with_texts([_SLOT] * count)).split(_SLOT)
        if len(pieces) != count + 1 or (self.system or "").strip() not in "".join(pieces):
            raise AttriflowError(f"The model's chat template drops or repeats a message. {self._remedy(parts)}")
        changed = self.render(parts.with_texts([_CHANGED] * count)).split(_SLOT)
        writings = [_writing(before, after) for before, after in pairwise(changed)]
        if parts.frame:
            self._warn_of_unread_tools(parts)
        return Template(pieces, writings, self.uses_chat or parts.kind == "chat")

    def render(self, parts: Parts) -> str:
        if parts.kind == "chat":
            return self._as_chat(chat_of(parts), self.is_answered, parts)
        texts = {f"{{{name}}}": text for name, text in zip(parts.names, parts.texts, strict=True)}
        request = re.sub("|".join(map(re.escape, texts)), lambda found: texts[found[0]], self.prompt)
        if self.uses_chat:
            return self._as_chat(Chat([{"role": "user", "content": request}]), True, parts)
        return f"{self.system}\n\n{request}" if self.system else request

    def after_an_answer(self) -> str:
        """What the chat template writes after the assistant's text: its end of the turn."""
        chat = Chat([{"role": "user", "content": "Hello."}, {"role": "assistant", "content": _SLOT}])
        with suppress(AttriflowError):
            return self._as_chat(chat, False, Parts("chat", (), ())).partition(_SLOT)[2]
        return ""

    def warn_of_open_reasoning(self) -> None:
        """For a model whose labels are read straight after the template."""
        if self.uses_chat:
            ending = self._as_chat(Chat([{"role": "user", "content": _SLOT}]), True, Parts("fields", (), ()))
            if _ANY_OPEN_REASONING.search(ending := ending.rpartition(_SLOT)[2].rstrip()):
                message = (
                    f"The chat template ends in {ending[-40:]!r}, so the labels are read where the model begins to "
                    "reason. Turn 'chat_template' off, and write a prompt that ends where the answer comes."
                )
                warnings.warn(message, AttriflowWarning, stacklevel=2)

    def last_turn(self, parts: Parts) -> str:
        """The assistant's last turn as the template writes it, with its tool calls and its reasoning."""
        chat = chat_of(parts)
        opening, whole = self.render(before_answer(parts)), self._as_chat(chat, False, parts)
        if whole.startswith(opening):
            return whole[len(opening) :].rstrip().removesuffix(self.after_an_answer().rstrip())
        if chat.messages[-1].keys() & {"tool_calls", *REASONING_KEYS}:
            raise AttriflowError(
                "the chat template writes the last turn otherwise than it prompts for one. "
                "Leave that turn out, and give what the model writes as the response."
            )
        return str(chat.messages[-1]["content"])

    def _as_chat(self, chat: Chat, opens_answer: bool, parts: Parts) -> str:
        system: list[Message] = [{"role": "system", "content": self.system}] if self.system else []
        problem: Exception | None = None
        for messages in (chat.messages, list(map(_as_transformers_writes, chat.messages))):
            try:
                rendered = self.tokenizer.apply_chat_template(
                    system + messages,
                    chat.tools,
                    tokenize=False,
                    add_generation_prompt=opens_answer,
                    enable_thinking=chat.reasons,
                    date_string=_DATE_STRING,
                    chat_template=self._dated_template(chat),
                )
            except (TemplateError, TypeError, ValueError) as error:
                problem = problem or error
            else:
                return _OPEN_REASONING.sub(_closed, rendered) if self.skips_reasoning else rendered
        raise AttriflowError(
            f"The model's chat template refuses ({first_line(cast(Exception, problem))}). {self._remedy(parts)}"
        )

    def _dated_template(self, chat: Chat) -> str:
        own = self.tokenizer.get_chat_template(tools=chat.tools)
        return _FIXED_DATE + own if "strftime_now" in own else own

    def _warn_of_unread_tools(self, parts: Parts) -> None:
        chat = chat_of(parts)
        without_calls = [{key: value for key, value in one.items() if key != "tool_calls"} for one in chat.messages]
        for what, other in (
            ("tool calls", replace(chat, messages=without_calls)),
            ("tools", replace(chat, tools=None)),
        ):
            with suppress(AttriflowError):
                if other != chat and self._as_chat(other, self.is_answered, parts) == self.render(parts):
                    message = (
                        f"This model's chat template leaves out the chat's {what}, so the model does not read them."
                    )
                    warnings.warn(message, AttriflowWarning, stacklevel=2)

    def _remedy(self, parts: Parts) -> str:
        if parts.kind == "chat":
            return "Check the messages' roles and their order."
        return "Move the system message into the prompt." if self.system else "Turn 'chat_template' off."


def _writing(before: str, after: str) -> Writing:
    """From what surrounds the slot when the text is `_CHANGED`."""
    if before.endswith('\\"'):
        return Writing(not before.endswith('\\t\\"'), not after.startswith("\\t"), escapes=True)
    return Writing(not before.endswith('\t"'), not after.startswith("\t"), escapes=False)


def _closing(opened: re.Match[str]) -> str:
    return f"{opened[1]}/{opened[2]}{opened[3]}"


def _closed(opened: re.Match[str]) -> str:
    """An empty block, spaced as DeepSeek-R1 and Qwen3 write theirs."""
    return f"{opened[0]}\n{_closing(opened)}\n\n" if opened[4] else opened[0] + _closing(opened)


def _as_transformers_writes(message: Message) -> Message:
    """OpenAI's API gives a tool call no content, and its arguments as a string. Some templates take neither."""
    calls = json.loads(json.dumps(message.get("tool_calls", [])))
    for call in calls:
        with suppress(KeyError, TypeError, ValueError):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return message | {"content": message["content"] or ""} | ({"tool_calls": calls} if calls else {})
