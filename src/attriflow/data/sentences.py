"""Cutting a text into sentences. The rule is our own, and knows English abbreviations only."""

import re

from attriflow.data.words import Span

_WRAPPED_CHARACTERS = 40
_END = re.compile(
    r"""[.!?\u2026\u061f\u0964]+["'\u201d\u2019)\]]*(?:\[[^\]\n]{1,20}\])*(?=\s)|[\u3002\uff01\uff1f]+[\u300d\u300f\u201d\uff09]*|\n"""
)
_ABBREVIATION = re.compile(
    r"(?:\b(?:Mr|Mrs|Ms|Dr|Prof|St|Mt|Ft|Jr|Sr|Gen|Col|Lt|Capt|Rev|Sen|Gov|Fig|Vol|vs|v|cf|ca|c|al|approx|pp)"
    r"|\b[A-HJ-Z]|\b(?:[A-Za-z]\.)+[A-Za-z])\.$"
)


def sentence_spans(text: str) -> list[Span]:
    """The sentences, without the whitespace between them."""
    has_capitals = text != text.lower()
    cuts = [found.end() for found in _END.finditer(text) if _ends_sentence(text, found, has_capitals)]
    spans = []
    for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True):
        if sentence := text[start:end].strip():
            start = text.index(sentence, start)
            spans.append((start, start + len(sentence)))
    return spans


def _ends_sentence(text: str, found: re.Match[str], has_capitals: bool) -> bool:
    before, after = text[max(found.start() - 12, 0) : found.end()], text[found.end() : found.end() + 40]
    if found[0] == "\n":
        # A line that was only wrapped is long, and goes on in lower case.
        is_long = found.start() - text.rfind("\n", 0, found.start()) > _WRAPPED_CHARACTERS
        return not (is_long and after.lstrip(" \t")[:1].islower())
    goes_on = has_capitals and after.lstrip(" \t")[:1].islower()
    is_numbered = before.endswith("No.") and after.lstrip()[:1].isdigit()
    return not (goes_on or is_numbered or _ABBREVIATION.search(before))
