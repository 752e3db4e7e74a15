"""SLALOM-fidel: fitted on the text with a few words deleted, so that it is faithful near the text itself."""

import numpy as np

from attriflow.methods.examples import Model, TextExample
from attriflow.methods.explanation import Scores
from attriflow.methods.slalom.fitting import deletions, distinct_words, fit_and_score, held_out_size, require_budget


def explain(clf: Model, example: TextExample, *, rng: np.random.Generator, budget: int, score: str) -> Scores:
    """Fit a SLALOM to the model's outputs for the whole text, and for copies of it with up to five words deleted."""
    vocabulary, word_indices = distinct_words(example)
    needed = require_budget("slalom_fidel", budget, len(vocabulary))
    shortened = deletions(len(word_indices), budget - 1, rng)
    shortened = [shortened[index] for index in rng.permutation(len(shortened))]
    held_out_count = min(held_out_size(budget), max(len(shortened) + 1 - needed, 0))
    kept = [tuple(range(len(word_indices))), *shortened[held_out_count:]]
    queries = [word_indices[list(positions)].tolist() for positions in kept]
    return fit_and_score(
        example, queries, [example.keeping(positions) for positions in kept], shortened[:held_out_count], score
    )
