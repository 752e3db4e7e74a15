"""Each sweep's plot and paired comparison, by the leading metric."""

import textwrap
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from attriflow.analysis.tables import THESE_MODELS_ONLY
from attriflow.methods.registry import CONTROLS
from attriflow.report.blocks import Grid, Panel
from attriflow.report.content import Content, with_interval
from attriflow.report.figures import Figures, new_axes, shortened

_NOTE = (
    "Means with 95% intervals. Each value is set against the first, paired by example and seed, with Holm's correction "
    "over the values. These are test examples, so a value that is picked here is tuned on them. "
    "Hollow points are flagged. sweeps.csv has every metric."
)


def panels(content: Content, dataset: str, figures: Figures) -> Iterator[Panel]:
    for metric in content.headline_metrics(dataset)[:1]:
        rows, label = content.rows("sweeps", dataset=dataset, metric=metric), content.metric_shown(dataset, metric)
        for kind, other in (("model", "method"), ("method", "model")):
            for name, own in rows[rows["swept"] == kind].groupby(kind, sort=False):
                axes = _plot(content.shown(str(name)), own, own[other].map(content.shown), label)
                note = content.figure_note(dataset) if (own["holds_for"] == THESE_MODELS_ONLY).any() else ""
                picture = figures.save(axes, dataset, kind, str(name), "sweep", note=note)
                title = f"Sweep of {content.shown(str(name))}: {own['setting'].iloc[0]}"
                yield Panel(
                    title, _NOTE + content.caveats(dataset), [picture], _table(content.displayed(own, dataset), other)
                )


def _plot(title: str, rows: pd.DataFrame, names: pd.Series, label: str) -> Axes:
    """One line for each name. Numbers stand in their order, evenly spaced."""
    axes, values = new_axes(title, rows["setting"].iloc[0], label), list(rows["value"].unique())
    if pd.to_numeric(rows["value"], errors="coerce").notna().all():
        values.sort(key=float)
    rows = rows.assign(name=names, at=rows["value"].map(values.index)).sort_values("at", kind="stable")
    groups = rows.groupby("name", sort=False)
    for shift, (name, own) in zip(np.linspace(-0.15, 0.15, len(groups) + 2)[1:], groups, strict=False):
        at, style = own["at"] + shift, ":" if own["method"].isin(CONTROLS).all() else "-"
        (line,) = axes.plot(
            at, own["mean"], linestyle=style, linewidth=1, label=textwrap.fill(shortened(str(name), 60), 22)
        )
        axes.vlines(at, own["ci_low"], own["ci_high"], color=line.get_color(), linewidth=1)
        faces = ["white" if pd.notna(flag) else line.get_color() for flag in own["flag"]]
        axes.scatter(at, own["mean"], s=16, c=faces, edgecolors=line.get_color(), zorder=3)
    axes.set_xticks(range(len(values)), values, fontsize=8 if len(values) < 7 else 6)
    axes.set_position((0.15, 0.17, 0.47, 0.72))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1.2, fontsize=7)
    return axes


def _table(rows: pd.DataFrame, lines: str) -> Grid:
    shown = rows[[lines, "value"]].assign(
        mean=[with_interval(row.mean, row.ci_low, row.ci_high) for row in rows.itertuples()],
        minus_the_first=[with_interval(r.difference, r.difference_low, r.difference_high) for r in rows.itertuples()],
        verdict=rows["verdict"].fillna(""),
        flag=rows["flag"].fillna(rows["why_no_verdict"]).fillna(""),
    )
    return Grid.of(shown)
