"""The control that knows only where a picture has edges. It reads the model's input, and never the model."""

import numpy as np
from scipy.ndimage import gaussian_gradient_magnitude

from attriflow.methods.examples import ImageExample, as_array

_SMOOTHING = 1.5 / 224
"""The Gaussian's standard deviation, as a share of the shorter side. On photos, this is harder to beat in patch
deletion than Sobel's, Canny's and Laplace's detectors are."""
_LEAST_SMOOTHING = 0.5
"""In pixels. A narrower Gaussian would not reach the neighbours."""


def explain(clf: object, example: ImageExample, *, rng: object) -> np.ndarray:
    sigma = max(_SMOOTHING * min(example.shape), _LEAST_SMOOTHING)
    by_channel = [gaussian_gradient_magnitude(channel, sigma) for channel in as_array(example.pixels)]
    return np.linalg.norm(by_channel, axis=0)
