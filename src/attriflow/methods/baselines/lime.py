"""LIME (Ribeiro et al. 2016) on deleted words, through Captum, with Captum's default sampling, kernel and lasso."""

from typing import Any

import numpy as np
from captum.attr import Lime

from attriflow.methods.baselines.surrogate import fit_surrogate
from attriflow.methods.examples import TextExample
from attriflow.methods.explanation import Scores


def explain(clf: Any, example: TextExample, *, rng: np.random.Generator, budget: int) -> Scores:
    return fit_surrogate(Lime, example, rng, budget)
