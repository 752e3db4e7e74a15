"""Finding where another tool's words or tokens lie in our text, from their spelling alone.

Both sides are reduced to *letters*: their characters in lower case, without accents and whitespace. The tokens' letters
must then spell the model's input, of which they may leave out what gets no score, such as the prompt.
"""

import codecs
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Literal

from attriflow.data.text.words import Span
from attriflow.errors import AttriflowError

_SPECIAL = re.compile(r"\[[A-Z_/]+\]|<[^<>\s]+>")
"""Matches a token that may be a special one, such as [CLS], </s> or <|im_start|>. A text can hold such a word too."""
_UNKNOWN = re.compile(r"\[UNK\]|<unk>", re.IGNORECASE)
_BROKEN = "\ufffd"
"""What a tool writes for a token that holds only some bytes of a character."""
_LONGEST_UNKNOWN = 200
_PRINTABLE_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): bytes([byte]) for byte in _PRINTABLE_BYTES} | {
    chr(256 + number): bytes([byte]) for number, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE_BYTES)))
}
"""The byte for which each character of a byte-level BPE token stands, such as the space for Ġ."""


@dataclass(frozen=True)
class Stretch:
    """A part of the model's input, such as its prompt or its text, and how much of it the tokens must spell."""

    text: str
    needed: Literal["all", "all or none", "any start", "any end"]
    origin: int | None = None
    """The offset of the stretch in the example's texts, joined by line breaks. None for a prompt or a response."""


@dataclass
class _Fragment:
    """Letters that one token spells, or that several spell together, each with some bytes of a character."""

    letters: str
    tokens: list[int]
    kind: Literal["plain", "special", "unknown", "broken"] = "plain"


@cache
def _letters_of(character: str) -> str:
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return "".join(
        letter
        for letter in decomposed
        if not letter.isspace() and letter not in ("▁", _BROKEN) and unicodedata.category(letter) not in _DROPPED
    )


_DROPPED = ("Mn", "Cc", "Cf")
"""The Unicode categories that tokenizers drop: accents, control characters, and invisible ones such as joiners."""


def letters(text: str) -> str:
    """`text` without what tokenizers change: case, accents, whitespace and invisible characters."""
    return "".join(map(_letters_of, text))


def _as_written(token: str) -> bytes:
    return token.encode(errors="replace")


def _without_marks(token: str) -> bytes:
    """A token without the marks of WordPiece (##), of classic BPE (</w>, @@) and of SentencePiece's bytes (<0xE2>)."""
    if byte := re.fullmatch(r"<0x([0-9A-Fa-f]{2})>", token):
        return bytes.fromhex(byte[1])
    return _as_written(re.sub(r"^##(?=.)|(?<=.)(</w>|@@)$", "", token))


def _byte_level(token: str) -> bytes:
    return b"".join(_BYTE_OF.get(character) or _as_written(character) for character in token.removesuffix("</w>"))


class _Input:
    """The letters of a model's input, with where each comes from and which of them may be left out."""

    def __init__(self, stretches: Sequence[Stretch]) -> None:
        self.origins: list[int | None] = []
        """For each letter, its character's offset in the example's joined texts, or None for a prompt's letter."""
        self.ends_word: list[bool] = []
        for stretch in stretches:
            for offset, character in enumerate(stretch.text):
                count = len(_letters_of(character))
                self.origins += [None if stretch.origin is None else stretch.origin + offset] * count
                self.ends_word += [False] * count
                if self.ends_word and (character.isspace() or offset + 1 == len(stretch.text)):
                    self.ends_word[-1] = True
        spelt = [letters(stretch.text) for stretch in stretches]
        self.letters = "".join(spelt)
        self._skips: dict[int, Sequence[int]] = {}
        for stretch, length, end in zip(stretches, map(len, spelt), accumulate(map(len, spelt)), strict=True):
            start = end - length
            if length and stretch.needed == "any start":
                self._skips |= dict.fromkeys(range(start, end), (end,))
            elif length and stretch.needed != "all":
                self._skips[start] = range(start + 1, end + 1) if stretch.needed == "any end" else (end,)

    def reachable(self, position: int) -> Iterator[int]:
        """`position`, and each position that is reached from it by leaving out what the tokens need not spell."""
        yield position
        while skips := self._skips.get(position):
            yield from skips
            position = skips[-1]

    def matches(self, fragment: _Fragment, position: int) -> Iterator[Span]:
        """Each range of letters for which the fragment can stand, if the letters before `position` are spelt."""
        if fragment.letters and self.letters.startswith(fragment.letters, position):
            yield position, position + len(fragment.letters)
        elif fragment.letters and position and not fragment.letters[0].isascii():
            # A tool that cuts the text at its tokens' offsets repeats a character for each token with a byte of it.
            if self.letters.startswith(fragment.letters, position - 1):
                yield position - 1, position - 1 + len(fragment.letters)
        if fragment.kind in ("unknown", "broken"):
            for last in range(position, min(position + _LONGEST_UNKNOWN, len(self.letters))):
                yield position, last + 1
                if self.ends_word[last]:
                    break
        if fragment.kind != "plain":
            yield position, position


def locate(tokens: Sequence[str], stretches: Sequence[Stretch], specials: Collection[str] = ()) -> list[Span | None]:
    """Each token's characters in the example's joined texts, or None for a special token and one of the prompt.

    A token of whitespace gets an empty span before the next token. `specials` are the tokens that the model's tokenizer
    declares as special. Raises an error if the tokens do not spell the input.
    """
    model_input = _Input(stretches)
    faults = []
    for read in (_as_written, _without_marks, _byte_level):
        fragments = _fragments(tokens, read, specials)
        ranges, reached = _spell(fragments, model_input)
        if ranges is not None:
            return _spans([read(token) for token in tokens], fragments, ranges, model_input)
        faults.append((fragments[reached].tokens[0] if reached < len(fragments) else len(tokens)))
    index = max(faults)
    before = " ".join(tokens[max(index - 4, 0) : index])
    if index == len(tokens):
        raise AttriflowError(f"they end with {before[-60:]!r}, before the text does")
    raise AttriflowError(
        f"{tokens[index][:60]!r} does not fit " + (f"after {before[-60:]!r}" if index else "as the first")
    )


def _fragments(tokens: Sequence[str], read: Callable[[str], bytes], specials: Collection[str]) -> list[_Fragment]:
    """What the tokens spell, if `read` gives each one's bytes. A token without letters is in no fragment."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    fragments: list[_Fragment] = []
    unfinished: list[int] = []  # The tokens that hold the first bytes of the next character.
    for index, token in enumerate(tokens):
        content, bare = read(token), token.strip()
        if _UNKNOWN.fullmatch(bare):
            fragments.append(_Fragment(letters(bare), [index], "unknown"))
            continue
        if len(content) > 1 and (bare in specials or _SPECIAL.fullmatch(bare)):
            fragments.append(_Fragment(letters(bare), [index], "special"))
            continue
        text = decoder.decode(content)
        if unfinished and text and text[0] != _BROKEN:
            fragments.append(_Fragment(letters(text[0]), [*unfinished, index]))
            text, unfinished = text[1:], []
        for number, part in enumerate(text.split(_BROKEN)):
            continues = number == 1 and text[0] == _BROKEN and fragments and fragments[-1].kind == "broken"
            if continues:
                fragments[-1].tokens.append(index)
            elif number:
                fragments.append(_Fragment("", [*unfinished, index], "broken"))
                unfinished = []
            if letters(part):
                fragments.append(_Fragment(letters(part), [index]))
        if decoder.getstate()[0]:
            unfinished.append(index)
    if unfinished:
        fragments.append(_Fragment("", unfinished, "broken"))
    return [fragment for fragment in fragments if fragment.letters or fragment.kind != "plain"]


def _spell(fragments: list[_Fragment], model_input: _Input) -> tuple[list[Span] | None, int]:
    """The range of the input's letters for which each fragment stands, and the number of fragments that fitted.

    The ranges are None if the fragments do not spell the input. All readings are followed side by side, since only
    later tokens show how much an unknown token stands for. The one that leaves the fewest fragments unplaced wins.
    """
    # After each fragment: {position reached: (unplaced fragments so far, position before, the fragment's range)}.
    steps: list[dict[int, tuple[int, int, Span]]] = [{0: (0, 0, (0, 0))}]
    for count, fragment in enumerate(fragments):
        step: dict[int, tuple[int, int, Span]] = {}
        for before, (unplaced, _, _) in steps[-1].items():
            for position in model_input.reachable(before):
                for start, end in model_input.matches(fragment, position):
                    if start == end and position != before:
                        continue  # The next fragment can leave out the same letters.
                    cost = unplaced + (start == end)
                    if end not in step or cost < step[end][0]:
                        step[end] = (cost, before, (start, end))
        if not step:
            return None, count
        steps.append(step)
    complete = [end for end in steps[-1] if len(model_input.letters) in model_input.reachable(end)]
    if not complete:
        return None, len(fragments)
    position, ranges = min(complete, key=lambda end: steps[-1][end][0]), []
    for step in reversed(steps[1:]):
        _, position, letter_range = step[position]
        ranges.append(letter_range)
    return ranges[::-1], len(fragments)


def _spans(
    contents: list[bytes], fragments: list[_Fragment], ranges: list[Span], model_input: _Input
) -> list[Span | None]:
    """Turn the fragments' ranges of letters into each token's span. `contents` are the tokens' bytes."""
    offsets: dict[int, list[int]] = {}
    for fragment, (start, end) in zip(fragments, ranges, strict=True):
        for token in fragment.tokens:
            offsets.setdefault(token, []).extend(
                origin for origin in model_input.origins[start:end] if origin is not None
            )
    spans: list[Span | None] = [
        (min(offsets[token]), max(offsets[token]) + 1) if offsets.get(token) else None for token in range(len(contents))
    ]
    previous: Span | None = None
    for token, content in enumerate(contents):
        if token in offsets:
            previous = spans[token]
        elif text := content.decode(errors="replace").replace("▁", " "):
            following = next((spans[later] for later in range(token + 1, len(contents)) if later in offsets), None)
            if not text.isspace():  # Such as an accent, or an emoji's joiner.
                spans[token] = previous and (previous[1] - 1, previous[1])
            elif following and (previous or (text == " " and token + 1 in offsets)):
                spans[token] = (following[0], following[0])
    return spans
