"""The results page's figure. It is an SVG, so that a test can compare its text with the committed file."""

import io
from collections.abc import Mapping

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from attriflow.methods.registry import CONTROLS
from attriflow.report.figures import BLUE, GREY, STYLE
from findings.kept import Kept, mark

_MODELS = {"smollm2": "SmolLM2-135M", "pythia": "Pythia-70M", "distilgpt2": "DistilGPT-2"}
_METRICS = {
    "HateXplain: AUPRC": ("hatexplain", "auprc/human"),
    "HateXplain: comprehensiveness": ("hatexplain", "comprehensiveness"),
    "Planted trigger ranked first": ("trigger", "recall_at_1/planted"),
}


def small_llms(kept: Kept) -> str:
    """Draw the study of small LLMs as SVG text, with a row of panels for each metric and a column for each model."""
    rows_by_title = {title: kept.rows(dataset=dataset, metric=metric) for title, (dataset, metric) in _METRICS.items()}
    order = next(iter(rows_by_title.values())).groupby("method")["mean"].mean().sort_values().index
    heights = {method: height for height, method in enumerate(order)}
    # Fixed ids and margins, and text that stays text, keep the file the same from run to run.
    with mpl.rc_context(mpl.rcParamsDefault | STYLE | {"svg.fonttype": "none", "svg.hashsalt": "findings"}):
        figure = Figure((9, 7.5))
        margins = {"left": 0.18, "right": 0.98, "top": 0.96, "bottom": 0.07, "hspace": 0.5, "wspace": 0.1}
        panels = figure.subplots(len(rows_by_title), len(_MODELS), sharex="row", sharey=True, gridspec_kw=margins)
        for panel_row, (title, rows) in zip(panels, rows_by_title.items(), strict=True):
            for axes, (model, name) in zip(panel_row, _MODELS.items(), strict=True):
                _draw_panel(axes, rows[rows["model"] == model], heights)
                axes.set(title=name, xlabel=title)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def _draw_panel(axes: Axes, rows: pd.DataFrame, heights: Mapping[str, int]) -> None:
    """Draw each method's mean, interval and verdict mark, at the height that `heights` gives for that method."""
    for _, row in rows.iterrows():
        height = heights[row["method"]]
        colour = GREY if row["method"] in CONTROLS else BLUE
        axes.plot([row["ci_low"], row["ci_high"]], [height, height], color=colour)
        axes.plot(row["mean"], height, "o", color=colour, markersize=4)
        end = max(row["mean"], row["ci_high"])
        axes.annotate(mark(row), (end, height), (5, 0), textcoords="offset points", verticalalignment="center")
    axes.set_yticks(list(heights.values()), list(heights))
    axes.margins(x=0.1)
    axes.grid(axis="y", visible=False)
