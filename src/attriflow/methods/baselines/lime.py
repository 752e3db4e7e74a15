"""LIME (Ribeiro et al. 2016) on deleted words, with its authors' sampling, kernel and ridge, or with Captum's.

Read against `marcotcr/lime`: `lime_text.py`, `lime_base.py`. Sampling, kernel and ridge are theirs. They fit a
probability, delete all copies of a word together, keep the best ten words, and take 5,000 queries. We score each
position, with 500 by default.
"""

import numpy as np
from captum.attr import Lime
from sklearn.linear_model import Ridge

from attriflow.methods.baselines.surrogate import Query, fit_surrogate, random_subsets, through_captum
from attriflow.methods.examples import Model, TextExample
from attriflow.methods.explanation import Scores

_KERNEL_WIDTH = 0.25
"""The width of LIME's kernel, in cosine distance. The authors write 25, because they multiply the distance by 100."""


def explain(clf: Model, example: TextExample, *, rng: np.random.Generator, budget: int, recipe: str) -> Scores:
    return fit_surrogate(through_captum(Lime) if recipe == "captum" else fit, example, rng, budget)


def fit(query: Query, words: int, budget: int, rng: np.random.Generator) -> np.ndarray:
    """Return each word's weight in a ridge regression on random subsets of the words, weighted by nearness to the text.

    The first query is the whole text. In the others, every number of deleted words is equally likely.
    """
    sizes = np.append(words, rng.integers(words, size=budget - 1))
    kept = random_subsets(sizes, words, rng)
    cosine_distance = 1 - np.sqrt(sizes / words)
    nearness = np.exp(-((cosine_distance / _KERNEL_WIDTH) ** 2) / 2)
    return Ridge(alpha=1).fit(kept.astype(float), query(kept), sample_weight=nearness).coef_
