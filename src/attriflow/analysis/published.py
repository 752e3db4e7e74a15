"""The rows of `published.csv`: each number from a paper's tables, beside ours and that of random scores."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import NamedTuple

import pandas as pd

from attriflow.analysis import linguistic
from attriflow.analysis.papers import Subjects
from attriflow.analysis.tables import Table

COLUMNS = [
    *("dataset", "class", "published_model", "method", "quantity", "published"),
    *("model", "metric", "ours", "ci_low", "ci_high", "random"),
]
_OUR_METRICS = {
    "matched": "matched_at_{k}/.*",
    "rbo": "rbo_at_{k}/.*",
    # The paper does not say whether it drops stop words before its cut or after.
    "recall": "recall(_cut_first)?_at_{k}/.*",
    "accuracy_drop": "accuracy_drop_at_{k}",
}
"""For each quantity in DMDIntel's tables, a pattern for the names of our metrics that measure it."""

PUBLISHED_EXAMPLES = {
    **{("dmdintel", source): 1000 for source in ("amazon_polarity", "hatexplain", "fakeddit")},
    ("omenn", "funnybirds"): 500,
    ("slalom", "imdb"): 100,
}
"""How many test examples a paper's figures rest on, by the paper and the data source, where we know that."""


class _SummaryRow(NamedTuple):
    """The columns of `summary.csv` that are shown beside a number from a paper."""

    model: str
    method: str
    metric: str
    mean: float
    ci_low: float
    ci_high: float


def dmdintel_tables() -> pd.DataFrame:
    """The numbers in the DMDIntel paper's tables, one to a row."""
    with (files("attriflow.analysis") / "dmdintel_tables.csv").open(encoding="utf-8") as stream:
        wide = pd.read_csv(stream, comment="#")
    place = ["source", "label", "k", "model", "method"]
    return wide.melt(place, var_name="quantity", value_name="published").dropna()


def beside_ours(
    summary: pd.DataFrame, subjects: Subjects, labels: dict[str, list[str]], tables: Sequence[Table] = ()
) -> pd.DataFrame:
    """The rows of `published.csv`: numbers from papers, each beside the study's own result.

    They are those of Ferrando et al. on BLiMP and IOI, and DMDIntel's if the study has that method. `labels` holds each
    data set's class names. Our columns stay empty for a paper's model that the study lacks.
    """
    rows = list(linguistic.beside_ours(tables, subjects))
    if "dmdintel" in subjects.methods.values():
        rows += _dmdintel_rows(summary, subjects, labels)
    return pd.DataFrame(rows, columns=COLUMNS)


def _dmdintel_rows(
    summary: pd.DataFrame, subjects: Subjects, labels: dict[str, list[str]]
) -> Iterator[tuple[object, ...]]:
    """Yield a row for each number that DMDIntel's paper gives on the study's data sets, and each matching result.

    A number that no result of ours matches gets one row, with our columns empty.
    """
    figures = dmdintel_tables()
    for dataset, results in summary[summary["variant"] == "main"].groupby("dataset"):
        # The paper's agreement is with rankings, so agreement with marks does not belong beside it.
        rankings = {name.partition("/")[2] for name in results["metric"] if name.startswith("rbo_at_")}
        by_class: dict[str, list[_SummaryRow]] = defaultdict(list)
        for label, *cells in results[["class", *_SummaryRow._fields]].itertuples(index=False):
            row = _SummaryRow(*cells)
            if row.metric.partition("/")[2] in ("", *rankings):
                by_class[label].append(row)
        for figure in figures[figures["source"] == subjects.sources[dataset]].itertuples():
            label = labels[dataset][figure.label]
            stated = (dataset, label, figure.model, figure.method, figure.quantity, figure.published)
            metric = re.compile(_OUR_METRICS[figure.quantity].format(k=figure.k))
            same_metric = [row for row in by_class[label] if metric.fullmatch(row.metric)]
            matches = list(_matching_results(same_metric, figure.model, figure.method, subjects))
            for ours in matches or [(None,) * 6]:
                yield *stated, *ours


def _matching_results(
    rows: list[_SummaryRow], model: str, method: str, subjects: Subjects
) -> Iterator[tuple[object, ...]]:
    """Yield our half of a row of `published.csv` for each of `rows` that has the paper's `model` and `method`."""
    control = {(row.model, row.metric): row.mean for row in rows if row.method == "random"}
    for row in rows:
        as_published = subjects.whole_and_tuned is None or row.model in subjects.whole_and_tuned
        if subjects.methods[row.method] == method and model in subjects.model_ids[row.model] and as_published:
            yield row.model, row.metric, row.mean, row.ci_low, row.ci_high, control.get((row.model, row.metric))
