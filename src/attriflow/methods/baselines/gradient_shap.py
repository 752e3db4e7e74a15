"""GradientSHAP (Lundberg and Lee 2017), through Captum.

Read against `shap/shap`: `_gradient.py`. They draw baselines from background data, at 200 samples. We take one baseline
and 20 samples by default, so this is integrated gradients at random steps.
"""

import numpy as np
import torch
from captum.attr import GradientShap

from attriflow.methods.baselines.gradients import baseline_for, differentiable_input, pooled
from attriflow.methods.examples import ImageExample, Model, TextExample
from attriflow.seeding import seeded_globals


def explain(
    clf: Model, example: TextExample | ImageExample, *, rng: np.random.Generator, samples: int, baseline: str
) -> np.ndarray:
    inputs = differentiable_input(example)
    start = baseline_for(example, inputs, baseline)

    def forward(points: torch.Tensor) -> torch.Tensor:
        # Captum hands over all samples at once. Each chunk's gradient is taken here, to bound the memory, and
        # passed on through a linear stand-in with the same gradient.
        chunks = [chunk.detach().requires_grad_() for chunk in points.split(example.rows_a_batch)]
        gradient = torch.cat([torch.autograd.grad(example.forward(chunk).sum(), chunk)[0] for chunk in chunks])
        return (points * gradient).flatten(1).sum(1)

    with seeded_globals(int(rng.integers(2**32))):
        return pooled(example, GradientShap(forward).attribute(inputs, start, n_samples=samples))
