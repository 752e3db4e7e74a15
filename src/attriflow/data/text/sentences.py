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

from attriflow.data.text.words import Span, is_unspaced, strip_spans
from attriflow.errors import AttriflowWarning

_WRAPPED_CHARACTERS = 40
"""A line of at least this many characters may have been wrapped in the middle of a sentence."""
_CONTEXT_CHARACTERS = 40
_LATIN_MARKS = ".!?\u2026"
_OPENERS = "([\u201c\u2018\u300c\u300e\uff08\u3010\u300a"
_CLOSERS = "\"')]\u201d\u2019\u300d\u300f\uff09\u3011\u300b\u00bb"
_LATIN_END = re.compile(
    rf"(?<![{_LATIN_MARKS}])[{_LATIN_MARKS}]+[{re.escape(_CLOSERS)}*_]*"
    r"(?:\[[^\]\n]{1,20}\]| \[\d[\d, -]{0,20}\])*(?=\s|$)"
)
"""Matches `.`, `!`, `?` or an ellipsis before a space, with any closing quotes, Markdown emphasis and notes like
[4]."""
_LIST_NUMBER = re.compile(r"^[ \t]*\d{1,2}\.(?= +\S)", re.MULTILINE)
_ABBREVIATION = re.compile(
    r"(?:\b(?:Mr|Mrs|Ms|Dr|Prof|St|Mt|Ft|Jr|Sr|Gen|Col|Lt|Capt|Rev|Sen|Gov|Fig|Vol|vs|v|cf|ca|c|al|approx|pp)"
    r"|\b[A-HJ-Z]|\b(?:[A-Za-z]\.)+[A-Za-z])\.$"
)
"""Matches an abbreviation or an initial at a text's end, after which a capital does not begin a new sentence."""
_PLAIN_WORD = re.compile(r"\b[a-z]{2,}\.$")
_BURMESE_COMMA = "\u104a"
"""The Burmese comma, which Unicode counts as the end of a sentence."""
_UNMARKED = re.compile("[\u0e00-\u0fff]")
"""Matches a character of Thai, Lao or Tibetan, whose sentences we cannot find by their punctuation."""


def sentence_spans(text: str) -> list[Span]:
    """The spans of a text's sentences, without the whitespace between them."""
    cuts = {*_line_ends(text), *_latin_ends(text), *_other_ends(text)}
    cuts -= {number.end() for number in _LIST_NUMBER.finditer(text)}
    spans = strip_spans(text, pairwise(sorted({0, *cuts, len(text)})))
    if any(2 * len(_UNMARKED.findall(text, start, end)) > end - start for start, end in spans):
        warnings.warn(
            "Thai, Lao and Tibetan cannot be cut into sentences, so a whole line may count as one. "
            "Put each sentence on its own line, or choose another unit.",
            AttriflowWarning,
            stacklevel=2,
        )
    return spans


def _line_ends(text: str) -> Iterator[int]:
    """Yield the offsets of the line ends that also end a sentence."""
    for line in re.finditer(r"^(.*)\n(?=[ \t]*(.?))", text, re.MULTILINE):
        was_only_wrapped = len(line[1]) >= _WRAPPED_CHARACTERS and line[2].islower()
        if not was_only_wrapped:
            yield line.end()


def _latin_ends(text: str) -> Iterator[int]:
    """Yield the offsets at which `.`, `!`, `?` or an ellipsis ends a sentence before a space."""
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
    """Whether the library `sentencex` ends a sentence between the last word of `before` and the first word of `after`.

    It is shown only those two words, since it never cuts within quotation marks, and a wide space can crash it.
    """
    last = re.sub(r"[!?]+", "!", before.split()[-1].rstrip("*_"))
    first = "".join(after.replace('"', " ").split()[:1])
    return not first or len(segment("en", f"A {last} {first}")) > 1


def _other_ends(text: str) -> Iterator[int]:
    """Yield the offsets of the sentence ends that ICU finds after non-Latin punctuation, such as the Chinese full stop,
    or after Latin punctuation that is directly followed by a script without spaces."""
    start = 0  # ICU's own offsets count UTF-16 units.
    for piece in SentenceBreaker(text.replace(_BURMESE_COMMA, ","), "und"):
        sentence = piece.rstrip().rstrip(_OPENERS)  # ICU gives it the next sentence's opening quote.
        mark = sentence.rstrip(_CLOSERS)[-1:]
        end = start + len(sentence)
        if mark in _LATIN_MARKS or mark.isascii():
            ends_here = is_unspaced(text[end : end + 1]) and not text[end].isspace()
        else:
            ends_here = unicodedata.category(mark) == "Po"
        if ends_here:
            yield end
        start += len(piece)
