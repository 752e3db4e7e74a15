"""Finding the list of words in a language model's reply, from the Chat Completions or the Responses API.

The list is JSON, and may sit in a code fence or between sentences. Reasoning is set aside, and so is all that precedes
a "final answer". What is left must be unambiguous, since a draft or a rejected word would pass for a ranking. So a
reply gives none if it has two different lists, or if its sentences reject, correct or list something.
"""

import json
import re
from collections.abc import Mapping

from attriflow.data.readers.lists import first_value
from attriflow.data.text.reasoning import without_reasoning

WORD_LISTS = ("words", "ranked_words", "ranking", "rationale")
"""The names under which a list of ranked words is looked for: as a JSON key in a model's reply, or as a table's
column."""
_FINAL_ANSWER = re.compile(r"<answer>|\bfinal(?: answer| ranking| list)?[*\s]*(?:is\b|:)", re.IGNORECASE)
_JSON_OPENING = re.compile(r'\{\s*"|\[\s*["{]')
"""Matches the start of a JSON object, or of a list of texts or objects. A footnote such as [1] does not match."""
_BEFORE_AN_ANSWER = re.compile(r"(?:^|[:\n]|```\w*|\b(?:is|are))[\s*`]*\Z")
"""Matches the text before a list that is given as the answer, and not just mentioned in a sentence."""
_SECOND_THOUGHTS = re.compile(
    r"n['\u2019]t\b|\b(?:no|not|never|but|however|instead|rather|actually|wait|perhaps|maybe|least|stop|"
    r"(?:draft|correct|revis|reject|exclu|ignor|omit|skip|avoid|irrelevan|unimportant|wrong)\w*)\b",
    re.IGNORECASE,
)
"""Matches words such as "not", "actually" or "wait", with which a language model takes back, rejects or doubts a list
that it has given."""
_LISTED_WORD = re.compile(r"(?:^\s*(?:\d+[.)]|[-*\u2022])\s|:)[\s*`\"']*(\w+)", re.MULTILINE)
"""Matches the first word of an item that is listed in prose: after a number, a bullet or a colon."""
_OUR_EXAMPLE = ["..."]
"""The example list in the instruction that we send. A model may repeat it, and it is no answer."""
_UNREADABLE = "unreadable reply"


class UnusableReplyError(Exception):
    """Raised for a reply that gives no ranking. The message is the reason under which such replies are counted."""


def extract_word_list(reply: object) -> object:
    """The list that the body of a reply gives as its answer, with its items unchecked.

    Raises an `UnusableReplyError` if the reply was refused or cut off, or gives no unambiguous list.
    """
    if not isinstance(reply, Mapping):
        raise UnusableReplyError(_UNREADABLE)
    try:
        content = _responses_content(reply) if "output" in reply else _chat_content(reply)
        answer = without_reasoning(_content_text(content))
    except (LookupError, TypeError, AttributeError):
        raise UnusableReplyError(_UNREADABLE) from None
    if re.fullmatch(r"[`\s]*(?:json)?\s*\[\s*\][`\s]*", answer):
        return []
    return _only_list(_FINAL_ANSWER.split(answer)[-1])


def _chat_content(reply: Mapping) -> object:
    """The content of the message in a reply from the Chat Completions API."""
    choice = reply["choices"][0]
    if choice["message"].get("refusal") or choice.get("finish_reason") == "content_filter":
        raise UnusableReplyError("refused")
    if choice.get("finish_reason") == "length":
        raise UnusableReplyError("cut off")
    return choice["message"]["content"]


def _responses_content(reply: Mapping) -> object:
    """The content of the last message in a reply from the Responses API."""
    if reply.get("status") == "incomplete":
        was_filtered = (reply.get("incomplete_details") or {}).get("reason") == "content_filter"
        raise UnusableReplyError("refused" if was_filtered else "cut off")
    if reply.get("error") or reply.get("status") not in (None, "completed"):
        raise UnusableReplyError("request failed")
    # Earlier messages are the model's commentary on its work.
    return [item for item in reply["output"] if item["type"] == "message"][-1]["content"]


def _content_text(content: object) -> str:
    """The text of a message, whose content is a string or a list of typed pieces. Only pieces of plain text are kept.

    A refusal raises an `UnusableReplyError`.
    """
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise UnusableReplyError(_UNREADABLE)
    if any(piece["type"] == "refusal" for piece in content):
        raise UnusableReplyError("refused")
    return "".join(piece["text"] for piece in content if piece["type"] in ("text", "output_text"))


def _only_list(answer: str) -> list[object]:
    """The one JSON list in a language model's answer.

    Raises an `UnusableReplyError` if the answer gives no list or two different ones, or if its prose casts doubt on the
    list.
    """
    lists: list[list[object]] = []
    prose = ""  # The answer's sentences, with `[]` in place of each piece of JSON.
    end = 0
    is_given_as_answer = False
    while opening := _JSON_OPENING.search(answer, end):
        lead_in = answer[end : opening.start()]
        try:
            value, end = json.JSONDecoder().raw_decode(answer, opening.start())
        except (ValueError, RecursionError):
            raise UnusableReplyError(_UNREADABLE) from None
        prose += f"{lead_in}[]"
        if (words := _word_list(value)) != _OUR_EXAMPLE:
            lists.append(words)
            is_given_as_answer |= isinstance(value, dict) or bool(_BEFORE_AN_ANSWER.search(lead_in.rstrip(" ")[-100:]))
    if not is_given_as_answer or any(words != lists[0] for words in lists):
        raise UnusableReplyError(_UNREADABLE)
    prose += answer[end:]
    ranked = set(re.findall(r"\w+", str(lists[0]).casefold()))
    listed = {word.casefold() for word in _LISTED_WORD.findall(re.sub(r"```\w*", "", prose))}
    # A ranked word may be `not`, which a sentence about the ranking then repeats.
    if (listed | {word.casefold() for word in _SECOND_THOUGHTS.findall(prose)}) - ranked:
        raise UnusableReplyError(_UNREADABLE)
    return lists[0]


def _word_list(value: list[object] | dict[str, object]) -> list[object]:
    """The list in a JSON value: the value itself, an object's list under a key such as `words`, or its only value."""
    if isinstance(value, list):
        return value
    words = first_value(value, WORD_LISTS)
    if len(value) == 1 and not _SECOND_THOUGHTS.search(next(iter(value)).replace("_", " ")):
        (words,) = value.values()
    if not isinstance(words, list):
        raise UnusableReplyError(_UNREADABLE)
    return words
