"""KernelSHAP (Lundberg and Lee 2017) on deleted words, through Captum."""

from typing import Any

import numpy as np
from captum.attr import KernelShap

from attriflow.methods.baselines.surrogate import fit_surrogate
from attriflow.methods.examples import TextExample
from attriflow.methods.explanation import Scores


def explain(clf: Any, example: TextExample, *, rng: np.random.Generator, budget: int) -> Scores:
    return fit_surrogate(KernelShap, example, rng, budget)
