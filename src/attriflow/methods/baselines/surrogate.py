"""Fitting a linear surrogate on deleted words, within a budget of model queries.

`recipe: captum` gives `lime` and `kernel_shap` Captum's defaults. Its LIME deletes each word with probability 1/2 and
fits a Lasso, and its KernelSHAP draws subsets singly, with repeats.
"""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from captum.attr import Lime

from attriflow.data.text.parts import Input
from attriflow.errors import AttriflowError
from attriflow.methods.examples import TextExample, as_array
from attriflow.methods.explanation import Scores
from attriflow.seeding import seeded_globals

Query = Callable[[np.ndarray], np.ndarray]
"""From which words are kept (queries, words) to the explained output (queries,)."""
Fit = Callable[[Query, int, int, np.random.Generator], np.ndarray]
"""From a query, the number of words and the budget to one weight a word."""


def fit_surrogate(fit: Fit, example: TextExample, rng: np.random.Generator, budget: int) -> Scores:
    count = len(example.words)
    if count == 1:
        return Scores(example.output - example.outputs([example.keeping([])]), details={"queries": 1})
    if budget <= count:
        raise AttriflowError(f"A budget of {budget} queries cannot fit {count} words. Raise 'budget' above {count}.")
    asked: set[Input] = set()

    def query(kept: np.ndarray) -> np.ndarray:
        texts = [example.keeping(np.flatnonzero(row).tolist()) for row in kept]
        asked.update(texts)
        return example.outputs(texts)

    weights = fit(query, count, budget, rng)
    return Scores(weights, details={"queries": len(asked)})


def through_captum(method: type[Lime]) -> Fit:
    """Captum's LIME or KernelSHAP, with its defaults."""

    def fit(query: Query, words: int, budget: int, rng: np.random.Generator) -> np.ndarray:
        with seeded_globals(int(rng.integers(2**32))), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Attempting to construct interpretable model")
            weights = method(lambda kept: torch.from_numpy(query(kept.numpy()))).attribute(
                torch.ones(1, words), baselines=0, n_samples=budget, perturbations_per_eval=budget
            )
        return as_array(weights)[0]

    return fit


def random_subsets(sizes: np.ndarray, words: int, rng: np.random.Generator) -> np.ndarray:
    """For each size, a row that keeps so many words, every such row being as likely."""
    return rng.permuted(np.arange(words) < sizes[:, None], axis=1)
