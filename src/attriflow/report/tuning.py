"""What tuning tried on validation examples, and what it chose: the report's panels, and the set-up's sentences."""

from collections.abc import Iterator

import pandas as pd

from attriflow.analysis.wording import listed, number, plural
from attriflow.report.blocks import Grid, Panel
from attriflow.report.content import Content

_NOTE = (
    "Each candidate's mean on validation examples, by which one was chosen for each model and seed. No test example "
    "had a say. Where a candidate's value is undefined, that of random scores counts in its place."
)


def panels(content: Content, dataset: str) -> Iterator[Panel]:
    """Yield a panel for each method that was tuned on this data set, with every candidate's mean."""
    for method, metric, rows in _by_method(content, dataset):
        body = [
            [
                *(content.shown(row.model), str(row.seed), row.options, number(row.value)),
                *(
                    str(row.n_examples),
                    str(row.n_as_random),
                    "chosen" if row.chosen else "could not be scored" * pd.isna(row.value),
                ),
            ]
            for row in rows.itertuples()
        ]
        header = ["model", "seed", "candidate", metric, "examples", "as random", ""]
        yield Panel(f"Tuning of {method}", _NOTE, table=Grid("", header, body))


def sentences(content: Content, dataset: str) -> Iterator[str]:
    """Yield a sentence for each method that was tuned on this data set, on what was tried and what was chosen."""
    for method, metric, rows in _by_method(content, dataset):
        winners, choices = rows[rows["chosen"]], []
        for (model, options), runs in winners.groupby(["model", "options"], sort=False):
            seeds = [str(seed) for seed in runs["seed"]]
            is_for_every_seed = len(runs) == (winners["model"] == model).sum()
            under = "" if is_for_every_seed else f" under the {plural('seed', len(seeds))} {listed(seeds)}"
            choices.append(f"({options}) on {content.shown(model)}{under}")
        has_value = rows["value"].notna()
        tried = listed([f"({options})" for options in rows[has_value]["options"].unique()])
        failures = rows[~has_value & rows["options"].isin(rows[has_value]["options"])]
        failed = [f"({row.options}) on {content.shown(row.model)}" for row in failures.itertuples()]
        counts = " to ".join(map(str, sorted({winners["n_examples"].min(), winners["n_examples"].max()})))
        yield (
            f"For {method} we try {tried}, and choose by {metric} on {counts} validation examples. "
            f"That gives {listed(choices)}."
            + (f" We could not score {listed(list(dict.fromkeys(failed)))}." if failed else "")
        )


def _by_method(content: Content, dataset: str) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each tuned method's display name, the name of the metric that it was tuned by, and its rows of `tuning.csv`."""
    if "tuning" not in content.tables:  # An earlier release made the tables.
        return
    for (method, metric), rows in content.rows("tuning", dataset=dataset).groupby(["method", "metric"], sort=False):
        declared = content.metrics[dataset].get(metric)
        label = content.study.display_names.get(metric) or (declared.label_of(metric) if declared else metric)
        yield content.study.shown(method), label, rows
