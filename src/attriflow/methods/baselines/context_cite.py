"""ContextCite (Cohen-Wang et al. 2024): a sparse linear model of the log-odds when random units are deleted.

Read against `MadryLab/context-cite`: `solver.py`, `utils.py`. The Lasso and the log-odds are theirs. Our masks are
drawn anew for each input, and our Lasso may take more iterations.
"""

import numpy as np
from sklearn.linear_model import Lasso
from sklearn.preprocessing import StandardScaler

from attriflow.methods.examples import Model, TextExample
from attriflow.methods.explanation import Scores

_CERTAIN = -1e-15
"""The highest log-probability that has finite odds."""


def explain(clf: Model, example: TextExample, *, rng: np.random.Generator, masks: int, alpha: float) -> Scores:
    kept = rng.random((masks, len(example.words))) < 0.5
    inputs = [example.keeping(np.flatnonzero(row).tolist()) for row in kept]
    outputs, log_p = example.measure(inputs)
    if clf.kind.has_probability:
        log_p = np.minimum(log_p, _CERTAIN)
        # Per token, so that one penalty suits responses of any length.
        values, scale = log_p - np.log(-np.expm1(log_p)), float(example.explained_tokens)
    else:
        # The penalty is meant for log-odds, and would erase a cosine's small changes.
        values, scale = outputs, float(outputs.std()) or 1.0
    scaler = StandardScaler().fit(kept)
    lasso = Lasso(alpha, max_iter=10_000).fit(scaler.transform(kept), values / scale)
    return Scores(lasso.coef_ / scaler.scale_ * scale, details={"queries": len(set(inputs))})
