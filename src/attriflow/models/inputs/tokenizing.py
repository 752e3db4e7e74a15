"""Tokenizing with character offsets, for the two cases that a plain call of a tokenizer gets wrong.

A text that follows a prompt gets the tokens that it has when the two are joined, as in training. A special token that
a user has written stays text: their "</s>" must not end the turn.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import TYPE_CHECKING, NamedTuple

from attriflow.data.text.words import Span

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Piece = tuple[int, Span]
"""A token's id, and the characters of the text that it covers."""
Tokenize = Callable[[str], list[Piece]]
_ANCHORS = ("\n", "0", "a")
"""Strings to put before a text, so that it is tokenized as it would be in the middle of a longer one. The first that
does not merge into the text's first token is used, and few texts merge with all three."""


@dataclass(frozen=True)
class Continuations:
    """The tokens of several alternative texts, such as labels, that may each follow the same prompt.

    All of them start at the same token position.
    """

    replaced: tuple[int, ...]
    """The ids of the prompt's last tokens that must be dropped before a text's tokens are appended. A space at the
    prompt's end, for example, becomes part of the next word."""
    texts: list[list[Piece]]
    """For each text, its tokens."""


def continuations(tokenize: Tokenize, prompt: str, texts: Sequence[str], fixed_characters: int) -> Continuations:
    """Tokenize each text together with the prompt that it follows, as in training.

    The tokens that hold any of the prompt's first `fixed_characters` characters stay as they are.
    """
    prompt_pieces = tokenize(prompt)
    joined = [_join(tokenize, prompt, prompt_pieces, text, fixed_characters) for text in texts]
    shared = min(kept for kept, _ in joined)
    prompt_ids = [token for token, _ in prompt_pieces]
    # A text that keeps more of the prompt's tokens than another begins with those, which cover none of its characters.
    continued = [[*((token, (0, 0)) for token in prompt_ids[shared:kept]), *pieces] for kept, pieces in joined]
    return Continuations(tuple(prompt_ids[shared:]), continued)


def _join(
    tokenize: Tokenize, prompt: str, prompt_pieces: list[Piece], text: str, fixed_characters: int
) -> tuple[int, list[Piece]]:
    """Tokenize `prompt + text`. Return how many of the prompt's own tokens stay, and the tokens that follow them."""
    joined_pieces = tokenize(prompt + text)
    kept = 0
    for (prompt_token, _), (joined_token, _) in zip(prompt_pieces, joined_pieces, strict=False):
        if prompt_token != joined_token:
            break
        kept += 1
    if kept == len(prompt_pieces) or (kept > 0 and prompt_pieces[kept][1][0] >= fixed_characters):
        return kept, _shifted(joined_pieces[kept:], len(prompt))
    return len(prompt_pieces), in_mid_text(tokenize, text)


def in_mid_text(tokenize: Tokenize, text: str) -> list[Piece]:
    """A text's tokens, without the space that SentencePiece tokenizers put before a text that stands alone."""
    for anchor in _ANCHORS:
        alone, anchored = tokenize(anchor), tokenize(anchor + text)
        if anchored[: len(alone)] == alone:
            return _shifted(anchored[len(alone) :], len(anchor))
    return tokenize(text)


def _shifted(pieces: list[Piece], characters: int) -> list[Piece]:
    """The `pieces` with their offsets moved this many characters towards the start of the text."""
    return [(token, (max(start - characters, 0), max(end - characters, 0))) for token, (start, end) in pieces]


class Token(NamedTuple):
    """A token's id, the characters that it covers, and its `token_type_ids` value."""

    id: int
    span: Span
    segment: int = 0


def read_tokens(encoding: Mapping[str, list]) -> list[Token]:
    """The tokens in a tokenizer's result for one input, which must include the offsets."""
    segments = encoding.get("token_type_ids") or [0] * len(encoding["input_ids"])
    # `Token(...)` would run Python code for each token, and take as long as the tokenizer does.
    return list(
        map(tuple.__new__, repeat(Token), zip(encoding["input_ids"], encoding["offset_mapping"], segments, strict=True))
    )


class Tokenizing:
    """A wrapper around a tokenizer that gives offsets, and can read special tokens such as "</s>" as plain text."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder
        self._added_ids = set(added)
        self.special = {token: str(added[token]) for token in added if added[token].special}
        """The text of each special token, by its id."""

    def tokens(self, text: str, add_special: bool, plain: Sequence[Span] = ()) -> list[Token]:
        """Tokenize `text`, reading as plain text each special token that overlaps one of the `plain` spans.

        With `add_special`, the tokenizer adds its usual opening and closing tokens.
        """
        tokens = self._tokenize(text, add_special_tokens=add_special)
        spelled = {
            index
            for index, token in enumerate(tokens)
            if token.id in self.special
            and any(token.span[0] < b and token.span[1] > a for a, b in plain)
            and self._is_spelled_special(token, text)
        }
        if not spelled:
            return tokens
        # The tokenizer cuts a text at its added tokens, and reads each stretch between them by itself.
        boundaries = [
            index for index, token in enumerate(tokens) if index not in spelled and self._splits_text(token, text)
        ]
        for before, after in reversed(list(pairwise([-1, *boundaries, len(tokens)]))):
            if spelled.intersection(range(before + 1, after)):
                opening = tokens[before].span if before >= 0 else (0, 0)
                end = tokens[after].span[0] if after < len(tokens) and tokens[after].span[1] else len(text)
                start, segment = opening[1], tokens[before + 1].segment
                pieces = self._plain_stretch(text[start:end], text[slice(*opening)])
                tokens[before + 1 : after] = [Token(token, (a + start, b + start), segment) for token, (a, b) in pieces]
        return tokens

    def pieces(self, text: str) -> list[Piece]:
        """A text's tokens, without those that the tokenizer puts around it."""
        return [(token.id, token.span) for token in self._tokenize(text, add_special_tokens=False)]

    def plain_pieces(self, text: str) -> list[Piece]:
        """A text's tokens with every special token read as plain text, and with none added around the text."""
        tokens = self._tokenize(text, add_special_tokens=False, split_special_tokens=True)
        return [(token.id, token.span) for token in self.spelled_out(tokens, text)]

    def spelled_out(self, tokens: list[Token], text: str) -> list[Token]:
        """Replace each special token that is written out in `text`, such as "</s>", by one token for each character.

        T5's and XLM-R's vocabularies hold "</s>" as an ordinary piece too, so `split_special_tokens` does not split it.
        """
        spelled = []
        for token in tokens:
            if self._is_spelled_special(token, text):
                offsets = [offset for offset in range(*token.span) if not text[offset].isspace()]
                ids = self._tokenizer.convert_tokens_to_ids([text[offset] for offset in offsets])
                spelled += [
                    Token(token_id, (offset, offset + 1), token.segment)
                    for token_id, offset in zip(ids, offsets, strict=True)
                ]
            else:
                spelled.append(token)
        return spelled

    def _plain_stretch(self, text: str, after: str) -> list[Piece]:
        """Tokenize `text` as it would be right after the added token `after`, reading its special tokens as plain text.

        Some SentencePiece tokenizers put a space after each special token, and others only at the very start.
        """
        alone, following = ([token for token, _ in self.pieces(probe)] for probe in ("a", after + "a"))
        return self.plain_pieces(text) if following[-len(alone) :] == alone else in_mid_text(self.plain_pieces, text)

    def _is_spelled_special(self, token: Token, text: str) -> bool:
        """Whether this is a special token that is written out in `text`, such as a literal "</s>".

        An `<unk>` that stands for unknown characters is not.
        """
        return token.id in self.special and text[slice(*token.span)].strip() == self.special[token.id].strip()

    def _splits_text(self, token: Token, text: str) -> bool:
        """Whether this is one of the tokenizer's added tokens. The tokenizer cuts the text at each of those, and
        tokenizes the stretches between them separately."""
        is_unknown = token.id == self._tokenizer.unk_token_id and not self._is_spelled_special(token, text)
        return token.id in self._added_ids and (token.span == (0, 0) or not is_unknown)

    def _tokenize(self, text: str, **options: bool) -> list[Token]:
        return read_tokens(self._tokenizer(text, return_offsets_mapping=True, verbose=False, **options))
