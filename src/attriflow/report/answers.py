"""The start of a data set's section of the report: which methods beat the controls, and at what cost in time.

The controls are methods that never read the model, such as random scores.
"""

from collections.abc import Iterator

import pandas as pd

from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.declarations.metric import SECONDS
from attriflow.methods.registry import CONTROLS
from attriflow.report import figures as draw
from attriflow.report.blocks import Grid, View, dataset_grid
from attriflow.report.content import Content, with_interval
from attriflow.report.figures import Figures, Picture
from attriflow.report.overview import Overview
from attriflow.report.robustness import marks_by_method
from attriflow.report.sentences import answer_sentence, flag_lines, size_to_settle
from attriflow.report.symbols import symbol_of


def opening(content: Content, dataset: str, overviews: list[Overview], figures: Figures) -> View:
    """The HTML template's values for the start of a data set's section.

    They are each model's table of means and its warning flags, the plots of quality against time, the metrics that a
    method passes or fails, and how far the metrics agree on the order of the methods.
    """
    by_model = {table.model: table for table in overviews}
    return {
        "models": [
            {"name": content.shown(model), "table": by_model.get(model), "flags": flag_lines(content, dataset, model)}
            for model in content.models(dataset)
        ],
        "costs": list(_cost_plots(content, dataset, figures)),
        "checks": [_check_table(content, dataset, metric) for metric in content.metrics_in_roles(dataset, "check")],
        "ranks": dataset_grid(content, "method_ranks", dataset),
        "agreement": dataset_grid(content, "metric_agreement", dataset),
    }


def answer(content: Content, dataset: str, metric: str, figures: Figures) -> View:
    """The HTML template's values for one metric: who beats the controls (such as random scores), and by how much.

    They are a sentence, each method's difference from the controls on each model, and the plots.
    """
    verdicts = content.rows("verdicts", dataset=dataset, metric=metric)
    models = content.models(dataset)
    leads: dict[str, dict[str, View]] = {}
    marks = {model: marks_by_method(content, dataset, model, metric, "verdict") for model in models}
    for _, row in verdicts.sort_values("lead", ascending=False, kind="stable").iterrows():
        note = {"unclear": f"to settle: {size_to_settle(row)}", NO_VERDICT: f"no verdict: {row['flag']}"}.get(
            row["verdict"]
        )
        lead = with_interval(row["lead"], row["ci_low"], row["ci_high"])
        cell = {"lead": lead, "verdict": row["verdict"], "note": note, "mark": marks[row["model"]].get(row["method"])}
        cell["symbol"] = symbol_of(row["verdict"], row["holds_for"])
        leads.setdefault(row["method"], {})[row["model"]] = cell
    return {
        "metric": content.metric_shown(dataset, metric),
        "description": content.metrics[dataset][metric].description,
        "sentence": answer_sentence(content, dataset, metric),
        "rows": [(content.shown(method), [cells.get(model) for model in models]) for method, cells in leads.items()],
        "pictures": list(_interval_plots(content, dataset, metric, figures)),
    }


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
        yield figures.save(axes, dataset, model, metric, note=content.figure_note(dataset, model))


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
        if not rows["method"].isin(CONTROLS).all():
            rows = rows.assign(seconds=rows["method"].map(seconds))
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
        "grid": Grid("", ["method", *map(content.shown, models)], rows),
    }
