"""ContextCite (Cohen-Wang et al. 2024): a sparse linear model of the log-odds when random units are deleted."""

import numpy as np
from sklearn.linear_model import Lasso
from sklearn.preprocessing import StandardScaler

from attriflow.methods.examples import Model, ResponseExample, TextExample
from attriflow.methods.explanation import Scores

_CERTAIN = -1e-15
"""The highest log-probability that has finite odds."""


def explain(clf: Model, example: TextExample, *, rng: np.random.Generator, masks: int, alpha: float) -> Scores:
    kept = rng.random((masks, len(example.words))) < 0.5
    inputs = [example.keeping(np.flatnonzero(row).tolist()) for row in kept]
    log_p = np.minimum(example.measure(inputs)[1], _CERTAIN)
    log_odds = log_p - np.log(-np.expm1(log_p))
    # Per token, so that one penalty suits responses of any length.
    tokens = example.explained.explained if isinstance(example, ResponseExample) else 1
    scaler = StandardScaler().fit(kept)
    lasso = Lasso(alpha, max_iter=10_000).fit(scaler.transform(kept), log_odds / tokens)
    return Scores(lasso.coef_ / scaler.scale_ * tokens, details={"queries": len(set(inputs))})
