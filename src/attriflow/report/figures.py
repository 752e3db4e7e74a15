"""Drawing the report's common figures, and saving any figure as PDF and PNG."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from fontTools import subset
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from matplotlib.transforms import Bbox

from attriflow.declarations.metric import Metric
from attriflow.methods.registry import CONTROLS
from attriflow.views.display import data_uri

BLUE, GREY, ORANGE = "#1f5fa8", "#7a7f87", "#c8641b"
_NAME_THAT_FITS = 20
"""The most characters of a name that fit a figure's fixed margins."""
_NOTE_INCHES = 0.15
_FONT_LAYOUT_TABLES = ["GSUB", "GPOS", "GDEF", "MATH"]
STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.grid": True,
    "grid.color": "#e6e8eb",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "text.parse_math": False,
    "pdf.fonttype": 42,
}
"""Matplotlib's settings for all the report's figures."""


@dataclass
class Picture:
    """A saved figure as an HTML page embeds it: its PNG as a data URI, and its alt text."""

    uri: str
    alt: str
    inches: float
    """The figure's width, from which a page knows how far it may shrink and stay readable."""


def file_name(*parts: str) -> str:
    """A file name without a suffix: `parts` joined by `--`, with hyphens for spaces and other unsafe characters."""
    return "--".join(re.sub(r"[^\w.-]+", "-", part) for part in parts)


class Figures:
    """Saves a report's figures into one new folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir()

    def save(self, axes: Axes, *name: str, note: str = "") -> Picture:
        """Save the figure that holds `axes`, under a file name that is made of the parts in `name`.

        The `note` is written below the figure, since a paper shows the figure without the report's text.
        """
        path = self.folder / file_name(*name)
        figure = axes.figure.canvas.figure
        legend = axes.get_legend()
        labels = [*axes.get_yticklabels(), *axes.texts, *(legend.get_texts() if legend else ())]
        # Margins are fixed, so the picture grows where a name would not fit them.
        is_cramped = not figure.get_layout_engine() and any(len(label.get_text()) > _NAME_THAT_FITS for label in labels)
        box = figure.get_tightbbox().padded(0.05) if is_cramped else None
        if note:
            box = box or figure.bbox_inches
            left, bottom = np.array([box.x0 + 0.05, box.y0]) / figure.get_size_inches()
            figure.text(left, bottom, note, size=7, color=GREY, verticalalignment="top", in_layout=False)
            box = Bbox.from_extents(box.x0, box.y0 - _NOTE_INCHES, box.x1, box.y1)
        with _without_font_layout_tables():
            figure.savefig(f"{path}.pdf", metadata={"CreationDate": None}, bbox_inches=box)
        figure.savefig(f"{path}.png", dpi=170, bbox_inches=box)
        return Picture(data_uri(Path(f"{path}.png").read_bytes()), ", ".join(name), (box or figure.bbox_inches).width)


@contextmanager
def _without_font_layout_tables() -> Iterator[None]:
    """Leave the tables of kerning and ligatures out of the fonts that Matplotlib embeds in a PDF.

    A PDF places each glyph itself, so no viewer reads them, and yet cutting them down to the figure's glyphs takes
    a large part of the time. Matplotlib has no setting for this, so we extend a private default of fontTools.
    """
    dropped_tables = getattr(subset.Options, "_drop_tables_default", [])
    original = list(dropped_tables)
    dropped_tables += _FONT_LAYOUT_TABLES
    try:
        yield
    finally:
        dropped_tables[:] = original


def new_axes(title: str, xlabel: str, ylabel: str = "", rows: int = 0) -> Axes:
    """The axes of a new figure in the report's size. `rows` makes room for that many labelled rows, one above another.

    The margins are fixed, because a layout engine would double the drawing time.
    """
    height = 0.85 + 0.23 * max(rows, 4) if rows else 2.9
    left = 0.37 if rows else 0.15
    axes = Figure((4.2, height)).add_axes((left, 0.5 / height, 0.96 - left, 1 - 0.82 / height))
    axes.set(title=shortened(title, 40), xlabel=xlabel, ylabel=ylabel)
    axes.locator_params(nbins=5)
    return axes


def plot_means(
    summary: pd.DataFrame,
    metric: str,
    label: str,
    direction: str,
    *,
    title: str = "",
    shown: Callable[[str], str] = str,
    flagged: Collection[str] = (),
    limits: tuple[float, float] | None = None,
) -> Axes:
    """Plot each method's mean and interval by `metric` in a row, with the best on top.

    `summary` has the rows of `summary.csv` for one data set and model. `label` names the metric for the reader, and
    `shown` a method. Controls, such as random scores, are grey. The means of the `flagged` methods, which cannot be
    trusted, are hollow. `limits` sets the range of values, so that several plots can share it.
    """
    rows = summary[(summary["metric"] == metric) & (summary["variant"] == "main") & (summary["class"] == "all")]
    rows = rows.dropna(subset="mean").sort_values("mean", ascending=direction == "higher", kind="stable")
    limits = limits or value_range(rows)
    axes = new_axes(title, f"{label} ({direction} is better)", rows=len(rows))
    colours = [GREY if method in CONTROLS else BLUE for method in rows["method"]]
    y = np.arange(len(rows))
    axes.hlines(y, rows["ci_low"], rows["ci_high"], colors=colours, linewidth=1.6)
    faces = np.where(rows["method"].isin(list(flagged)), "white", colours)
    axes.scatter(rows["mean"], y, c=faces, edgecolors=colours, s=22, zorder=3)
    for mean in rows[rows["method"].isin(CONTROLS)]["mean"]:
        axes.axvline(mean, color=GREY, linewidth=0.8, linestyle=":")
    axes.set_yticks(y, [shortened(shown(method)) for method in rows["method"]])
    margin = 0.04 * (limits[1] - limits[0]) or 0.1
    axes.set(xlim=(limits[0] - margin, limits[1] + margin), ylim=(-0.7, max(len(rows), 1) - 0.3))
    axes.grid(axis="y", visible=False)
    axes.xaxis.label.set(x=1, horizontalalignment="right")
    return axes


def value_range(means: pd.DataFrame) -> tuple[float, float]:
    """The least and the greatest of the means and interval ends in rows of `summary.csv`, or (0, 1) without any."""
    ends = means[["mean", "ci_low", "ci_high"]]
    return (ends.min().min(), ends.max().max()) if len(means) else (0, 1)


def plot_quality_and_cost(title: str, rows: pd.DataFrame, label: str) -> Axes:
    """Plot each method's mean against its running time per example. Controls, such as random scores, are dotted lines.

    The names stand in a column at the right, in the order of their points, so that none covers another.
    """
    axes = new_axes(title, "seconds an example", label)
    is_control = rows["method"].isin(CONTROLS)
    axes.set_position((0.15, 0.17, 0.47, 0.72))
    for mean in rows[is_control]["mean"]:
        axes.axhline(mean, color=GREY, linewidth=0.8, linestyle=":")
    methods = rows[~is_control]
    axes.vlines(methods["seconds"], methods["ci_low"], methods["ci_high"], color=BLUE, linewidth=0.8, alpha=0.5)
    faces = np.where(methods["is_flagged"], "white", BLUE)
    axes.scatter(methods["seconds"], methods["mean"], c=faces, edgecolors=BLUE, s=22, zorder=3)
    axes.set_xscale("log")
    shortest, longest = axes.get_xlim()
    if longest < 10 * shortest:  # Within a narrower range, Matplotlib would set ticks whose labels overlap.
        axes.set_xlim(shortest / 3.2, longest * 3.2)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}", minor_formatter=NullFormatter())
    rows = rows.sort_values("mean")
    for row, height in zip(rows.itertuples(), np.linspace(0.03, 0.97, len(rows)), strict=True):
        is_line = row.method in CONTROLS
        axes.annotate(
            shortened(row.name),
            xy=(1 if is_line else row.seconds, row.mean),
            xycoords=("axes fraction" if is_line else "data", "data"),
            xytext=(1.1, height),
            textcoords="axes fraction",
            arrowprops={"arrowstyle": "-", "color": "#b9bec5", "linewidth": 0.5, "relpos": (0, 0.5)},
            fontsize=8,
            verticalalignment="center",
            color=GREY if is_line else "black",
        )
    return axes


def shortened(name: str, max_length: int = 36) -> str:
    """A name cut to `max_length` characters by an ellipsis in its middle, since similar names differ at their ends."""
    return (
        name
        if len(name) <= max_length
        else f"{name[: max_length // 3]}\u2026{name[max_length // 3 + 1 - max_length :]}"
    )


def plot_curves(title: str, rows: pd.DataFrame, metric: Metric) -> Axes:
    """Plot a metric against its k, such as the number of words removed, with a line and a band for each method."""
    axes = new_axes(title, metric.k_label, metric.label)
    rows = rows.assign(k=[metric.k_in(name) for name in rows["metric"]]).sort_values("k")
    for method, points in rows.groupby("method"):
        style = ":" if method in CONTROLS else "-"
        (line,) = axes.plot(points["k"], points["mean"], label=shortened(points["name"].iloc[0]), linestyle=style)
        axes.fill_between(
            points["k"], points["ci_low"], points["ci_high"], color=line.get_color(), alpha=0.1, linewidth=0
        )
    axes.legend(ncols=2)
    return axes


def plot_losses(title: str, by_seed: dict[int | None, list[float]]) -> Axes:
    """Plot the training loss against the optimiser's step, with a line for each seed."""
    axes = new_axes(title, "update", "training loss")
    for seed, losses in by_seed.items():
        axes.plot(losses, label=f"seed {seed}", linewidth=1)
    axes.legend()
    return axes
