"""SLALOM-eff: the surrogate is fitted to the model's outputs for single words and pairs, which are cheap to run."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from attriflow.methods.examples import Model, TextExample
from attriflow.methods.explanation import Scores
from attriflow.methods.slalom.fitting import deletions, distinct_words, fit_and_score, held_out_size, require_budget


def explain(clf: Model, example: TextExample, *, rng: np.random.Generator, budget: int, score: str) -> Scores:
    """Fit a SLALOM to the model's outputs for each word alone, and for as many pairs of words as the budget allows."""
    vocabulary, _ = distinct_words(example)
    needed = require_budget("slalom_eff", budget, len(vocabulary))
    held_out_count = min(held_out_size(budget), budget - needed)
    held_out = deletions(len(example.words), held_out_count, rng)
    queries: list[tuple[int, ...]] = [(word,) for word in range(len(vocabulary))]
    queries += islice(_pairs(len(vocabulary), rng), budget - len(held_out) - len(queries))
    texts = [example.arranged([vocabulary[word] for word in query]) for query in queries]
    return fit_and_score(example, queries, texts, held_out, score)


def _pairs(size: int, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
    """Yield all ordered pairs of different word indices, in rounds.

    In a round, every word comes first once and second once. The first round's pairs form one cycle through all the
    words, so that even a small budget relates them all.
    """
    order = rng.permutation(size).tolist()
    for distance in range(1, size):
        yield from ((order[index], order[(index + distance) % size]) for index in range(size))
