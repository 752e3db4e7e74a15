"""`summary.csv`: each method's mean on each metric, with its interval."""

import numpy as np
import pandas as pd

from attriflow.analysis.intervals import estimate
from attriflow.analysis.tables import MOST_CLASSES, Table

SUMMARY_COLUMNS = [
    *("dataset", "model", "method", "variant", "class", "metric", "mean", "ci_low", "ci_high"),
    *("seed_sd", "n_examples", "n_seeds", "n_undefined", "n_as_random", "n_clusters"),
]


def summarise(tables: list[Table]) -> pd.DataFrame:
    """The rows of `summary.csv`: each method's mean and interval over all examples, and for each class.

    There are no rows by class with more than 20 classes, or fewer than two examples a class on average.
    """
    rows = []
    for table in tables:
        names = sorted(set(table.labels))
        classes = [("all", np.ones(len(table.labels), bool))]
        # With few examples a class, as in ImageNet, rows by class would say nothing.
        if len(names) <= min(MOST_CLASSES, len(table.labels) / 2):
            classes += [(f"{name} (label)" if name == "all" else name, table.labels == name) for name in names]
        for key, cells in table.cells.items():
            for name, chosen in classes:
                average = estimate(cells[:, chosen], table.declared.range, clusters=table.clusters_of(chosen))
                as_random = int(table.as_random[key][:, chosen].sum()) if key in table.as_random else 0
                undefined = int((table.scored[key] & np.isnan(cells))[:, chosen].sum()) + as_random
                numbers = (
                    average.mean,
                    average.low,
                    average.high,
                    average.seed_sd,
                    average.n_examples,
                    average.n_seeds,
                )
                counts = undefined, as_random, average.n_clusters
                rows.append((table.dataset, table.model, *key, name, table.metric, *numbers, *counts))
    return pd.DataFrame(rows, columns=SUMMARY_COLUMNS)
