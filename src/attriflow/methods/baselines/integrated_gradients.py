"""Integrated gradients (Sundararajan et al. 2017). By default, steps are added until the integral converges.

If the option `steps` is set without `tolerance`, Captum computes it with exactly that many steps.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from captum.attr import IntegratedGradients
from torch import Tensor

from attriflow.errors import AttriflowWarning
from attriflow.methods.baselines.adaptive_path import PathPoint, first_edges, integrate
from attriflow.methods.baselines.gradients import baseline_for, differentiable_input, pooled
from attriflow.methods.examples import ImageExample, Model, TextExample, as_array
from attriflow.methods.explanation import Diagnostics, Scores
from attriflow.methods.onepass.widening import at_least_float32
from attriflow.methods.timing import untimed

_STEPS_A_BATCH = 32
_FIRST_STEPS = 20
_TOLERANCE = 0.05
"""The default `tolerance`. Sundararajan et al. advise that the scores sum to within 5% of the output's change."""


def explain(
    clf: Model,
    example: TextExample | ImageExample,
    *,
    rng: object,
    steps: int | None,
    baseline: str,
    tolerance: float | None,
    budget: int,
) -> Scores:
    if steps is None:
        steps = _FIRST_STEPS
        tolerance = tolerance or _TOLERANCE
    inputs = differentiable_input(example)
    start = baseline_for(example, inputs, baseline)
    rows = min(example.rows_a_batch, _STEPS_A_BATCH, steps)
    # This pass also computes and keeps the states of the prompt's shared prefix, in the model's own precision.
    with untimed(), torch.no_grad():
        rest = float(example.forward(start))
    if tolerance is None:
        method = IntegratedGradients(example.forward)
        return Scores(pooled(example, method.attribute(inputs, start, n_steps=steps, internal_batch_size=rows)), rest)
    path = _Path(example, start, inputs.detach() - start, rows)
    scale = max(1, abs(example.output))
    positions = first_edges(min(steps, budget))
    edges = [PathPoint(position, output) for position, output in zip(positions, path.outputs(positions), strict=True)]
    integral = integrate(path.slopes, edges, tolerance * scale, budget)
    if integral.residual > tolerance * scale:
        warnings.warn(
            f"Integrated gradients has spent its budget of {budget:,} gradients without converging. "
            "Raise its 'budget', or try the other 'baseline'.",
            AttriflowWarning,
            stacklevel=2,
        )
    diagnostics: Diagnostics = {"path_gradients": integral.gradients, "path_residual": integral.residual / scale}
    return Scores(integral.scores, rest, diagnostics=diagnostics)


@dataclass
class _Path:
    """The straight line from the baseline, at 0, to the input, at 1."""

    example: TextExample | ImageExample
    start: Tensor
    direction: Tensor
    rows: int
    """How many points of the path go through the model together."""

    def outputs(self, positions: np.ndarray) -> np.ndarray:
        """The explained output at each of these positions on the path."""
        with torch.no_grad():
            return np.concatenate([as_array(self._forward(points)) for points in self._batches(positions)])

    def slopes(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The explained output at each position (n,), and each word's or pixel's share of its slope there (n, ...)."""
        outputs, shares = [], []
        for points in self._batches(positions):
            output = self._forward(points.requires_grad_())
            (gradient,) = torch.autograd.grad(output.sum(), points)
            outputs.append(as_array(output))
            shares += [pooled(self.example, row) for row in (gradient * self.direction).split(1)]
        return np.concatenate(outputs), np.stack(shares)

    def _forward(self, points: Tensor) -> Tensor:
        # In half precision each interval's residual would hold rounding noise, which halving only adds to.
        with at_least_float32(self.example.clf.dtype):
            return self.example.forward(points)

    def _batches(self, positions: np.ndarray) -> Iterator[Tensor]:
        for batch in torch.from_numpy(positions).to(self.start).split(self.rows):
            yield self.start + batch.reshape(-1, *[1] * (self.start.ndim - 1)) * self.direction
