"""The top of the report: for each data set the answer, the overviews, and quality against cost."""

from collections.abc import Iterator

import pandas as pd

from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.declarations.metric import SECONDS
from attriflow.methods.registry import CONTROLS
from attriflow.report import figures as draw
from attriflow.report.blocks import Grid, View
from attriflow.report.content import Content, with_interval
from attriflow.report.figures import Figures, Picture
from attriflow.report.overview import Overview
from attriflow.report.ranking import advice, answer_sentence, flag_lines
from attriflow.report.robustness import marks
from attriflow.report.symbols import symbol_of


def opening(content: Content, dataset: str, overviews: list[Overview], figures: Figures) -> View:
    by_model = {one.model: one for one in overviews}
    return {
        "models": [
            {"name": content.shown(model), "table": by_model.get(model), "flags": flag_lines(content, dataset, model)}
            for model in content.models(dataset)
        ],
        "costs": list(_costs(content, dataset, figures)),
        "checks": [_check(content, dataset, metric) for metric in content.named(dataset, "check")],
        "ranks": own_grid(content, "method_ranks", dataset),
        "agreement": own_grid(content, "metric_agreement", dataset),
    }


def own_grid(content: Content, table: str, dataset: str) -> Grid:
    return Grid.of(content.displayed(content.rows(table, dataset=dataset).drop(columns="dataset"), dataset))


def answer(content: Content, dataset: str, metric: str, figures: Figures) -> View:
    verdicts, models = content.rows("verdicts", dataset=dataset, metric=metric), content.models(dataset)
    leads: dict[str, dict[str, View]] = {}
    stands = {model: marks(content, dataset, model, metric, "verdict") for model in models}
    for _, row in verdicts.sort_values("lead", ascending=False, kind="stable").iterrows():
        note = {"unclear": f"to settle: {advice(row)}", NO_VERDICT: f"no verdict: {row['flag']}"}.get(row["verdict"])
        lead = with_interval(row["lead"], row["ci_low"], row["ci_high"])
        cell = {"lead": lead, "verdict": row["verdict"], "note": note, "mark": stands[row["model"]].get(row["method"])}
        cell["symbol"] = symbol_of(row["verdict"], row["holds_for"])
        leads.setdefault(row["method"], {})[row["model"]] = cell
    return {
        "metric": content.metric_shown(dataset, metric),
        "about": content.metrics[dataset][metric].description,
        "sentence": answer_sentence(content, dataset, metric),
        "rows": [(content.shown(method), [own.get(model) for model in models]) for method, own in leads.items()],
        "pictures": list(_interval_plots(content, dataset, metric, figures)),
    }


def _interval_plots(content: Content, dataset: str, metric: str, figures: Figures) -> Iterator[Picture]:
    declared, rows = content.metrics[dataset][metric], content.means(dataset=dataset, metric=metric)
    ends = rows[["mean", "ci_low", "ci_high"]]
    limits = (ends.min().min(), ends.max().max())
    for model in content.models(dataset):
        own = _with_flags(content, rows[rows["model"] == model])
        label = content.metric_shown(dataset, metric)
        axes = draw.intervals(content.shown(model), own, label, declared.direction, limits)
        yield figures.save(axes, dataset, model, metric, note=content.figure_note(dataset, model))


def _with_flags(content: Content, means: pd.DataFrame) -> pd.DataFrame:
    place = ["dataset", "model", "metric", "method"]
    rows = means.merge(content.tables["verdicts"][[*place, "verdict"]], "left", place)
    # Controls have no verdict to read it from.
    checked = [content.is_flagged(row.dataset, row.model, row.method, "main", row.metric) for row in rows.itertuples()]
    is_flagged = (rows["verdict"] == NO_VERDICT) | pd.Series(checked, rows.index, bool)
    return rows.assign(is_flagged=is_flagged, name=rows["method"].map(content.shown))


def _costs(content: Content, dataset: str, figures: Figures) -> Iterator[Picture]:
    for metric in content.headline_metrics(dataset)[:1]:
        declared = content.metrics[dataset][metric]
        for model in content.models(dataset):
            at = {"dataset": dataset, "model": model}
            seconds = content.means(**at, metric=SECONDS.name).set_index("method")["mean"]
            rows = _with_flags(content, content.means(**at, metric=metric))
            if not rows["method"].isin(CONTROLS).all():
                rows = rows.assign(seconds=rows["method"].map(seconds))
                label = f"{content.metric_shown(dataset, metric)} ({declared.direction} is better)"
                axes = draw.quality_and_cost(content.shown(model), rows, label)
                yield figures.save(axes, dataset, model, "cost", note=content.figure_note(dataset, model))


def _check(content: Content, dataset: str, metric: str) -> View:
    declared, models = content.metrics[dataset][metric], content.models(dataset)
    cells: dict[str, dict[str, str]] = {}
    for row in content.means(dataset=dataset, metric=metric).itertuples():
        is_flagged = content.is_flagged(dataset, row.model, row.method, "main", metric)
        outcome = NO_VERDICT if is_flagged else declared.outcome(row.ci_low, row.ci_high)
        cells.setdefault(row.method, {})[row.model] = f"{with_interval(row.mean, row.ci_low, row.ci_high)} {outcome}"
    rows = [[content.shown(method), *(own.get(model, "\u2013") for model in models)] for method, own in cells.items()]
    about = f"{declared.description} {declared.passing_rule}"
    return {"name": declared.label, "about": about, "grid": Grid("", ["method", *map(content.shown, models)], rows)}
