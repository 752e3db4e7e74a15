"""SLALOM-fidel: fitted on the text with a few words deleted, so that it is faithful near the text itself."""

from typing import Any

import numpy as np

from attriflow.methods.examples import TextExample
from attriflow.methods.explanation import Scores
from attriflow.methods.slalom.fitting import deletions, distinct_words, fit_and_score, held_out_size, require_budget


def explain(clf: Any, example: TextExample, *, rng: np.random.Generator, budget: int, score: str) -> Scores:
    vocabulary, word_at = distinct_words(example)
    needed = require_budget("slalom_fidel", budget, len(vocabulary))
    found = deletions(len(word_at), budget - 1, rng)
    found = [found[index] for index in rng.permutation(len(found))]
    spare = min(held_out_size(budget), max(len(found) + 1 - needed, 0))
    kept = [tuple(range(len(word_at))), *found[spare:]]
    queries = [word_at[list(positions)].tolist() for positions in kept]
    return fit_and_score(example, queries, [example.keeping(positions) for positions in kept], found[:spare], score)
