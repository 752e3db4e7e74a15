"""The option `plain_text`: texts in lower case and without punctuation, as DMDIntel's examples are.

Apostrophes are deleted, and other punctuation becomes spaces: `Don't pay $9.99` becomes `dont pay 9 99`.
"""

import string
import unicodedata

from attriflow.data.records import Corpus


def plain_words(text: str) -> list[str]:
    """The text's words in lower case. Apostrophes are deleted, as in "dont", and other punctuation separates words."""
    joined = text.lower().replace("'", "").replace("\u2019", "")
    return "".join(" " if c in string.punctuation or unicodedata.category(c)[0] == "P" else c for c in joined).split()


def make_plain(corpus: Corpus) -> None:
    """Put the corpus's texts in lower case and remove their punctuation, in place.

    Annotated word positions and word scores are moved to fit. Texts of only punctuation are dropped and counted.
    """
    for record in corpus.records:
        words: list[str] = []
        old_positions: list[int] = []  # For each new word, the position of the word that it was cut from.
        for position, word in enumerate((record.text or "").split()):
            for part in plain_words(word):
                words.append(part)
                old_positions.append(position)
        record.text = " ".join(words)
        if "scores" in record.extra:
            record.extra["scores"] = [record.extra["scores"][old] for old in old_positions]
        if "marked" in record.extra:
            record.extra["marked"] = [new for new, old in enumerate(old_positions) if old in record.extra["marked"]]
    corpus.left_out["only punctuation"] += sum(not record.text for record in corpus.records)
    corpus.left_out = +corpus.left_out  # The plus drops the reasons whose count is zero.
    corpus.records = [record for record in corpus.records if record.text]
