"""ContextCite (Cohen-Wang et al. 2024): a sparse linear model of the log-odds when random pieces of text are deleted.

Read against `MadryLab/context-cite`: `solver.py`, `utils.py`. The Lasso and the log-odds are theirs. Our masks are
drawn anew for each input, and our Lasso may take more iterations.
"""

import numpy as np
from sklearn.linear_model import Lasso
from sklearn.preprocessing import StandardScaler

from attriflow.methods.examples import Model, TextExample
from attriflow.methods.explanation import Scores

_MAX_LOG_PROBABILITY = -1e-15
"""The cap on a log-probability, just below 0. A probability of exactly 1 would have infinite log-odds."""


def explain(clf: Model, example: TextExample, *, rng: np.random.Generator, masks: int, alpha: float) -> Scores:
    kept = rng.random((masks, len(example.words))) < 0.5
    inputs = [example.keeping(np.flatnonzero(row).tolist()) for row in kept]
    outputs, log_p = example.measure(inputs)
    if clf.kind.has_probability:
        log_p = np.minimum(log_p, _MAX_LOG_PROBABILITY)
        values = log_p - np.log(-np.expm1(log_p))
        # The Lasso fits the log-odds per token, so that one penalty suits responses of any length.
        scale = float(example.explained_tokens)
    else:
        values = outputs
        # The penalty is meant for log-odds, and would erase a cosine's small changes unless they are scaled up.
        scale = float(outputs.std()) or 1.0
    scaler = StandardScaler().fit(kept)
    lasso = Lasso(alpha, max_iter=10_000).fit(scaler.transform(kept), values / scale)
    return Scores(lasso.coef_ / scaler.scale_ * scale, details={"queries": len(set(inputs))})
