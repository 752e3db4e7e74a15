"""Running a metric that a user has added with `register_metric`, and checking what it returns.

The user's function returns one number, or an array or tensor of one element, or None. A value that lies outside the
metric's range by up to 1e-6 times max(1, |bound|) is taken for rounding, and counts as that bound.
"""

import math
import reprlib
from collections.abc import Iterable

import numpy as np

from attriflow.errors import AttriflowError, NotFiniteError
from attriflow.metrics.cases import Case, Context, Results
from attriflow.metrics.registry import MetricFamily
from attriflow.registry import Options, blaming

_ROUNDING = 1e-6
"""How far float32 arithmetic may carry a value past a bound, relative to max(1, |bound|)."""


def evaluate(cases: Iterable[Case], context: Context, family: MetricFamily, name: str, options: Options) -> Results:
    """Yield the value of the user's function for each explanation, under the `name` that the study gives the metric.

    An explanation whose scores are all equal gets None, without a call of the function.
    """
    assert family.plugin is not None
    for case in cases:
        for key, explanation in case.explanations.items():
            # Among equal scores the best unit would be the first, which says nothing about the method.
            if explanation.scores.size > 1 and np.ptp(explanation.scores) == 0:
                yield case, key, {name: None}
                continue
            place = f"the example '{case.record.id}' and the method '{key[0]}'"
            with blaming(f"The metric '{family.name}', for {place},", family.plugin_file):
                value = family.plugin(context.clf, case.example, explanation, rng=context.rng(name, case), **options)
            yield case, key, {name: None if value is None else _checked_value(value, family, place)}


def _checked_value(value: object, family: MetricFamily, place: str) -> float | None:
    """Convert what a user's metric returned to a number within its declared range. NaN becomes None, for undefined.

    Raises an error, which names the example and method in `place`, for anything else that is no such number.
    """
    fault = f"The metric '{family.name}' returned {reprlib.repr(value)} for {place}"
    number = _as_number(value)
    if number is None or math.isinf(number):
        error = AttriflowError if number is None else NotFiniteError
        raise error(f"{fault}. Return one finite number, or None where the metric is undefined.")
    if math.isnan(number):
        return None
    least, most = family.metrics[0].range
    nearest = number
    if least is not None:
        nearest = max(nearest, least)
    if most is not None:
        nearest = min(nearest, most)
    if abs(number - nearest) > _ROUNDING * max(1, abs(nearest)):
        raise AttriflowError(
            f"{fault}, outside its range ({least}, {most}). Correct the metric, or the 'range' that it registers."
        )
    return nearest


def _as_number(value: object) -> float | None:
    """A Python number, or an array or tensor of one element, as a float. None for anything else, even the text "7"."""
    try:
        plain = value.item() if hasattr(value, "item") else value
        return float(plain) if hasattr(plain, "__float__") else None
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None
