"""Reading chats as OpenAI's API and ShareGPT write them, and converting them to and from `Parts`.

Each message's text becomes a field. Whatever else a chat holds beyond roles and texts, such as tool calls, is kept as
JSON in `Parts.frame`.
"""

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
"""The keys under which a message may hold the model's reasoning."""
_MAY_BE_EMPTY = ("system", "tool")
_IS_FIELD = True
"""The placeholder for a message's text in `Parts.frame`. The text itself is kept in `Parts.texts`."""


@dataclass(frozen=True)
class Chat:
    """A chat's messages and tools, in the form that a chat template takes."""

    messages: list[Message]
    tools: list[object] | None = None
    reasons: bool = False
    """Whether the assistant's answer to this chat includes reasoning, such as a `<think>` block. If not, thinking is
    switched off in chat templates that have such a switch."""


def is_message(value: object) -> bool:
    """Whether `value` is a single chat message, in OpenAI's or ShareGPT's form."""
    return isinstance(value, Mapping) and (value.keys() == {"role", "content"} or value.keys() == {"from", "value"})


def is_chat(value: object) -> bool:
    """Whether `value` is a list of messages, or a mapping that holds such a list."""
    messages = _message_list(value)
    return _is_list(messages) and len(messages) > 0 and all(isinstance(item, Mapping) for item in messages)


def read_chat(value: object, place: str) -> Parts:
    """Check a chat as a user writes it, and return it as `Parts`. Errors begin with `place`.

    The chat is a list of messages, or a mapping that holds the list and perhaps a `system` message and `tools`, as
    ShareGPT's rows do.
    """
    raw_messages = _message_list(value)
    chat_keys = value if isinstance(value, Mapping) else {}
    if not _is_list(raw_messages) or not len(raw_messages):
        raise AttriflowError(f'{place}: expected a list of messages, as in [{{"role": "user", "content": "..."}}].')
    messages = [_read_message(raw, f"{place}, message {number}") for number, raw in enumerate(raw_messages, 1)]
    system = _content_text(chat_keys.get("system"), place)
    if isinstance(system, str) and system.strip() and messages[0]["role"] != "system":
        messages.insert(0, _read_message({"role": "system", "content": system}, place))
    if (tools := _parse_json(chat_keys.get("tools"))) is not None and not _is_list(tools):
        raise AttriflowError(f"{place}: 'tools' must be a list of the tools' JSON schemas.")
    return _chat_to_parts(Chat(messages, None if tools is None else list(tools)), place)


def _chat_to_parts(chat: Chat, place: str) -> Parts:
    """The chat as `Parts`, with one field for each message that has a text, named `user`, `user_2` and so on by
    role."""
    with_text = [message for message in chat.messages if message["content"]]
    if not with_text:
        raise AttriflowError(f"{place}: no message has a text, so nothing would get a score.")
    roles = [str(message["role"]) for message in with_text]
    names = []
    seen: Counter[str] = Counter()
    for role in roles:
        seen[role] += 1
        names.append(role if seen[role] == 1 else f"{role}_{seen[role]}")
    parts = Parts("chat", tuple(names), tuple(str(message["content"]) for message in with_text), tuple(roles))
    if rebuild_chat(parts) == chat:
        return parts
    frames = [message | {"content": _IS_FIELD} if message["content"] else message for message in chat.messages]
    return replace(parts, frame=json.dumps(plain(vars(replace(chat, messages=frames)))))


def rebuild_chat(parts: Parts) -> Chat:
    """Turn `parts` back into a chat, whose messages hold the texts that `parts` has now, which may have been
    changed."""
    if not parts.frame:
        return Chat([{"role": role, "content": text} for role, text in zip(parts.roles, parts.texts, strict=True)])
    frame = Chat(**json.loads(parts.frame))
    texts = iter(parts.texts)
    messages = [
        message | {"content": next(texts)} if message["content"] is _IS_FIELD else message for message in frame.messages
    ]
    return replace(frame, messages=messages)


def last_answer(source: object) -> Message | None:
    """The last message of `source`, if that is a chat which ends with the assistant's turn. Otherwise None."""
    if not isinstance(source, Parts) or source.kind != "chat":
        return None
    last = rebuild_chat(source).messages[-1]
    return last if last["role"] == "assistant" else None


def before_answer(parts: Parts, place: str = "The chat") -> Parts:
    """The chat without its last message, which is the assistant's answer."""
    chat = rebuild_chat(parts)
    if len(chat.messages) == 1:
        raise AttriflowError(f"{place}: the assistant's turn is its only message. Add what that responds to.")
    *earlier, last = chat.messages
    reasons = any(last.get(key) for key in REASONING_KEYS) or re.search(r"</\w*:?think\w*>", str(last["content"]))
    return _chat_to_parts(Chat(earlier, chat.tools, bool(reasons)), place)


def _message_list(value: object) -> object:
    return next((value[key] for key in _LISTS if key in value), None) if isinstance(value, Mapping) else value


def _is_list(value: object) -> TypeGuard[list[object]]:
    return isinstance(value, list | tuple | np.ndarray)


def _read_message(raw: object, place: str) -> Message:
    """Check one message, and return it in OpenAI's form.

    Keys with a null are dropped, since Parquet fills in nulls for the keys that only other messages have.
    """
    message = {key: value for key, value in raw.items() if value is not None} if isinstance(raw, Mapping) else {}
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
    text = _content_text(message.get("content"), place)
    is_empty = (calls_tools or message["role"] in _MAY_BE_EMPTY) and text in (None, "")
    return message | {"content": text if is_empty else check_text(text, place)}


def _tool_calls(value: object, place: str) -> list[object]:
    """Convert the value of a ShareGPT `function_call` message, one call or a list as JSON, to OpenAI's `tool_calls`."""
    parsed = _parse_json(value)
    calls = parsed if _is_list(parsed) else [parsed]
    if not all(isinstance(call, Mapping) and "name" in call for call in calls):
        raise AttriflowError(f"{place}: a function_call is JSON with a 'name' and 'arguments'. Correct it.")
    return [{"type": "function", "function": call} for call in calls]


def _parse_json(value: object) -> object:
    """The value that a string spells out as JSON. Anything else is returned unchanged."""
    if isinstance(value, str):
        with suppress(ValueError):
            return json.loads(value or "null")
    return value


def _content_text(content: object, place: str) -> object:
    """A message's content, with a list of typed pieces joined into one text, as text models' chat templates need it."""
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
