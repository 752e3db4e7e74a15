"""One model's seed study in up to three panels, which share their rows: the methods."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from attriflow.report.figures import BLUE, GREY, ORANGE, shortened

SOURCES = {
    "share_training": ("Training", ORANGE),
    "share_sampling": ("Sampling", BLUE),
    "share_examples": ("Examples", "#c4c9d0"),
}
_LEGEND = {"loc": "lower left", "bbox_to_anchor": (0, 1), "handlelength": 1, "columnspacing": 0.8, "borderaxespad": 0}


def seed_figure(title: str, rows: pd.DataFrame) -> Axes:
    panels = [_shares, _similarities, *([_firsts] if rows["first_in_resamples"].notna().any() else [])]
    figure = Figure((1.5 + 2.5 * len(panels), 1.25 + 0.23 * max(len(rows), 3)), layout="constrained")
    figure.suptitle(shortened(title, 60), x=0.01, ha="left", size=10)
    row_of_axes = figure.subplots(1, len(panels), sharey=True)
    for draw, axes in zip(panels, row_of_axes, strict=True):
        draw(axes, rows)
        axes.grid(axis="y", visible=False)
    row_of_axes[0].set_yticks(range(len(rows)), list(map(shortened, rows["name"])))
    row_of_axes[0].set_ylim(len(rows) - 0.4, -0.6)
    for label, is_control in zip(row_of_axes[0].get_yticklabels(), rows["is_control"], strict=True):
        label.set_color(GREY if is_control else "black")
    return row_of_axes[0]


def _shares(axes: Axes, rows: pd.DataFrame) -> None:
    left = np.zeros(len(rows))
    for name, (title, colour) in SOURCES.items():
        if rows[name].notna().any():
            shares = rows[name].astype(float).fillna(0).to_numpy()
            axes.barh(range(len(rows)), shares, 0.65, left, color=colour, label=title.lower())
            left = left + shares
    axes.set(xlim=(0, 1), xlabel="share of the variance")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    if left.any():
        axes.legend(ncols=3, handletextpad=0.4, **_LEGEND)


def _similarities(axes: Axes, rows: pd.DataFrame) -> None:
    for between, shift, colour in (("seeds", -0.13, ORANGE), ("repeats", 0.13, BLUE)):
        if f"{between} rank_correlation mean" in rows:
            mean, low, high = (rows[f"{between} rank_correlation {part}"] for part in ("mean", "ci_low", "ci_high"))
            at = np.arange(len(rows)) + shift
            axes.hlines(at, low, high, color=colour, linewidth=1.4)
            axes.scatter(mean, at, s=14, color=colour, label=between, zorder=3)
            axes.axvline(mean.get("random", 0), color=colour, linewidth=0.8, linestyle=":")
            axes.legend(ncols=2, handletextpad=0.2, **_LEGEND)
    axes.set(xlabel="rank correlation of two explanations", xlim=(None, 1.04))


def _firsts(axes: Axes, rows: pd.DataFrame) -> None:
    axes.barh(range(len(rows)), rows["first_in_resamples"].astype(float).fillna(0), 0.65, color=GREY)
    axes.set(xlim=(0, 1), xlabel="first, in resamples")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
