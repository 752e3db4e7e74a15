"""Measuring how alike two class names are, as `positive` and `positivo`, or `non-toxic` and `not toxic comment`."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

_NEGATIONS = frozenset({"not", "no", "non", "without", "nicht", "kein", "free"})
_NEGATING_AFFIXES = tuple(
    map(re.compile, (r"no[nt](\w{4,})", r"(?:no|un|i[lmnr]|dis|ab)(\w{4,})", r"(\w{4,})(?:less|free)"))
)
_SHORTEST_ABBREVIATION = 3
_SHORTEST_STEM = 4
_SHORTEST_INNER_WORD = 5
"""The fewest letters that a word must have to be recognised inside a longer one.

So `positive` is recognised in `ispositive`, but `male` is not in `female`.
"""
_STEM_SHARE = 0.7
"""Two words count as having one stem if they begin with the same letters for this share of the shorter word's length,
as `entails` and `entailment` do."""


@dataclass(frozen=True)
class Wording:
    """A class name as its set of words and whether it is negated: `non-toxic` is `{"toxic"}`, negated."""

    words: frozenset[str]
    is_negated: bool

    def overlap(self, other: "Wording") -> float:
        """The Jaccard similarity of the two names' words, from 0 to 1. Similar words count as equal, and negation is
        ignored."""
        shared = min(self._count_in(other), other._count_in(self))
        if not shared:
            return 0.0
        return shared / (len(self.words) + len(other.words) - shared)

    def nests_with(self, other: "Wording") -> bool:
        """Whether one of the two names has all the words of the other."""
        return self._count_in(other) == len(self.words) or other._count_in(self) == len(other.words)

    def _count_in(self, other: "Wording") -> int:
        """How many of this name's words resemble a word of the other name."""
        return sum(any(_are_alike(word, other_word) for other_word in other.words) for word in self.words)


def wordings(names: Sequence[str], labels: Sequence[str]) -> tuple[list[Wording], list[Wording]]:
    """The `Wording` of each of the data's class names, and that of each label.

    They are made together, since `unsafe` counts as a negation only if some name or label has the word `safe`.
    """
    name_words, label_words = [_words(name) for name in names], [_words(label) for label in labels]
    vocabulary: set[str] = set().union(*name_words, *label_words)
    return _distinguishing_wordings(name_words, vocabulary), _distinguishing_wordings(label_words, vocabulary)


def _words(name: str) -> set[str]:
    """The words and numbers of a class name, in lower case and without accents. `notToxic` is two words."""
    unaccented = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    return set(re.findall(r"(?<!\w)-\d+|\d+|[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", unaccented).casefold()))


def _distinguishing_wordings(classes: list[set[str]], vocabulary: set[str]) -> list[Wording]:
    """Each class's wording without the words that all classes have, such as `review`, which tell none apart.

    The common words stay if some class has no others.
    """
    full = [_wording(words, vocabulary) for words in classes]
    common = frozenset.intersection(*(wording.words for wording in full)) if full else frozenset()
    if any(wording.words == common for wording in full):
        return full
    return [Wording(wording.words - common, wording.is_negated) for wording in full]


def _wording(words: set[str], vocabulary: set[str]) -> Wording:
    if words <= _NEGATIONS:  # A class called `no` negates nothing.
        return Wording(frozenset(words), is_negated=False)
    stems = {word: _without_negation(word, vocabulary) for word in words - _NEGATIONS}
    is_negated = bool(words & _NEGATIONS) or any(word != stem for word, stem in stems.items())
    return Wording(frozenset(stems.values()), is_negated)


def _without_negation(word: str, vocabulary: set[str]) -> str:
    """The word without its negating prefix or suffix, if some class name has the word that remains.

    So `informal` gives `formal` beside a class `formal`, while `insult` stays as it is.
    """
    stems = (match[1] for affix in _NEGATING_AFFIXES if (match := affix.fullmatch(word)))
    return next((stem for stem in stems if any(_are_alike(stem, other) for other in vocabulary - {word})), word)


def _are_alike(word: str, other: str) -> bool:
    """Whether two words are equal, share a stem, or one abbreviates or holds the other."""
    short, long = sorted((word, other), key=len)
    if not short.isalpha():
        return word == other
    if short in long:
        is_ideographic = len(short) > 1 and unicodedata.east_asian_width(short[0]) == "W"  # Written without spaces.
        is_abbreviation = len(short) >= _SHORTEST_ABBREVIATION and long.startswith(short)
        return short == long or is_abbreviation or is_ideographic or len(short) >= _SHORTEST_INNER_WORD
    stem = max(_SHORTEST_STEM, math.ceil(_STEM_SHARE * len(short)))
    return short[:stem] == long[:stem]
