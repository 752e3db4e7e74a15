"""A data set's answers: which method is best, which methods beat the controls, and at what cost in time.

The controls are methods that never read the model, such as random scores.
"""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from attriflow.analysis.conclusions import Conclusion, Result
from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.analysis.wording import listed, with_interval
from attriflow.declarations.metric import SECONDS
from attriflow.methods.registry import CONTROLS
from attriflow.report import figures as draw
from attriflow.report.blocks import Grid, View, dataset_grid
from attriflow.report.content import Content
from attriflow.report.figures import Figures, Picture
from attriflow.report.overview import Overview
from attriflow.report.paper_tables import latex_path
from attriflow.report.sentences import controls_sentence, flag_lines, size_to_settle


def opening(content: Content, dataset: str, overviews: list[Overview], figures: Figures) -> View:
    """The HTML template's values for the start of a data set's section.

    They are each model's table of means and its warning flags, the plots of quality against time, the metrics that a
    method passes or fails, and how far the metrics agree on the order of the methods.
    """
    by_model = {table.model: table for table in overviews}
    return {
        "models": [
            {
                "name": content.shown(model),
                "table": by_model.get(model),
                "flags": flag_lines(content, dataset, model, for_page=True),
            }
            for model in content.models(dataset)
        ],
        "costs": list(_cost_plots(content, dataset, figures)),
        "checks": [_check_table(content, dataset, metric) for metric in content.metrics_in_roles(dataset, "check")],
        "ranks": dataset_grid(content, "method_ranks", dataset),
        "agreement": dataset_grid(content, "metric_agreement", dataset),
    }


def answer(content: Content, dataset: str, metric: str, figures: Figures) -> View:
    """The HTML template's values for one metric: which method is best, and which beat the controls by how much.

    They are each model's conclusion, each method's difference from the controls on each model, and the plots.
    """
    verdicts = content.rows("verdicts", dataset=dataset, metric=metric)
    models = content.models(dataset)
    leads: dict[str, dict[str, str]] = {}
    for _, row in verdicts.sort_values("lead", ascending=False, kind="stable").iterrows():
        lead = with_interval(row["lead"], row["ci_low"], row["ci_high"])
        leads.setdefault(row["method"], {})[row["model"]] = f"{lead}: {_verdict_in_words(row)}"
    return {
        "metric": content.metric_shown(dataset, metric),
        "description": content.metrics[dataset][metric].description,
        "direction": content.metrics[dataset][metric].direction,
        "top_share": _top_share(content, dataset, metric),
        "conclusions": {model: content.conclusion(dataset, model, metric) for model in models},
        "sentence": controls_sentence(content, dataset, metric),
        "grid": Grid(
            f"{content.shown(dataset)}: each method's lead over the stronger control, by "
            f"{content.metric_shown(dataset, metric)}, with a 95% interval",
            ["method", *map(content.shown, models)],
            [
                [content.shown(method), *(cells.get(model, "\u2013") for model in models)]
                for method, cells in leads.items()
            ],
            "verdicts.csv",
        ),
        "pictures": list(_interval_plots(content, dataset, metric, figures)),
    }


def _top_share(content: Content, dataset: str, metric: str) -> str:
    """A sentence on how much of an input the metric takes as its top, or "" if it takes a number of units or none."""
    jobs = content.finished.select("evaluate", dataset=dataset)
    spec = next((job.provenance.spec for job in jobs if metric in job.read("notes.json")["metrics"]), None)
    fractions = spec and (spec["evaluation"] | spec["options"]).get("fractions")
    if not isinstance(fractions, list) or content.metrics[dataset][metric].k_in(metric):
        return ""
    shares = listed([f"{100 * share:g}%" for share in fractions])
    return f"The top is the {shares} with the highest scores{', taken in turn' if len(fractions) > 1 else ''}."


def other_metrics_table(content: Content, dataset: str) -> Grid:
    """The best method on each model, and how sure that is, by each metric that gets a figure, but for the main one."""
    models = content.models(dataset)
    rows = []
    for metric in content.headline_metrics(dataset)[1:]:
        cells = [_in_brief(content, content.conclusion(dataset, model, metric)) for model in models]
        rows.append([content.metric_shown(dataset, metric), *cells])
    header = ["Metric", *map(content.shown, models)]
    return Grid(f"{content.shown(dataset)}: the method with the best mean by each other metric", header, rows)


def _in_brief(content: Content, conclusion: Conclusion) -> str:
    if not conclusion.best:
        return conclusion.result
    outcome = (
        "no win over the controls" if conclusion.result is Result.NOT_ABOVE_CONTROLS else conclusion.result.lower()
    )
    return f"{listed([content.shown(method) for method in conclusion.best])} ({outcome})"


def _verdict_in_words(row: pd.Series) -> str:
    """What a row of `verdicts.csv` says of a method's lead over the controls."""
    if row["verdict"] == NO_VERDICT:
        return f"no verdict ({row['flag']})"
    if row["verdict"] == "unclear":
        return f"within noise; to settle: {size_to_settle(row)}"
    return "beats the controls" if row["verdict"] == "beats" else "loses to a control"


def _interval_plots(content: Content, dataset: str, metric: str, figures: Figures) -> Iterator[Picture]:
    """For each model, a plot of the methods' means and intervals. All the plots share one scale."""
    declared = content.metrics[dataset][metric]
    rows = content.means(dataset=dataset, metric=metric)
    for model in content.models(dataset):
        model_rows = _with_flags(content, rows[rows["model"] == model])
        axes = draw.plot_means(
            model_rows,
            metric,
            content.metric_shown(dataset, metric),
            declared.direction,
            title=content.shown(model),
            shown=content.shown,
            flagged=set(model_rows[model_rows["is_flagged"]]["method"]),
            limits=draw.value_range(rows),
        )
        picture = figures.save(axes, dataset, model, metric, note=content.figure_note(dataset, model))
        yield replace(picture, alt=f"Each method's mean and 95% interval on {content.shown(model)}")


def _with_flags(content: Content, means: pd.DataFrame) -> pd.DataFrame:
    """Rows of `summary.csv` with two more columns: the method's display `name`, and `is_flagged` if it is untrusted."""
    keys = ["dataset", "model", "metric", "method"]
    rows = means.merge(content.tables["verdicts"][[*keys, "verdict"]], "left", keys)
    # A control has no verdict that would show its flag.
    has_flag = [content.is_flagged(row.dataset, row.model, row.method, "main", row.metric) for row in rows.itertuples()]
    is_flagged = (rows["verdict"] == NO_VERDICT) | pd.Series(has_flag, rows.index, bool)
    return rows.assign(is_flagged=is_flagged, name=rows["method"].map(content.shown))


def _cost_plots(content: Content, dataset: str, figures: Figures) -> Iterator[Picture]:
    """For each model, a plot of each method's mean on the main metric against its running time per example."""
    metric = content.main_metric(dataset)
    if metric is None:
        return
    label = f"{content.metric_shown(dataset, metric)} ({content.metrics[dataset][metric].direction} is better)"
    for model in content.models(dataset):
        seconds = content.means(dataset=dataset, model=model, metric=SECONDS.name).set_index("method")["mean"]
        rows = _with_flags(content, content.means(dataset=dataset, model=model, metric=metric))
        rows = rows.assign(seconds=rows["method"].map(seconds)).dropna(subset="seconds")  # Stored scores have no time.
        if not rows["method"].isin(CONTROLS).all():
            axes = draw.plot_quality_and_cost(content.shown(model), rows, label)
            yield figures.save(axes, dataset, model, "cost", note=content.figure_note(dataset, model))


def _check_table(content: Content, dataset: str, metric: str) -> View:
    """The HTML template's values for a pass-or-fail metric: each method's mean on each model, and whether it passes."""
    declared = content.metrics[dataset][metric]
    models = content.models(dataset)
    cells: dict[str, dict[str, str]] = {}
    for row in content.means(dataset=dataset, metric=metric).itertuples():
        is_flagged = content.is_flagged(dataset, row.model, row.method, "main", metric)
        outcome = NO_VERDICT if is_flagged else declared.outcome(row.ci_low, row.ci_high)
        cells.setdefault(row.method, {})[row.model] = f"{with_interval(row.mean, row.ci_low, row.ci_high)} {outcome}"
    rows = [
        [content.shown(method), *(by_model.get(model, "\u2013") for model in models)]
        for method, by_model in cells.items()
    ]
    description = f"{declared.description} {declared.passing_rule}"
    return {
        "name": declared.label,
        "description": description,
        "grid": Grid("", ["method", *map(content.shown, models)], rows, "summary.csv", latex_path(dataset, metric)),
    }
