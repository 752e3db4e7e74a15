"""Finding, counting, comparing and deleting the words of a text.

`min_words`, `max_words` and `length_buckets` count the words between spaces. In a text that is mostly in a script
without spaces, such as Chinese, Japanese or Thai, they count the words that ICU's dictionaries find.
"""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence

from icu4py.breakers import WordBreaker

from attriflow import limits
from attriflow.errors import AttriflowError

Span = tuple[int, int]
"""A stretch of a text, as the offset of its first character and the offset after its last."""
BLANK_LINE = re.compile(r"(?:\r?\n[^\S\r\n]*){2,}|\u2029")
"""Matches one or more blank lines, which separate passages."""

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and the Han blocks.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U0003134f]"
)

# Function words. Negations are not among them, since they often carry the label.
STOP_WORDS = frozenset(
    re.findall(
        r"\S+",
        """a about after also am an and any are as at be because been before being between both by can could did do
        does doing during each for from had has have having he her here hers him his how i i'd i'll i'm i've if in into
        is it it's its itself me my myself of on or other our ours she should so some such than that that's the their
        theirs them then there there's these they they're this those through to until us was we we're we've were what
        when where which while who whom why will with would you you'll you're your yours""",
    )
)


def check_text(text: object, place: str) -> str:
    """Return `text` if it is a valid Unicode string, not blank and not too long.

    Otherwise raise an error that begins with `place`, such as the text's file and line.
    """
    if not isinstance(text, str):
        raise AttriflowError(f"{place}: expected a text, not {type(text).__name__}.")
    if not text.strip():
        raise AttriflowError(f"{place}: the text is empty. Fill it in or remove it.")
    if len(text) > limits.TEXT_CHARACTERS:
        raise AttriflowError(
            f"{place}: the text has {len(text):,} characters, and the limit is {limits.TEXT_CHARACTERS:,}. Shorten it."
        )
    if re.search("[\ud800-\udfff]", text):
        raise AttriflowError(f"{place}: the text holds bytes that are not Unicode. Save it as UTF-8.")
    return text


def is_unspaced(text: str) -> bool:
    """Whether the text has any character of a script that is written without spaces, such as Chinese or Thai."""
    return _UNSPACED.search(text) is not None


def count_words(text: str) -> int:
    """The number of words between spaces, or by ICU's dictionaries if the text is mostly in a script without spaces."""
    slices = text.split()
    if text.isascii() or len(_UNSPACED.findall(text)) <= len(slices):
        return len(slices)
    return sum(_dictionary_words(piece) if is_unspaced(piece) else 1 for piece in slices)


def _dictionary_words(piece: str) -> int:
    return max(sum(any(map(str.isalnum, word)) for word in WordBreaker(piece, "und")), 1)


def word_spans(text: str, token_boundaries: Iterable[int] = ()) -> list[Span]:
    """The spans of the words between whitespace. Scripts without spaces are also cut at the offsets
    `token_boundaries`."""
    cuts = {
        offset
        for offset in (token_boundaries if is_unspaced(text) else ())
        if 0 < offset < len(text)
        and is_unspaced(text[offset - 1 : offset + 1])
        and unicodedata.category(text[offset])[0] != "M"
    }
    spans: list[Span] = []
    for match in re.finditer(r"\S+", text):
        start, end = match.span()
        edges = [start, *(offset for offset in range(start + 1, end) if offset in cuts), end] if cuts else [start, end]
        spans += itertools.pairwise(edges)
    return spans


def strip_spans(text: str, spans: Iterable[Span]) -> list[Span]:
    """The spans without the whitespace at their ends, and without those that hold nothing else."""
    pieces = ((start, text[start:end]) for start, end in spans)
    return [
        (start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip()))
        for start, piece in pieces
        if piece.strip()
    ]


def keep_words(text: str, spans: Sequence[Span], kept: Iterable[int], replacement: str | None = None) -> str:
    """The text with only the words whose indices in `spans` are `kept`. The others are deleted, or become
    `replacement`.

    A blank line stays even if the words after it are deleted, so that a deletion never joins two passages.
    """
    chosen = set(kept)
    pieces: list[str] = []
    gap = ""
    for index, (start, end) in enumerate(spans):
        if index and not BLANK_LINE.search(gap):
            gap = text[spans[index - 1][1] : start] or gap
        word = text[start:end] if index in chosen else replacement
        if word is not None:
            pieces.append(gap + word if pieces else word)
            gap = ""
    return text[: spans[0][0]] + "".join(pieces) + text[spans[-1][1] :] if pieces else ""


def match_key(word: str) -> str:
    """The form in which words are compared: in lower case, and without punctuation at their ends.

    A word that is only punctuation stays as it is.
    """
    folded = unicodedata.normalize("NFC", word.strip().casefold().replace("\u2019", "'"))
    inner = [i for i, character in enumerate(folded) if unicodedata.category(character)[0] != "P"]
    return folded[inner[0] : inner[-1] + 1] if inner else folded


def text_keys(text: str) -> list[str]:
    """The `match_key` of each of a text's words, in order."""
    return [match_key(word) for word in text.split()]
