"""The fixed text around an input's fields (its named texts): the prompt, the system message and the chat template.

A chat template that prints the date gets 26 July 2024. `enable_thinking` is off, unless the last turn holds reasoning.
If the template still opens `<think>`, a response begins inside that block, and labels are read after an empty block.

Braces in a prompt that enclose no field's name, such as JSON's, stay text. If the prompt holds `{text}` and the input
is a string, all its other braces stay text too.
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

from attriflow.data.text.chats import REASONING_KEYS, Chat, Message, before_answer, rebuild_chat
from attriflow.data.text.parts import Parts
from attriflow.data.text.words import Span
from attriflow.errors import AttriflowError, AttriflowWarning, first_line

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_SLOT = "\ue000text\ue000"
"""A marker, made with private-use characters, that stands for a field's text while a template is rendered."""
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
"""Matches a final tag that opens a reasoning block and that we know how to close, such as `<think>`."""
_ANY_OPEN_REASONING = re.compile(
    r"(?<![/\w])(?!end|close)\w*(think|thought|reason|analysis)\w*\W*(<\|message\|>)?$", re.IGNORECASE
)
"""Matches any ending of a chat template that seems to open a reasoning block, even one that we cannot close."""
_FORMAT_PROBE = f'\t"{_SLOT}\t'
"""A field's text with tabs and a quote, which shows whether a chat template trims or escapes its messages."""


@dataclass(frozen=True)
class Slot:
    """The characters that one of the input's texts (a field) takes up in the whole string that the model reads."""

    begin: int
    end: int
    origins: Sequence[int]
    """For each character of the rendered field, its offset in the field's original text."""

    def touching(self, spans: Sequence[Span]) -> list[int]:
        """The indices of the tokens that belong to the field, given their spans in the rendered input.

        An empty field has no tokens.
        """
        begin, end = self.begin, self.end
        if begin == end:
            return []
        return [
            index for index, (start, stop) in enumerate(spans) if stop > begin and (start < end or start == stop == end)
        ]

    def in_field(self, spans: Sequence[Span]) -> list[Span]:
        """Convert (start, end) offsets in the whole string that the model reads into offsets in the field's text as the
        user wrote it."""
        begin, end, origins = self.begin, self.end, list(self.origins)
        # Nearly all tokens lie wholly inside the field, and a metric encodes hundreds of texts for each example.
        return [
            (origins[start - begin], origins[stop - begin - 1] + 1)
            if begin <= start < stop <= end
            else self._at_edge((start, stop))
            for start, stop in spans
        ]

    def _at_edge(self, span: Span) -> Span:
        """`in_field` for a token that is empty, or that reaches beyond the field."""
        offsets = self.origins[max(span[0] - self.begin, 0) : span[1] - self.begin]
        if offsets:
            return offsets[0], offsets[-1] + 1
        offset = self.origins[span[0] - self.begin] if self.begin <= span[0] < self.end else self.origins[-1] + 1
        return offset, offset


@dataclass(frozen=True)
class FieldFormat:
    """How a chat template changes one field's text as it writes it: by trimming whitespace, or by escaping."""

    trims_start: bool
    trims_end: bool
    escapes: bool
    """Whether the template writes the text as a JSON string, as Llama 3's does for a tool's result."""

    def __call__(self, text: str) -> tuple[str, Sequence[int]]:
        """The text as the template writes it, and for each written character its offset in `text`."""
        first = len(text) - len(text.lstrip()) if self.trims_start else 0
        offsets = range(first, len(text.rstrip() if self.trims_end else text))
        if not self.escapes:
            return text[offsets.start : offsets.stop], offsets
        written = {offset: json.dumps(text[offset], ensure_ascii=False)[1:-1] for offset in offsets}
        return "".join(written.values()), [offset for offset in offsets for _ in written[offset]]


@dataclass(frozen=True)
class Template:
    """The text that the prompt and the chat template put around an input, with a gap for each of the input's texts."""

    pieces: list[str]
    """The fixed text before the first field, between the fields, and after the last."""
    formats: list[FieldFormat]
    is_chat: bool

    @property
    def reasoning_tags(self) -> tuple[str, str] | None:
        """The opening and closing tags of the reasoning block that this template opens at its end, such as ("<think>",
        "</think>"). None if it opens none."""
        opened = _OPEN_REASONING.search(self.pieces[-1]) if self.is_chat else None
        return (opened[0].rstrip(), _closing_tag(opened)) if opened else None

    def fill(self, texts: tuple[str, ...]) -> tuple[str, list[Slot]]:
        """The whole string that the model reads, with these `texts` in the gaps, and where each text lies in it."""
        rendered, slots = self.pieces[0], []
        for text, field_format, piece in zip(texts, self.formats, self.pieces[1:], strict=True):
            body, origins = field_format(text)
            slots.append(Slot(len(rendered), len(rendered) + len(body), origins))
            rendered += body + piece
        return rendered, slots


@dataclass(frozen=True)
class Framing:
    """The prompt, system message and chat template that surround one model's inputs. It renders inputs as text."""

    tokenizer: "PreTrainedTokenizerBase"
    prompt: str
    system: str | None
    uses_chat: bool
    """Whether the prompt goes through the chat template. An input that is a list of messages always does."""
    is_answered: bool
    """Whether the model writes an answer to a chat, as a decoder does, rather than scoring it with a head."""
    skips_reasoning: bool = False
    """Whether a reasoning block that the template opens is closed at once, so that the answer comes next."""

    def template(self, parts: Parts) -> Template:
        """Find the fixed text around this input's own texts, by rendering the input with a marker in place of each."""
        count = len(parts.names)
        pieces = self.render(parts.with_texts([_SLOT] * count)).split(_SLOT)
        if len(pieces) != count + 1 or (self.system or "").strip() not in "".join(pieces):
            raise AttriflowError(f"The model's chat template drops or repeats a message. {self._remedy(parts)}")
        changed = self.render(parts.with_texts([_FORMAT_PROBE] * count)).split(_SLOT)
        formats = [_detect_format(before, after) for before, after in pairwise(changed)]
        if parts.frame:
            self._warn_of_unread_tools(parts)
        return Template(pieces, formats, self.uses_chat or parts.kind == "chat")

    def render(self, parts: Parts) -> str:
        """The whole text that the model reads for this input."""
        if parts.kind == "chat":
            return self._as_chat(rebuild_chat(parts), self.is_answered, parts)
        texts = {f"{{{name}}}": text for name, text in zip(parts.names, parts.texts, strict=True)}
        request = re.sub("|".join(map(re.escape, texts)), lambda match: texts[match[0]], self.prompt)
        if self.uses_chat:
            return self._as_chat(Chat([{"role": "user", "content": request}]), True, parts)
        return f"{self.system}\n\n{request}" if self.system else request

    def end_of_turn(self) -> str:
        """The text that the chat template writes after the assistant's answer. Empty if the template refuses."""
        chat = Chat([{"role": "user", "content": "Hello."}, {"role": "assistant", "content": _SLOT}])
        with suppress(AttriflowError):
            return self._as_chat(chat, False, Parts("chat", (), ())).partition(_SLOT)[2]
        return ""

    def warn_of_open_reasoning(self) -> None:
        """Warn if the chat template ends by opening a reasoning block. The labels' logits would then be read where the
        model begins to reason, and not where it answers."""
        if self.uses_chat:
            ending = self._as_chat(Chat([{"role": "user", "content": _SLOT}]), True, Parts("fields", (), ()))
            ending = ending.rpartition(_SLOT)[2].rstrip()
            if _ANY_OPEN_REASONING.search(ending):
                message = (
                    f"The chat template ends in {ending[-40:]!r}, so the labels are read where the model begins to "
                    "reason. Turn 'chat_template' off, and write a prompt that ends where the answer comes."
                )
                warnings.warn(message, AttriflowWarning, stacklevel=2)

    def last_turn(self, parts: Parts) -> str:
        """The assistant's last turn as the template writes it, with its tool calls and its reasoning."""
        chat = rebuild_chat(parts)
        opening, whole = self.render(before_answer(parts)), self._as_chat(chat, False, parts)
        if whole.startswith(opening):
            return whole[len(opening) :].rstrip().removesuffix(self.end_of_turn().rstrip())
        if chat.messages[-1].keys() & {"tool_calls", *REASONING_KEYS}:
            raise AttriflowError(
                "the chat template writes the last turn otherwise than it prompts for one. "
                "Leave that turn out, and give what the model writes as the response."
            )
        return str(chat.messages[-1]["content"])

    def _as_chat(self, chat: Chat, opens_answer: bool, parts: Parts) -> str:
        """Render `chat` with the chat template. `opens_answer` is transformers' `add_generation_prompt`.

        If the template refuses the messages as they are, they are converted from OpenAI's format and tried again.
        """
        system: list[Message] = [{"role": "system", "content": self.system}] if self.system else []
        problem: Exception | None = None
        for messages in (chat.messages, list(map(_in_transformers_format, chat.messages))):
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
                return _OPEN_REASONING.sub(_empty_block, rendered) if self.skips_reasoning else rendered
        raise AttriflowError(
            f"The model's chat template refuses ({first_line(cast(Exception, problem))}). {self._remedy(parts)}"
        )

    def _dated_template(self, chat: Chat) -> str:
        """The chat template's Jinja code, changed to print a fixed date in place of today's."""
        source = self.tokenizer.get_chat_template(tools=chat.tools)
        return _FIXED_DATE + source if "strftime_now" in source else source

    def _warn_of_unread_tools(self, parts: Parts) -> None:
        """Warn if the chat template ignores the chat's tool calls or its tools, so that the model never reads them."""
        chat = rebuild_chat(parts)
        without_calls = [{key: value for key, value in turn.items() if key != "tool_calls"} for turn in chat.messages]
        for omitted, reduced_chat in (
            ("tool calls", replace(chat, messages=without_calls)),
            ("tools", replace(chat, tools=None)),
        ):
            with suppress(AttriflowError):
                if reduced_chat != chat and self._as_chat(reduced_chat, self.is_answered, parts) == self.render(parts):
                    message = (
                        f"This model's chat template leaves out the chat's {omitted}, so the model does not read them."
                    )
                    warnings.warn(message, AttriflowWarning, stacklevel=2)

    def _remedy(self, parts: Parts) -> str:
        if parts.kind == "chat":
            return "Check the messages' roles and their order."
        return "Move the system message into the prompt." if self.system else "Turn 'chat_template' off."


def _detect_format(before: str, after: str) -> FieldFormat:
    """Whether a chat template trims or escapes a message, judged by how it has rendered `_FORMAT_PROBE`.

    `before` and `after` are the rendered text on each side of that probe's marker.
    """
    if before.endswith('\\"'):
        return FieldFormat(not before.endswith('\\t\\"'), not after.startswith("\\t"), escapes=True)
    return FieldFormat(not before.endswith('\t"'), not after.startswith("\t"), escapes=False)


def _closing_tag(opened: re.Match[str]) -> str:
    return f"{opened[1]}/{opened[2]}{opened[3]}"


def _empty_block(opened: re.Match[str]) -> str:
    """An empty reasoning block for the matched tag, such as `<think></think>`, spaced as DeepSeek-R1 and Qwen3 do."""
    return f"{opened[0]}\n{_closing_tag(opened)}\n\n" if opened[4] else opened[0] + _closing_tag(opened)


def _in_transformers_format(message: Message) -> Message:
    """Convert a message from the format of OpenAI's API, which some chat templates do not take, to transformers'.

    In OpenAI's format a message that calls a tool has no content, and the call's arguments are a JSON string.
    """
    calls = json.loads(json.dumps(message.get("tool_calls", [])))
    for call in calls:
        with suppress(KeyError, TypeError, ValueError):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    converted = message | {"content": message["content"] or ""}
    if calls:
        converted["tool_calls"] = calls
    return converted
