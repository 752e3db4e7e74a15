"""Published tables, each figure beside ours and beside the random control."""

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


class Measured(NamedTuple):
    """A row of the summary."""

    model: str
    method: str
    metric: str
    mean: float
    ci_low: float
    ci_high: float


def dmdintel_tables() -> pd.DataFrame:
    """One row for each published figure."""
    with (files("attriflow.analysis") / "dmdintel_tables.csv").open(encoding="utf-8") as stream:
        wide = pd.read_csv(stream, comment="#")
    place = ["source", "label", "k", "model", "method"]
    return wide.melt(place, var_name="quantity", value_name="published").dropna()


def beside_ours(
    summary: pd.DataFrame, subjects: Subjects, labels: dict[str, list[str]], values: Sequence[Table] = ()
) -> pd.DataFrame:
    """DMDIntel's are for its data sets, if the study has it. Ours stay empty for a model that the study lacks."""
    rows = list(linguistic.beside_ours(values, subjects))
    if "dmdintel" in subjects.methods.values():
        tables, mains = dmdintel_tables(), summary[summary["variant"] == "main"]
        for dataset, measured in mains.groupby("dataset"):
            # The paper's agreement is with rankings, so that with marks does not belong beside it.
            rankings = {name.partition("/")[2] for name in measured["metric"] if name.startswith("rbo_at_")}
            measured = measured.loc[[name.partition("/")[2] in ("", *rankings) for name in measured["metric"]]]
            by_class: dict[str, list[Measured]] = defaultdict(list)
            for label, *row in measured[["class", *Measured._fields]].itertuples(index=False):
                by_class[label].append(Measured(*row))
            for figure in tables[tables["source"] == subjects.sources[dataset]].itertuples():
                label = labels[dataset][figure.label]
                stated = (dataset, label, figure.model, figure.method, figure.quantity, figure.published)
                metric = re.compile(_OUR_METRICS[figure.quantity].format(k=figure.k))
                own = [row for row in by_class[label] if metric.fullmatch(row.metric)]
                found = list(_ours(own, figure.model, figure.method, subjects))
                rows += [(*stated, *ours) for ours in found or [(None,) * 6]]
    return pd.DataFrame(rows, columns=COLUMNS)


def _ours(rows: list[Measured], model: str, method: str, subjects: Subjects) -> Iterator[tuple[object, ...]]:
    control = {(row.model, row.metric): row.mean for row in rows if row.method == "random"}
    for row in rows:
        as_published = subjects.whole_and_tuned is None or row.model in subjects.whole_and_tuned
        if subjects.methods[row.method] == method and model in subjects.model_ids[row.model] and as_published:
            yield row.model, row.metric, row.mean, row.ci_low, row.ci_high, control.get((row.model, row.metric))
