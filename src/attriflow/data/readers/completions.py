"""Finding the list of words in a language model's reply, from the Chat Completions or the Responses API.

The list is JSON, and may sit in a code fence or between sentences. Reasoning is set aside, and so is all that precedes
a "final answer". An object with `words`, which is what we ask for, comes before a bare list. A reply that still has
two different lists gives none, since nothing says which one is the draft.
"""

import json
import re
from collections.abc import Mapping

from attriflow.data.readers.nested import first_value
from attriflow.data.text.reasoning import without_reasoning

WORD_LISTS = ("words", "ranked_words", "ranking", "rationale")
"""What a list of ranked words is called, in a reply and in a table."""
_FINAL_ANSWER = re.compile(r"<answer>|\bfinal(?: answer| ranking| list)?[*\s]*(?:is\b|:)", re.IGNORECASE)
_JSON_OPENING = re.compile(r'\{\s*"|\[\s*["{]')
"""How an object, or a list of texts or objects, begins. A note such as [1] does not."""
_OUR_EXAMPLE = ["..."]
"""The list in our instruction, which a model may repeat."""
_UNREADABLE = "unreadable reply"


class UnusableReplyError(Exception):
    """A reply gives no ranking. The message is the reason under which such replies are counted."""


def ranked_in(reply: object) -> object:
    """The list that the body of a reply gives as its answer, as its JSON has it."""
    if not isinstance(reply, Mapping):
        raise UnusableReplyError(_UNREADABLE)
    try:
        content = _responses_content(reply) if "output" in reply else _chat_content(reply)
        answer = without_reasoning(_text_of(content))
    except (LookupError, TypeError, AttributeError):
        raise UnusableReplyError(_UNREADABLE) from None
    if re.fullmatch(r"[`\s]*(?:json)?\s*\[\s*\][`\s]*", answer):
        return []
    # The cue may also stand in a closing remark, with no list after it.
    starts = [0, *(cue.end() for cue in _FINAL_ANSWER.finditer(answer))]
    lists = next(filter(None, (_candidates(answer[start:]) for start in reversed(starts))), [None])
    if None in lists:
        raise UnusableReplyError(_UNREADABLE)
    if any(words != lists[0] for words in lists):
        raise UnusableReplyError("several answers")
    return lists[0]


def _chat_content(reply: Mapping) -> object:
    choice = reply["choices"][0]
    if choice["message"].get("refusal") or choice.get("finish_reason") == "content_filter":
        raise UnusableReplyError("refused")
    if choice.get("finish_reason") == "length":
        raise UnusableReplyError("cut off")
    return choice["message"]["content"]


def _responses_content(reply: Mapping) -> object:
    if reply.get("status") == "incomplete":
        was_filtered = (reply.get("incomplete_details") or {}).get("reason") == "content_filter"
        raise UnusableReplyError("refused" if was_filtered else "cut off")
    if reply.get("error") or reply.get("status") not in (None, "completed"):
        raise UnusableReplyError("request failed")
    # Earlier messages are the model's commentary on its work.
    return [item for item in reply["output"] if item["type"] == "message"][-1]["content"]


def _text_of(content: object) -> str:
    """Content may come as typed pieces, of which some hold reasoning."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise UnusableReplyError(_UNREADABLE)
    if any(piece["type"] == "refusal" for piece in content):
        raise UnusableReplyError("refused")
    return "".join(piece["text"] for piece in content if piece["type"] in ("text", "output_text"))


def _candidates(answer: str) -> list[object]:
    """The lists under a name such as `words`, or else all the others. None stands for broken JSON."""
    named: list[object] = []
    unnamed: list[object] = []
    end = 0
    while opening := _JSON_OPENING.search(answer, end):
        try:
            value, end = json.JSONDecoder().raw_decode(answer, opening.start())
        except (ValueError, RecursionError):
            (named if opening[0].startswith("{") else unnamed).append(None)
            end = opening.end()
            continue
        if isinstance(value, list):
            unnamed.append(value)
        elif isinstance(words := first_value(value, WORD_LISTS), list):
            named.append(words)
        else:
            unnamed += [item for item in value.values() if isinstance(item, list)]
    return [words for words in named if words != _OUR_EXAMPLE] or [words for words in unnamed if words != _OUR_EXAMPLE]
