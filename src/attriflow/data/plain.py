"""Texts in lower case and without punctuation, as DMDIntel's examples are.

Apostrophes are deleted, and other punctuation becomes spaces: `Don't pay $9.99` becomes `dont pay 9 99`.
"""

import string
import unicodedata

from attriflow.data.records import Corpus


def plain_words(text: str) -> list[str]:
    """An apostrophe goes without a trace, as in "dont". Other punctuation separates words."""
    joined = text.lower().replace("'", "").replace("\u2019", "")
    return "".join(" " if c in string.punctuation or unicodedata.category(c)[0] == "P" else c for c in joined).split()


def make_plain(corpus: Corpus) -> None:
    """Rewrite the texts in place. Marks stay on their words."""
    for record in corpus.records:
        words = [(at, part) for at, word in enumerate((record.text or "").split()) for part in plain_words(word)]
        record.text = " ".join(part for _, part in words)
        if "scores" in record.extra:
            record.extra["scores"] = [record.extra["scores"][at] for at, _ in words]
        if "marked" in record.extra:
            record.extra["marked"] = [now for now, (at, _) in enumerate(words) if at in record.extra["marked"]]
    corpus.left_out["only punctuation"] += sum(not record.text for record in corpus.records)
    corpus.left_out = +corpus.left_out
    corpus.records = [record for record in corpus.records if record.text]
