"""Telling a language model's answer from the reasoning that it writes beside it."""

import re

_NAME = r"(?:\w+:)?(?:think|thinking|thought|reasoning|analysis|scratchpad)"
_OPENING = rf"<{_NAME}>|\[THINK\]|\u25c1think\u25b7|<\|begin_of_thought\|>|<\|channel\|>analysis|<\|channel>thought"
_CLOSING = (
    rf"</{_NAME}>|\[/THINK\]|\u25c1/think\u25b7|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>|<channel\|>"
    r"|assistantfinal"  # What remains of gpt-oss's channel where a server drops special tokens.
)
_BLOCK = re.compile(rf"(?:{_OPENING}).*?(?:{_CLOSING}|\Z)", re.IGNORECASE | re.DOTALL)


def without_reasoning(response: str) -> str:
    """The response without its reasoning blocks, such as `<think>...</think>`. An unclosed block lasts to the end.

    A chat template may open the block itself, so all that precedes a lone closing tag is reasoning too.
    """
    return re.split(_CLOSING, _BLOCK.sub("", response), flags=re.IGNORECASE)[-1]
