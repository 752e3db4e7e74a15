"""The overlap control, a trivial method to beat: it scores a word, or a sentence, by how many of its words recur.

They must recur in the response or in another of the input's texts, such as the question. Stop words do not count.
"""

import numpy as np

from attriflow.data.text.words import STOP_WORDS, text_keys
from attriflow.methods.explanation import Outline


def explain(clf: object, example: Outline, *, rng: object) -> np.ndarray:
    unit_words = [set(text_keys(unit)) - STOP_WORDS for unit in example.words]
    units = list(zip(unit_words, example.fields, strict=True))
    unscored_words = set(text_keys(" ".join([*example.fixed.values(), example.response or ""])))
    words_elsewhere = {}
    for field in set(example.fields):
        in_other_fields = [words for words, unit_field in units if unit_field != field]
        words_elsewhere[field] = unscored_words.union(*in_other_fields)
    return np.array([len(words & words_elsewhere[field]) for words, field in units], float)
