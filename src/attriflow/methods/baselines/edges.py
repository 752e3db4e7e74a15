"""The edge control, a trivial method to beat: the strength of the picture's edges, found without running the model."""

import numpy as np
from scipy.ndimage import gaussian_gradient_magnitude

from attriflow.methods.examples import ImageExample, as_array

_SMOOTHING = 1.5 / 224
"""The standard deviation of the Gaussian whose gradient finds the edges, as a share of the picture's shorter side.

On photos, this detector is harder to beat in patch deletion than Sobel's, Canny's and Laplace's are.
"""
_LEAST_SMOOTHING = 0.5
"""The lower limit on the Gaussian's standard deviation, in pixels. A narrower one would miss a pixel's neighbours."""


def explain(clf: object, example: ImageExample, *, rng: object) -> np.ndarray:
    sigma = max(_SMOOTHING * min(example.shape), _LEAST_SMOOTHING)
    by_channel = [gaussian_gradient_magnitude(channel, sigma) for channel in as_array(example.pixels)]
    return np.linalg.norm(by_channel, axis=0)
