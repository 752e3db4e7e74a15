"""Code that LIME and KernelSHAP share: fitting a linear model to the outputs for texts with some words deleted.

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
"""A function that runs the model: from masks of the words to keep (queries, words) to the outputs (queries,)."""
Fit = Callable[[Query, int, int, np.random.Generator], np.ndarray]
"""A function that returns one weight for each word, given a `Query`, the number of words, the budget and an rng."""


def fit_surrogate(fit: Fit, example: TextExample, rng: np.random.Generator, budget: int) -> Scores:
    """Return the weights that `fit` gives the example's words in at most `budget` queries of the model."""
    word_count = len(example.words)
    if word_count == 1:
        return Scores(example.output - example.outputs([example.keeping([])]), details={"queries": 1})
    if budget <= word_count:
        raise AttriflowError(
            f"A budget of {budget} queries cannot fit {word_count} words. Raise 'budget' above {word_count}."
        )
    queried: set[Input] = set()

    def query(kept: np.ndarray) -> np.ndarray:
        texts = [example.keeping(np.flatnonzero(row).tolist()) for row in kept]
        queried.update(texts)
        return example.outputs(texts)

    weights = fit(query, word_count, budget, rng)
    return Scores(weights, details={"queries": len(queried)})


def through_captum(method: type[Lime]) -> Fit:
    """Return a `Fit` that runs Captum's class for LIME or KernelSHAP, with Captum's defaults."""

    def fit(query: Query, words: int, budget: int, rng: np.random.Generator) -> np.ndarray:
        with seeded_globals(int(rng.integers(2**32))), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Attempting to construct interpretable model")
            weights = method(lambda kept: torch.from_numpy(query(kept.numpy()))).attribute(
                torch.ones(1, words), baselines=0, n_samples=budget, perturbations_per_eval=budget
            )
        return as_array(weights)[0]

    return fit


def random_subsets(sizes: np.ndarray, words: int, rng: np.random.Generator) -> np.ndarray:
    """For each of the `sizes`, draw a mask that keeps that many words, uniformly at random: (sizes, words)."""
    return rng.permuted(np.arange(words) < sizes[:, None], axis=1)
