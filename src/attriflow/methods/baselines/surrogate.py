"""Running one of Captum's surrogate methods on deleted words, within a budget of model queries."""

import warnings
from typing import Any

import numpy as np
import torch

from attriflow.data.inputs import Input
from attriflow.errors import AttriflowError
from attriflow.methods.examples import TextExample, as_array
from attriflow.methods.explanation import Scores
from attriflow.seeding import seeded_globals


def fit_surrogate(method: Any, example: TextExample, rng: np.random.Generator, budget: int, **settings: Any) -> Scores:
    count = len(example.words)
    if count == 1:
        return Scores(example.output - example.outputs([example.keeping([])]), details={"queries": 1})
    if budget <= count:
        raise AttriflowError(f"A budget of {budget} queries cannot fit {count} words. Raise 'budget' above {count}.")
    asked: set[Input] = set()

    def forward(present: torch.Tensor) -> torch.Tensor:
        texts = [example.keeping(row.nonzero().flatten().tolist()) for row in present]
        asked.update(texts)
        return torch.from_numpy(example.outputs(texts))

    with seeded_globals(int(rng.integers(2**32))), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Attempting to construct interpretable model")
        weights = method(forward, **settings).attribute(
            torch.ones(1, count), baselines=0, n_samples=budget, perturbations_per_eval=budget
        )
    return Scores(as_array(weights)[0], details={"queries": len(asked)})
