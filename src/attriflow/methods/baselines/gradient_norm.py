"""The L1 norm of the gradient at each token's embedding (Yin and Neubig 2022). A unit takes its largest."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from attriflow.methods.baselines.gradients import part_gradients
from attriflow.methods.examples import TextExample, as_array
from attriflow.models.running.text_model import TextModel


def explain_batch(clf: TextModel, examples: Sequence[TextExample], batch_size: int | None) -> list[np.ndarray]:
    return clf.map(lambda batch: _scores(clf, batch), examples, [example.encoded for example in examples], batch_size)


def _scores(clf: TextModel, batch: list[TextExample]) -> list[np.ndarray]:
    """A norm is not linear, so a response's parts are rows of their own, and the whole's gradient is their sum."""
    encoded = [example.encoded for example in batch]
    gradient = sum(map(as_array, part_gradients(batch, partial(clf.forward, encoded), clf.embed(encoded))))
    norms = np.abs(gradient).sum(-1)
    return [example.pool(norms[row, example.computed_positions], signed=False) for row, example in enumerate(batch)]
