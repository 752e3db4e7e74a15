"""Gradient times input, through Captum."""

from typing import Any

import numpy as np
from captum.attr import InputXGradient

from attriflow.methods.baselines.gradients import differentiable_input, pooled


def explain(clf: Any, example: Any, *, rng: Any) -> np.ndarray:
    return pooled(example, InputXGradient(example.forward).attribute(differentiable_input(example)))
