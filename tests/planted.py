"""Tables of values with a known truth."""

from functools import cache

import numpy as np

from attriflow.analysis.tables import Table
from attriflow.declarations.metric import Metric


def declared(name="score", direction="higher", **fields):
    """A metric's declaration, with only what the statistics need."""
    return Metric(name=name, label=name, direction=direction, description="", **fields)


def table(values, metric="score", model="m", missing=None, clusters=None, **fields):
    """A table from `values`, which holds (seeds, examples) for each method, or for each method and variant.

    `missing` names, by method, a seed whose job has not run. `fields` go to the metric's declaration.
    """
    cells = {key if isinstance(key, tuple) else (key, "main"): np.array(rows, float) for key, rows in values.items()}
    seeds, examples = next(iter(cells.values())).shape
    scored = {key: np.ones(rows.shape, bool) for key, rows in cells.items()}
    for method, seed in (missing or {}).items():
        scored[method, "main"][seed] = False
    labels, ids = np.full(examples, "a"), _example_ids(examples)
    return Table(
        "d", model, metric, declared(metric, **fields), cells, scored, labels, ids, [*range(seeds)], examples, clusters
    )


@cache
def _example_ids(count):
    ids = np.array([f"e{n}" for n in range(count)])
    ids.flags.writeable = False  # Many tables share them.
    return ids


def noisy(rng, means, seeds=1, examples=40, seed_sd=0.0, noise=1.0):
    """Random values (seeds, examples) around each method's mean.

    An example's difficulty is the same for all methods, and each method has its own effects of seed and example.
    """
    difficulty = 3 * rng.normal(size=examples)
    return {
        name: mean
        + difficulty
        + seed_sd * rng.normal(size=(seeds, 1))
        + noise * (rng.normal(size=examples) + rng.normal(size=(seeds, examples))) / 2**0.5
        for name, mean in means.items()
    }
