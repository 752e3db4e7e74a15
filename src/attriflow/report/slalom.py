"""The figure that SLALOM's paper draws for a text: each word's two fitted numbers, value against importance."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from attriflow.methods.explanation import Explanation
from attriflow.report.blocks import Panel
from attriflow.report.content import Content
from attriflow.report.figures import BLUE, Figures, new_axes

_NOTE = "The first text. A word's value is what it says alone, and its importance is how much it outweighs other words."
_WORDS_NAMED = 12


def panels(content: Content, dataset: str, methods: list[str], figures: Figures) -> Iterator[Panel]:
    """Yield the report panel with SLALOM's plots for the data set's first text, if SLALOM has explained that.

    `methods` are the names that the study gives to its SLALOM methods.
    """
    pictures = [
        figures.save(
            _plot_words(f"{content.shown(model)}: {content.shown(method)}", explanation), dataset, model, method
        )
        for model, method, explanation in content.first_explanations(dataset, methods)
    ]
    if pictures:
        yield Panel("SLALOM: value against importance", _NOTE, pictures)


def _plot_words(title: str, explanation: Explanation) -> Axes:
    """Plot SLALOM's value of each word (what it says alone) against its importance (its weight in the softmax).

    The words with the largest absolute scores are named.
    """
    axes = new_axes(title, f"value, toward {explanation.target_label[:20]}", "importance")
    values, importances = (np.array(explanation.details[key]) for key in ("values", "importances"))
    axes.scatter(values, importances, c=BLUE, s=14)
    axes.margins(0.18)
    axes.figure.canvas.figure.draw_without_rendering()  # This places the axes, so that labels can be measured.
    label_boxes: list[Bbox] = []
    for index in np.argsort(-np.abs(explanation.scores))[:_WORDS_NAMED]:
        word = (explanation.words or [])[index][:20]
        point = values[index], importances[index]
        label = axes.annotate(word, point, xytext=(3, 3), textcoords="offset points", fontsize=8)
        if (box := label.get_window_extent()).count_overlaps(label_boxes):
            label.remove()
        else:
            label_boxes.append(box)
    return axes
