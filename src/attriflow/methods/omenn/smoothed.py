"""OMENN's map as it is displayed: without negative scores, clipped and blurred. It no longer sums to the output."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter

from attriflow.methods.examples import Example, Model
from attriflow.methods.explanation import Scores
from attriflow.methods.omenn import method


def explain_batch(
    clf: Model,
    examples: Sequence[Example],
    batch_size: int | None,
    *,
    quantile: float,
    size: int,
    product: str,
    precision: str,
    recompute: bool,
) -> list[Scores]:
    exact = method.explain_batch(clf, examples, batch_size, product=product, precision=precision, recompute=recompute)
    return [smooth(raw.values, quantile, size) for raw in exact]


def smooth(raw: np.ndarray, quantile: float, size: int) -> Scores:
    """Set a map's negative scores to zero, clip it at a quantile, and apply a mean filter `size` pixels wide."""
    positive = raw.clip(min=0)
    smoothed = uniform_filter(positive.clip(max=np.quantile(positive, quantile)), size).clip(min=0)
    mass = np.abs(raw).sum()
    details = {"raw_sum": float(raw.sum()), "smoothed_sum": float(smoothed.sum())}
    # The share is taken of the absolute scores' sum, because the signed sum grows when negative scores are dropped.
    discarded_share = 1 - smoothed.sum() / mass if mass else None
    return Scores(smoothed, diagnostics={"discarded_share": discarded_share}, details=details)
