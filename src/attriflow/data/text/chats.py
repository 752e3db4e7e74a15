"""Chats as OpenAI's API and ShareGPT write them, with tool calls. A message's text is a field, and the rest a frame."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeGuard

import numpy as np

from attriflow.data.text.parts import Parts
from attriflow.data.text.passages import BETWEEN_PASSAGES
from attriflow.data.text.words import check_text
from attriflow.errors import AttriflowError
from attriflow.files import plain

Message = dict[str, object]
_LISTS = ("messages", "conversations")
_SHAREGPT_ROLES = {"human": "user", "observation": "tool"} | dict.fromkeys(
    ("gpt", "chatgpt", "bing", "bard", "function_call"), "assistant"
)
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_MAY_BE_EMPTY = ("system", "tool")
_IS_FIELD = True
"""What stands in a frame for a message's text."""


@dataclass(frozen=True)
class Chat:
    """A chat as a chat template takes it."""

    messages: list[Message]
    tools: list[object] | None = None
    reasons: bool = False
    """Whether the answer holds reasoning. If not, a template that has the choice is asked for none."""


def is_message(given: object) -> bool:
    return isinstance(given, Mapping) and (given.keys() == {"role", "content"} or given.keys() == {"from", "value"})


def is_chat(given: object) -> bool:
    """Whether this is a list of messages, or a mapping that holds one."""
    listed = _listed(given)
    return _is_list(listed) and len(listed) > 0 and all(isinstance(item, Mapping) for item in listed)


def read_chat(given: object, place: str) -> Parts:
    """A mapping may hold a `system` message and `tools` beside its list, as ShareGPT's rows do."""
    listed, beside = _listed(given), given if isinstance(given, Mapping) else {}
    if not _is_list(listed) or not len(listed):
        raise AttriflowError(f'{place}: expected a list of messages, as in [{{"role": "user", "content": "..."}}].')
    messages = [_message(one, f"{place}, message {number}") for number, one in enumerate(listed, 1)]
    system = _text_of(beside.get("system"), place)
    if isinstance(system, str) and system.strip() and messages[0]["role"] != "system":
        messages.insert(0, _message({"role": "system", "content": system}, place))
    if (tools := _parsed(beside.get("tools"))) is not None and not _is_list(tools):
        raise AttriflowError(f"{place}: 'tools' must be a list of the tools' JSON schemas.")
    return _parts(Chat(messages, None if tools is None else list(tools)), place)


def _parts(chat: Chat, place: str) -> Parts:
    """A message's field is named after its role: `user`, then `user_2`, and so on."""
    with_text = [message for message in chat.messages if message["content"]]
    if not with_text:
        raise AttriflowError(f"{place}: no message has a text, so nothing would get a score.")
    roles, names, seen = [str(message["role"]) for message in with_text], [], Counter[str]()
    for role in roles:
        seen[role] += 1
        names.append(role if seen[role] == 1 else f"{role}_{seen[role]}")
    parts = Parts("chat", tuple(names), tuple(str(message["content"]) for message in with_text), tuple(roles))
    if chat_of(parts) == chat:
        return parts
    frames = [message | {"content": _IS_FIELD} if message["content"] else message for message in chat.messages]
    return replace(parts, frame=json.dumps(plain(vars(replace(chat, messages=frames)))))


def chat_of(parts: Parts) -> Chat:
    if not parts.frame:
        return Chat([{"role": role, "content": text} for role, text in zip(parts.roles, parts.texts, strict=True)])
    frame, texts = Chat(**json.loads(parts.frame)), iter(parts.texts)
    messages = [one | {"content": next(texts)} if one["content"] is _IS_FIELD else one for one in frame.messages]
    return replace(frame, messages=messages)


def last_answer(source: object) -> Message | None:
    """The assistant's turn with which a chat ends, if this is such a chat."""
    if not isinstance(source, Parts) or source.kind != "chat":
        return None
    last = chat_of(source).messages[-1]
    return last if last["role"] == "assistant" else None


def before_answer(parts: Parts, place: str = "The chat") -> Parts:
    """The chat without its `last_answer`."""
    chat = chat_of(parts)
    if len(chat.messages) == 1:
        raise AttriflowError(f"{place}: the assistant's turn is its only message. Add what that responds to.")
    *earlier, last = chat.messages
    reasons = any(last.get(key) for key in REASONING_KEYS) or re.search(r"</\w*:?think\w*>", str(last["content"]))
    return _parts(Chat(earlier, chat.tools, bool(reasons)), place)


def _listed(given: object) -> object:
    return next((given[key] for key in _LISTS if key in given), None) if isinstance(given, Mapping) else given


def _is_list(value: object) -> TypeGuard[list[object]]:
    return isinstance(value, list | tuple | np.ndarray)


def _message(given: object, place: str) -> Message:
    """Parquet fills in a key that only other messages have, with a null."""
    message = {key: value for key, value in given.items() if value is not None} if isinstance(given, Mapping) else {}
    if "role" not in message and isinstance(speaker := message.pop("from", None), str):
        message |= {"role": _SHAREGPT_ROLES.get(speaker, speaker), "content": message.pop("value", None)}
        if speaker == "function_call":
            message |= {"content": None, "tool_calls": _tool_calls(message["content"], place)}
    calls = message.get("tool_calls")
    calls_tools = _is_list(calls) and len(calls) > 0
    if not isinstance(message.get("role"), str) or not (calls_tools or "content" in message):
        raise AttriflowError(f"{place}: a message has a 'role', and a 'content' or 'tool_calls'. Correct it.")
    if not calls_tools:
        message.pop("tool_calls", None)
    text = _text_of(message.get("content"), place)
    is_empty = (calls_tools or message["role"] in _MAY_BE_EMPTY) and text in (None, "")
    return message | {"content": text if is_empty else check_text(text, place)}


def _tool_calls(value: object, place: str) -> list[object]:
    """ShareGPT writes one call, or a list of them, as JSON."""
    calls = parsed if _is_list(parsed := _parsed(value)) else [parsed]
    if not all(isinstance(call, Mapping) and "name" in call for call in calls):
        raise AttriflowError(f"{place}: a function_call is JSON with a 'name' and 'arguments'. Correct it.")
    return [{"type": "function", "function": call} for call in calls]


def _parsed(value: object) -> object:
    """What a string holds as JSON, if it does."""
    if isinstance(value, str):
        with suppress(ValueError):
            return json.loads(value or "null")
    return value


def _text_of(content: object, place: str) -> object:
    """Content may come as a list of typed pieces, which the templates of text models do not take."""
    if not _is_list(content):
        return content
    texts = [piece.get("text") if isinstance(piece, Mapping) else None for piece in content]
    if not all(isinstance(text, str) for text in texts):
        raise AttriflowError(f"{place}: a piece of its content is no text, and we explain only text. Remove it.")
    # Each piece may be a document, whose first word must not join the last of the one before.
    return reduce(_joined_pieces, map(str, texts), "")


def _joined_pieces(before: str, after: str) -> str:
    would_touch = before[-1:].strip() and after[:1].strip()
    return before + BETWEEN_PASSAGES + after if would_touch else before + after
