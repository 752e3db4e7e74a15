"""The report's ablations on a data set, by its main metric. Each is compared with the setting chosen beforehand.

They come from variants (a method run again with other options) and sweeps (several values of one setting).
"""

import textwrap
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from attriflow.analysis.tables import THESE_MODELS_ONLY
from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.analysis.wording import number, with_interval
from attriflow.methods.registry import CONTROLS
from attriflow.report import typesetting as tex
from attriflow.report.blocks import Grid, Panel
from attriflow.report.content import Content
from attriflow.report.figures import Figures, file_name, new_axes, shortened
from attriflow.report.paper_tables import latex_path
from attriflow.views.latex import breakable

_HEADER = ["Model", "Method", "Setting", "Mean", "Difference", "Verdict"]
_VARIANT_VERDICTS = {"a": "worse", "b": "better", "undecided": "unclear"}
"""The verdict on a method with other options, by the column `better` of `comparisons.csv`. There `a` is the method with
its own options, and `b` with the other ones."""
_SWEEP_NOTE = (
    "Means with 95% intervals. Each value is set against the first, paired by example and seed, with Holm's correction "
    "over the values. These are test examples, so a value that is picked here is tuned on them. "
    "Hollow points are flagged. sweeps.csv has every metric."
)


def section(content: Content, dataset: str, tables: Path) -> Grid | None:
    """The table of a data set's ablations: methods with other options, and settings swept over several values.

    Its LaTeX is written into the folder `tables`. With no ablations or no main metric, it writes nothing and returns
    None.
    """
    metric = content.main_metric(dataset)
    if metric is None:
        return None
    rows = [*_variant_rows(content, dataset, metric), *_sweep_rows(content, dataset, metric)]
    if not rows:
        return None
    direction = content.metrics[dataset][metric].direction
    caption = (
        f"Ablations on {content.shown(dataset)}: {content.metric_shown(dataset, metric)}, where {direction} is "
        "better. Each setting less the first of its group, paired, with a 95% interval. Verdicts have Holm's "
        f"correction within a sweep, or over all variants in the main table's metric.{content.caveats(dataset)}"
    )
    has_sweeps = len(content.rows("sweeps", dataset=dataset)) > 0
    grid = Grid(
        caption, _HEADER, rows, "sweeps.csv" if has_sweeps else "comparisons.csv", latex_path(dataset, "ablations")
    )
    latex = tex.plain_table(grid, breakable(caption), tex.table_label(dataset, "ablations"))
    (tables / f"{file_name(dataset, 'ablations')}.tex").write_text(latex, "utf-8")
    return grid


def _variant_rows(content: Content, dataset: str, metric: str) -> Iterator[list[str]]:
    summary = content.rows("summary", dataset=dataset, metric=metric, **{"class": "all"})
    means = summary.set_index(["model", "method", "variant"])["mean"]
    pairs = content.rows("comparisons", dataset=dataset, metric=metric).query("variant_b != 'main'")
    for (model, method), method_pairs in pairs.groupby(["model", "method_a"], sort=False):
        yield [content.shown(model), content.shown(method), "main", number(means[model, method, "main"]), "", ""]
        for row in method_pairs.itertuples():
            difference = with_interval(-row.difference, -row.ci_high, -row.ci_low)
            verdict = NO_VERDICT if pd.notna(row.flag) else _VARIANT_VERDICTS[row.better]
            yield ["", "", row.variant_b, number(means[model, method, row.variant_b]), difference, verdict]


def _sweep_rows(content: Content, dataset: str, metric: str) -> Iterator[list[str]]:
    for row in content.rows("sweeps", dataset=dataset, metric=metric).itertuples():
        setting, mean = f"{row.setting}: {row.value}", number(row.mean)
        if pd.isna(row.against):
            yield [content.shown(row.model), content.shown(row.method), setting, mean, "", ""]
        else:
            difference = with_interval(row.difference, row.difference_low, row.difference_high)
            yield ["", "", setting, mean, difference, row.verdict]


def sweep_panels(content: Content, dataset: str, figures: Figures) -> Iterator[Panel]:
    """Yield a report panel for each setting that is swept over several values, with a plot and paired comparisons."""
    metric = content.main_metric(dataset)
    if metric is None:
        return
    all_rows = content.rows("sweeps", dataset=dataset, metric=metric)
    # A swept model gets a line for each method, and a swept method a line for each model.
    for swept, line_column in (("model", "method"), ("method", "model")):
        for name, rows in all_rows[all_rows["swept"] == swept].groupby(swept, sort=False):
            title = content.shown(str(name))
            axes = _plot_sweep(title, rows, rows[line_column].map(content.shown), content.metric_shown(dataset, metric))
            note = content.figure_note(dataset) if (rows["holds_for"] == THESE_MODELS_ONLY).any() else ""
            yield Panel(
                title=f"Sweep of {title}: {rows['setting'].iloc[0]}",
                note=_SWEEP_NOTE + content.caveats(dataset),
                pictures=[figures.save(axes, dataset, swept, str(name), "sweep", note=note)],
                table=_sweep_grid(content.with_display_names(rows, dataset), line_column),
            )


def _plot_sweep(title: str, rows: pd.DataFrame, line_names: pd.Series, ylabel: str) -> Axes:
    """Plot the means against the swept setting's values, drawn evenly spaced. `line_names` names each row's line."""
    axes = new_axes(title, rows["setting"].iloc[0], ylabel)
    values = list(rows["value"].unique())
    if pd.to_numeric(rows["value"], errors="coerce").notna().all():
        values.sort(key=float)
    rows = rows.assign(name=line_names, x=rows["value"].map(values.index)).sort_values("x", kind="stable")
    groups = rows.groupby("name", sort=False)
    for shift, (name, points) in zip(np.linspace(-0.15, 0.15, len(groups) + 2)[1:], groups, strict=False):
        x = points["x"] + shift
        style = ":" if points["method"].isin(CONTROLS).all() else "-"
        label = textwrap.fill(shortened(str(name), 60), 22)
        (line,) = axes.plot(x, points["mean"], linestyle=style, linewidth=1, label=label)
        axes.vlines(x, points["ci_low"], points["ci_high"], color=line.get_color(), linewidth=1)
        faces = ["white" if pd.notna(flag) else line.get_color() for flag in points["flag"]]
        axes.scatter(x, points["mean"], s=16, c=faces, edgecolors=line.get_color(), zorder=3)
    axes.set_xticks(range(len(values)), values, fontsize=8 if len(values) < 7 else 6)
    axes.set_position((0.15, 0.17, 0.47, 0.72))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1.2, fontsize=7)
    return axes


def _sweep_grid(rows: pd.DataFrame, line_column: str) -> Grid:
    table = rows[[line_column, "value"]].assign(
        mean=list(map(with_interval, rows["mean"], rows["ci_low"], rows["ci_high"])),
        minus_the_first=list(map(with_interval, rows["difference"], rows["difference_low"], rows["difference_high"])),
        verdict=rows["verdict"].fillna(""),
        flag=rows["flag"].fillna(rows["why_no_verdict"]).fillna(""),
    )
    return Grid.from_frame(table, csv="sweeps.csv")
