"""The results page's picture, as SVG, whose text a test can compare."""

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
_MEASURES = {
    "HateXplain: AUPRC": ("hatexplain", "auprc/human"),
    "HateXplain: comprehensiveness": ("hatexplain", "comprehensiveness"),
    "Planted trigger ranked first": ("trigger", "recall_at_1/planted"),
}


def small_llms(kept: Kept) -> str:
    """A row of panels for each measure, and a column for each model."""
    measures = {title: kept.rows(dataset=dataset, metric=metric) for title, (dataset, metric) in _MEASURES.items()}
    order = next(iter(measures.values())).groupby("method")["mean"].mean().sort_values().index
    heights = {method: at for at, method in enumerate(order)}
    # Fixed ids and margins, and text that stays text, keep the file the same from run to run.
    with mpl.rc_context(mpl.rcParamsDefault | STYLE | {"svg.fonttype": "none", "svg.hashsalt": "findings"}):
        figure = Figure((9, 7.5))
        margins = {"left": 0.18, "right": 0.98, "top": 0.96, "bottom": 0.07, "hspace": 0.5, "wspace": 0.1}
        panels = figure.subplots(len(measures), len(_MODELS), sharex="row", sharey=True, gridspec_kw=margins)
        for row, (title, rows) in zip(panels, measures.items(), strict=True):
            for axes, (model, name) in zip(row, _MODELS.items(), strict=True):
                _draw(axes, rows[rows["model"] == model], heights)
                axes.set(title=name, xlabel=title)
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def _draw(axes: Axes, rows: pd.DataFrame, heights: Mapping[str, int]) -> None:
    for _, row in rows.iterrows():
        at, colour = heights[row["method"]], GREY if row["method"] in CONTROLS else BLUE
        axes.plot([row["ci_low"], row["ci_high"]], [at, at], color=colour)
        axes.plot(row["mean"], at, "o", color=colour, markersize=4)
        end = max(row["mean"], row["ci_high"])
        axes.annotate(mark(row), (end, at), (5, 0), textcoords="offset points", verticalalignment="center")
    axes.set_yticks(list(heights.values()), list(heights))
    axes.margins(x=0.1)
    axes.grid(axis="y", visible=False)
