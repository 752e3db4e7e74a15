"""The rows that hold each explanation's values, and the examples on which a method or a metric was not finite.

While values are computed, each such failure is a row too, so that a study saves it with the others. Once all the values
are there, `split_failures` takes those rows out, and `failure_warnings` words them.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from attriflow.declarations.metric import RELATIVE_RESIDUAL, SECONDS
from attriflow.errors import AttriflowError
from attriflow.methods.explanation import Diagnostics, Explanation

NOT_FINITE = "(not finite)"
"""Stands in place of a metric's name, for an example on which a method or a metric gave NaN or infinity."""
ValueRow = dict[str, str | float | None]
"""One value of one metric for one explanation, as `value_rows` makes it."""
_FEWEST_EXAMPLES = 10
"""A smaller shard is judged as if it had this many examples, or one failure in a last shard of one would stop the
study."""
_IDS_SHOWN = 3


def value_rows(
    key: tuple[str, str], example_id: str, label: str, predicted: str, values: Mapping[str, float | None]
) -> list[ValueRow]:
    """A row for each metric in `values`, for one explanation.

    `key` is (method, variant), such as `("omenn", "main")`. An undefined value is stored as null, and never as zero or
    NaN.
    """
    shared: ValueRow = {
        "method": key[0],
        "variant": key[1],
        "example_id": example_id,
        "label": label,
        "predicted": predicted,
    }
    return [
        shared | {"metric": metric, "value": float(value) if value is not None and math.isfinite(value) else None}
        for metric, value in values.items()
    ]


def has_failed(scores: np.ndarray) -> bool:
    """Whether these scores stand for a method's failure on the example. They are then all NaN."""
    return bool(scores.size and np.isnan(scores.flat[0]))


def as_judged(scores: np.ndarray) -> np.ndarray:
    """Scores as they are stored and judged: a text's unchanged, and a map's rounded to float32's 24 bits at any scale.

    The rounding halves a map's size on disk, and moves its sum by about 1e-7. It can decide which of two nearly equal
    patches is removed first, so a map that is judged in memory is rounded too.
    """
    if scores.ndim == 1:
        return scores
    fractions, exponents = np.frexp(scores)
    return np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents)


def diagnostics_of(explanation: Explanation, seconds: float | None, is_failure: bool) -> Diagnostics:
    """The numbers about a method's own work on one example: its own diagnostics, its time and its residual."""
    diagnostics = explanation.diagnostics | ({} if seconds is None else {SECONDS.name: seconds})
    if is_failure:
        diagnostics[NOT_FINITE] = 1
    if explanation.residual is not None:
        diagnostics["completeness_error"] = abs(explanation.residual)
        diagnostics[RELATIVE_RESIDUAL.name] = abs(explanation.residual) / max(1, abs(explanation.output))
    return diagnostics


def split_failures(rows: list[ValueRow], as_undefined: bool) -> tuple[list[ValueRow], list[ValueRow]]:
    """Split the rows into those of values and those of failures.

    With `as_undefined`, each failure gives way to an undefined value of every metric in `rows`. The statistics then
    count it and fill it in, whereas an absent value would take the example out of every method's mean.
    """
    failures = [row for row in rows if row["metric"] == NOT_FINITE]
    values = [row for row in rows if row["metric"] != NOT_FINITE]
    if as_undefined:
        names = dict.fromkeys(row["metric"] for row in values)
        values += [failure | {"metric": name, "value": None} for failure in failures for name in names]
    return values, failures


def failure_warnings(
    failures: Iterable[ValueRow], fault: str, seed: int, total: int, in_study: int, names_method: bool
) -> Iterator[str]:
    """Yield a warning for each method with failures among `total` examples. Raise an error if most of them failed.

    `fault` opens the message, as in "The metric 'x' is not finite", and `names_method` adds whose scores it failed on.
    `in_study` counts the examples of all a study's shards, of which these are one.
    """
    ids_by_method: dict[tuple[object, object], dict[object, None]] = defaultdict(dict)
    for row in failures:
        if row["value"]:  # Otherwise a metric has failed only because the method had, which is counted already.
            ids_by_method[row["method"], row["variant"]][row["example_id"]] = None
    for (method, variant), ids in ids_by_method.items():
        shown = ", ".join(map(repr, list(ids)[:_IDS_SHOWN])) + (", ..." if len(ids) > _IDS_SHOWN else "")
        of_variant = "" if variant == "main" else f", in the variant '{variant}'"
        of_method = f", on the scores of '{method}'" if names_method else ""
        counted = f"{fault} for {len(ids)} of {total} examples ({shown}) under seed {seed}{of_method}{of_variant}."
        if 2 * len(ids) > max(total, min(in_study, _FEWEST_EXAMPLES)):
            raise AttriflowError(f"{counted} Try dtype float32, or correct the plug-in. The log has each cause.")
        yield f"{counted} Such examples count as undefined in the summary, and the others are scored."
