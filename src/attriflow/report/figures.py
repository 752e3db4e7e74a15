"""The report's figures, each saved as PDF and PNG."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from matplotlib.transforms import Bbox

from attriflow.declarations.metric import Metric
from attriflow.methods.registry import CONTROLS
from attriflow.views.display import data_uri

BLUE, GREY, ORANGE = "#1f5fa8", "#7a7f87", "#c8641b"
_NAME_THAT_FITS = 20
_NOTE_INCHES = 0.15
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


@dataclass
class Picture:
    uri: str
    alt: str


def file_name(*parts: str) -> str:
    return "--".join(re.sub(r"[^\w.-]+", "-", part) for part in parts)


class Figures:
    """The folder of a report's figures."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir()

    def save(self, axes: Axes, *name: str, note: str = "") -> Picture:
        """The `note` stands below the figure, which goes into a paper without the report's text."""
        path = self.folder / file_name(*name)
        figure = axes.figure.canvas.figure
        legend = axes.get_legend()
        names = [*axes.get_yticklabels(), *axes.texts, *(legend.get_texts() if legend else ())]
        # Margins are fixed, so the picture grows where a name would not fit them.
        is_cramped = not figure.get_layout_engine() and any(len(name.get_text()) > _NAME_THAT_FITS for name in names)
        box = figure.get_tightbbox().padded(0.05) if is_cramped else None
        if note:
            box = box or figure.bbox_inches
            left, bottom = np.array([box.x0 + 0.05, box.y0]) / figure.get_size_inches()
            figure.text(left, bottom, note, size=7, color=GREY, verticalalignment="top", in_layout=False)
            box = Bbox.from_extents(box.x0, box.y0 - _NOTE_INCHES, box.x1, box.y1)
        figure.savefig(f"{path}.pdf", metadata={"CreationDate": None}, bbox_inches=box)
        figure.savefig(f"{path}.png", dpi=170, bbox_inches=box)
        return Picture(data_uri(Path(f"{path}.png").read_bytes()), ", ".join(name))


def new_axes(title: str, xlabel: str, ylabel: str = "", rows: int = 0) -> Axes:
    """Margins are fixed, because a layout engine would double the drawing time."""
    height = 0.85 + 0.23 * max(rows, 4) if rows else 2.9
    left = 0.37 if rows else 0.15
    axes = Figure((4.2, height)).add_axes((left, 0.5 / height, 0.96 - left, 1 - 0.82 / height))
    axes.set(title=shortened(title, 40), xlabel=xlabel, ylabel=ylabel)
    axes.locator_params(nbins=5)
    return axes


def intervals(title: str, rows: pd.DataFrame, label: str, direction: str, limits: tuple[float, float]) -> Axes:
    rows = rows.dropna(subset="mean").sort_values("mean", ascending=direction == "higher", kind="stable")
    axes = new_axes(title, f"{label} ({direction} is better)", rows=len(rows))
    colours = [GREY if method in CONTROLS else BLUE for method in rows["method"]]
    at = np.arange(len(rows))
    axes.hlines(at, rows["ci_low"], rows["ci_high"], colors=colours, linewidth=1.6)
    axes.scatter(rows["mean"], at, c=np.where(rows["is_flagged"], "white", colours), edgecolors=colours, s=22, zorder=3)
    for mean in rows[rows["method"].isin(CONTROLS)]["mean"]:
        axes.axvline(mean, color=GREY, linewidth=0.8, linestyle=":")
    axes.set_yticks(at, list(map(shortened, rows["name"])))
    margin = 0.04 * (limits[1] - limits[0]) or 0.1
    axes.set(xlim=(limits[0] - margin, limits[1] + margin), ylim=(-0.7, max(len(rows), 1) - 0.3))
    axes.grid(axis="y", visible=False)
    axes.xaxis.label.set(x=1, horizontalalignment="right")
    return axes


def quality_and_cost(title: str, rows: pd.DataFrame, label: str) -> Axes:
    """Names stand in a column at the right, in the order of their points, so that none covers another."""
    axes, is_control = new_axes(title, "seconds an example", label), rows["method"].isin(CONTROLS)
    axes.set_position((0.15, 0.17, 0.47, 0.72))
    for mean in rows[is_control]["mean"]:
        axes.axhline(mean, color=GREY, linewidth=0.8, linestyle=":")
    methods = rows[~is_control]
    axes.vlines(methods["seconds"], methods["ci_low"], methods["ci_high"], color=BLUE, linewidth=0.8, alpha=0.5)
    faces = np.where(methods["is_flagged"], "white", BLUE)
    axes.scatter(methods["seconds"], methods["mean"], c=faces, edgecolors=BLUE, s=22, zorder=3)
    axes.set_xscale("log")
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


def shortened(name: str, most: int = 36) -> str:
    """A sweep's members differ at their ends, so the middle goes."""
    return name if len(name) <= most else f"{name[: most // 3]}\u2026{name[most // 3 + 1 - most :]}"


def curve(title: str, rows: pd.DataFrame, metric: Metric) -> Axes:
    axes = new_axes(title, metric.k_label, metric.label)
    rows = rows.assign(k=[metric.k_in(name) for name in rows["metric"]]).sort_values("k")
    for method, own in rows.groupby("method"):
        style = ":" if method in CONTROLS else "-"
        (line,) = axes.plot(own["k"], own["mean"], label=shortened(own["name"].iloc[0]), linestyle=style)
        axes.fill_between(own["k"], own["ci_low"], own["ci_high"], color=line.get_color(), alpha=0.1, linewidth=0)
    axes.legend(ncols=2)
    return axes


def losses(title: str, by_seed: dict[int | None, list[float]]) -> Axes:
    axes = new_axes(title, "update", "training loss")
    for seed, own in by_seed.items():
        axes.plot(own, label=f"seed {seed}", linewidth=1)
    axes.legend()
    return axes
