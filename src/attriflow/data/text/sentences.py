"""Cutting a text of any script into sentences.

ICU knows every script's own marks, and `sentencex` knows abbreviations. Neither can cut English alone: ICU cuts after
"Dr.", and `sentencex` never within quotes, at a line's end, or after "me." and "ok.". So after a Latin mark, letter
case decides where it can.

A sentence ends:

- With `.`, `!`, `?` or `...`: At the mark, if a space follows. It goes on after an initial or an English abbreviation,
  and before lower case in a text that has capitals. `sentencex` decides the unclear cases, such as `Dec. 24`.
- Chinese, Japanese, Armenian, Amharic, Urdu, Hindi, Burmese, Khmer and others: At the script's own marks, as ICU finds
  them.
- Thai, Lao, Tibetan: Only at a line's end or a Latin mark, with a warning.
- Any: At a line's end, unless the line is long and the next begins in lower case.
"""

import re
import unicodedata
import warnings
from collections.abc import Iterator
from itertools import pairwise

from icu4py.breakers import SentenceBreaker
from sentencex import segment

from attriflow.data.text.words import Span, is_unspaced, stripped
from attriflow.errors import AttriflowWarning

_WRAPPED_CHARACTERS = 40
_CONTEXT_CHARACTERS = 40
_LATIN_MARKS = ".!?\u2026"
_OPENERS = "([\u201c\u2018\u300c\u300e\uff08\u3010\u300a"
_CLOSERS = "\"')]\u201d\u2019\u300d\u300f\uff09\u3011\u300b\u00bb"
_LATIN_END = re.compile(
    rf"(?<![{_LATIN_MARKS}])[{_LATIN_MARKS}]+[{re.escape(_CLOSERS)}*_]*"
    r"(?:\[[^\]\n]{1,20}\]| \[\d[\d, -]{0,20}\])*(?=\s|$)"
)
"""With its closing quotes or Markdown's emphasis, and notes such as [4]."""
_LIST_NUMBER = re.compile(r"^[ \t]*\d{1,2}\.(?= +\S)", re.MULTILINE)
_ABBREVIATION = re.compile(
    r"(?:\b(?:Mr|Mrs|Ms|Dr|Prof|St|Mt|Ft|Jr|Sr|Gen|Col|Lt|Capt|Rev|Sen|Gov|Fig|Vol|vs|v|cf|ca|c|al|approx|pp)"
    r"|\b[A-HJ-Z]|\b(?:[A-Za-z]\.)+[A-Za-z])\.$"
)
"""What a capital may follow within a sentence."""
_PLAIN_WORD = re.compile(r"\b[a-z]{2,}\.$")
_BURMESE_COMMA = "\u104a"
"""Unicode counts it as the end of a sentence."""
_UNMARKED = re.compile("[\u0e00-\u0fff]")
"""Thai, Lao and Tibetan."""


def sentence_spans(text: str) -> list[Span]:
    """The sentences, without the whitespace between them."""
    cuts = {*_line_ends(text), *_latin_ends(text), *_other_ends(text)}
    cuts -= {number.end() for number in _LIST_NUMBER.finditer(text)}
    spans = stripped(text, pairwise(sorted({0, *cuts, len(text)})))
    if any(2 * len(_UNMARKED.findall(text, start, end)) > end - start for start, end in spans):
        warnings.warn(
            "Thai, Lao and Tibetan cannot be cut into sentences, so a whole line may count as one. "
            "Put each sentence on its own line, or choose another unit.",
            AttriflowWarning,
            stacklevel=2,
        )
    return spans


def _line_ends(text: str) -> Iterator[int]:
    for line in re.finditer(r"^(.*)\n(?=[ \t]*(.?))", text, re.MULTILINE):
        was_only_wrapped = len(line[1]) >= _WRAPPED_CHARACTERS and line[2].islower()
        if not was_only_wrapped:
            yield line.end()


def _latin_ends(text: str) -> Iterator[int]:
    has_capitals = text != text.lower()
    for end in (mark.end() for mark in _LATIN_END.finditer(text)):
        before, after = text[max(end - _CONTEXT_CHARACTERS, 0) : end], text[end : end + _CONTEXT_CHARACTERS]
        following = after.lstrip(" \t*_")[:1]
        if _ABBREVIATION.search(before) or (has_capitals and following.islower()):
            continue
        is_plain = following.isalpha() or following in "\r\n" or _PLAIN_WORD.search(before)
        if is_plain or _sentencex_cuts_between(before, after):
            yield end


def _sentencex_cuts_between(before: str, after: str) -> bool:
    """It sees only the two words: a quotation mark would stop it, and a wide space can crash it."""
    last = re.sub(r"[!?]+", "!", before.split()[-1].rstrip("*_"))
    first = "".join(after.replace('"', " ").split()[:1])
    return not first or len(segment("en", f"A {last} {first}")) > 1


def _other_ends(text: str) -> Iterator[int]:
    """After the marks of other scripts, and after Latin ones where no space need follow."""
    start = 0  # ICU's own offsets count UTF-16 units.
    for piece in SentenceBreaker(text.replace(_BURMESE_COMMA, ","), "und"):
        sentence = piece.rstrip().rstrip(_OPENERS)  # ICU gives it the next sentence's opening quote.
        mark, end = sentence.rstrip(_CLOSERS)[-1:], start + len(sentence)
        if mark in _LATIN_MARKS or mark.isascii():
            ends_here = is_unspaced(text[end : end + 1]) and not text[end].isspace()
        else:
            ends_here = unicodedata.category(mark) == "Po"
        if ends_here:
            yield end
        start += len(piece)
