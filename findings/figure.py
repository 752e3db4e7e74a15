"""The results page's figures. They are SVG, so that a test can compare their text with the committed files."""

import io
from collections.abc import Mapping, Sequence

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from attriflow.methods.registry import CONTROLS, METHODS
from attriflow.report.figures import BLUE, GREY, ORANGE, STYLE
from findings.kept import Panel, mark

_WIDTH, _ROW_HEIGHT, _LEFT, _TOP, _BOTTOM = 9, 0.2, 1.9, 0.3, 0.5
"""The width of a figure, the height that one method takes, and the margins, all in inches."""
_LABELS = {method.name: method.label for method in METHODS.all()} | {
    "shap_from_mean": "GradientSHAP from mean",
    "centre_control": "Centre blob",
    "edge_control": "Edge detector",
    "gradient_x_input": "Gradient \N{MULTIPLICATION SIGN} input",
}


def draw(panels: Sequence[Panel]) -> str:
    """Draw the panels side by side, and return the SVG text. The method with the best mean rank is at the top."""
    ranks = pd.concat(
        panel.rows.set_index("method")["mean"].rank(ascending=not panel.lower_is_better, pct=True) for panel in panels
    )
    order = ranks.groupby("method").mean().sort_values(kind="stable").index
    positions = {method: position for position, method in enumerate(order)}
    height = _TOP + _ROW_HEIGHT * len(order) + _BOTTOM
    margins = {"left": _LEFT / _WIDTH, "right": 0.98, "top": 1 - _TOP / height, "bottom": _BOTTOM / height}
    is_one_metric = len({panel.axis_label for panel in panels}) == 1
    # Fixed ids and margins, and text that stays text, keep the file the same from run to run.
    stable_svg = {"svg.fonttype": "none", "svg.hashsalt": "findings", "font.sans-serif": ["DejaVu Sans", "Arial"]}
    with mpl.rc_context(mpl.rcParamsDefault | STYLE | stable_svg):
        figure = Figure((_WIDTH, height))
        (all_axes,) = figure.subplots(
            1, len(panels), sharex=is_one_metric, sharey=True, squeeze=False, gridspec_kw=margins | {"wspace": 0.1}
        )
        for axes, panel in zip(all_axes, panels, strict=True):
            _draw_panel(axes, panel, positions)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def _draw_panel(axes: Axes, panel: Panel, positions: Mapping[str, int]) -> None:
    """Draw each method's mean, interval and verdict mark, at the height that `positions` gives for that method."""
    for _, row in panel.rows.iterrows():
        position = positions[row["method"]]
        colour = GREY if row["method"] in CONTROLS else BLUE
        axes.plot([row["ci_low"], row["ci_high"]], [position, position], color=colour)
        axes.plot(row["mean"], position, "o", color=colour, markersize=4)
        if "published" in row:
            axes.plot(row["published"], position, "x", color=ORANGE, markersize=8)
        if "verdict" in row:
            end = max(row["mean"], row["ci_high"])
            axes.annotate(mark(row), (end, position), (5, 0), textcoords="offset points", verticalalignment="center")
    axes.set_yticks(list(positions.values()), [_LABELS.get(method, method) for method in positions])
    axes.set(title=panel.title, xlabel=panel.axis_label, ylim=(-0.6, len(positions) - 0.4))
    axes.margins(x=0.12)
    axes.grid(axis="y", visible=False)
