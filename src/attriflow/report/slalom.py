"""SLALOM's own picture of a text: each word's value against its importance."""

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
    pictures = [
        figures.save(_scatter(f"{content.shown(model)}: {content.shown(method)}", explanation), dataset, model, method)
        for model, method, explanation in content.first_explanations(dataset, methods)
    ]
    if pictures:
        yield Panel("SLALOM: value against importance", _NOTE, pictures)


def _scatter(title: str, explanation: Explanation) -> Axes:
    axes = new_axes(title, f"value, toward {explanation.target_label[:20]}", "importance")
    values, importances = (np.array(explanation.details[key]) for key in ("values", "importances"))
    axes.scatter(values, importances, c=BLUE, s=14)
    axes.margins(0.18)
    axes.figure.canvas.figure.draw_without_rendering()  # So that a label that would cover another can go.
    taken: list[Bbox] = []
    for at in np.argsort(-np.abs(explanation.scores))[:_WORDS_NAMED]:
        word, point = (explanation.words or [])[at][:20], (values[at], importances[at])
        label = axes.annotate(word, point, xytext=(3, 3), textcoords="offset points", fontsize=8)
        if (box := label.get_window_extent()).count_overlaps(taken):
            label.remove()
        else:
            taken.append(box)
    return axes
