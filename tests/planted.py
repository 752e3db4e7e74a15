"""Tables of values with a known truth."""

import numpy as np

from attriflow.analysis.tables import Table
from attriflow.declarations.metric import Metric


def declared(name="score", direction="higher", **fields):
    return Metric(name=name, label=name, direction=direction, description="", **fields)


def table(values, metric="score", model="m", missing=None, clusters=None, **fields):
    """`values` holds (seeds, examples) for each method, or for each method and variant. `missing` seeds had no job."""
    cells = {key if isinstance(key, tuple) else (key, "main"): np.array(own, float) for key, own in values.items()}
    seeds, examples = next(iter(cells.values())).shape
    scored = {key: np.ones(own.shape, bool) for key, own in cells.items()}
    for method, seed in (missing or {}).items():
        scored[method, "main"][seed] = False
    labels, names = np.array(["a"] * examples), np.array([f"e{n}" for n in range(examples)])
    return Table(
        "d",
        model,
        metric,
        declared(metric, **fields),
        cells,
        scored,
        labels,
        names,
        [*range(seeds)],
        examples,
        clusters,
    )


def noisy(rng, means, seeds=1, examples=40, seed_sd=0.0, noise=1.0):
    """Examples differ alike for all methods, and each method has its own effects of seed and example."""
    difficulty = 3 * rng.normal(size=examples)
    return {
        name: mean
        + difficulty
        + seed_sd * rng.normal(size=(seeds, 1))
        + noise * (rng.normal(size=examples) + rng.normal(size=(seeds, examples))) / 2**0.5
        for name, mean in means.items()
    }
