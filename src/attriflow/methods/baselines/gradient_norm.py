"""The L1 norm of the gradient at each token's embedding (Yin and Neubig 2022). A word gets its tokens' maximum."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from attriflow.methods.baselines.gradients import part_gradients
from attriflow.methods.examples import TextExample, as_array
from attriflow.models.running.text_model import TextModel


def explain_batch(clf: TextModel, examples: Sequence[TextExample], batch_size: int | None) -> list[np.ndarray]:
    return clf.map(lambda batch: _scores(clf, batch), examples, [example.encoded for example in examples], batch_size)


def _scores(clf: TextModel, batch: list[TextExample]) -> list[np.ndarray]:
    """Return the scores of each example in a batch.

    A norm is not linear, so each part of a split response is a row of its own. The gradient of the whole response is
    the sum of its parts' gradients.
    """
    encoded = [example.encoded for example in batch]
    gradient = sum(map(as_array, part_gradients(batch, partial(clf.forward, encoded), clf.embed(encoded))))
    norms = np.abs(gradient).sum(-1)
    return [example.pool(norms[row, example.computed_positions], signed=False) for row, example in enumerate(batch)]
