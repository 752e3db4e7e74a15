"""DMDIntel as an attribution method."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from attriflow.data.inputs import Input
from attriflow.methods.dmdintel.modes import auto_delay, fit_modes, project_steps, reconstruction_errors
from attriflow.methods.dmdintel.states import Trajectory, choose_layer, layer_cosines, trajectories
from attriflow.methods.dmdintel.states import recalibrate as recalibrate
from attriflow.methods.examples import TextExample
from attriflow.methods.explanation import Scores
from attriflow.methods.timing import untimed
from attriflow.models.text import TextClassifier

VARIANTS = {
    f"{name}_{ranking}": {"delay": delay, "ranking": ranking}
    for name, delay in (("dmd", 1), ("hodmd", "auto"))
    for ranking in ("amplitude", "time_averaged")
}


def explain_batch(
    clf: TextClassifier,
    examples: Sequence[TextExample],
    batch_size: int | None,
    *,
    delay: int | str,
    ranking: str,
    mode_kind: str,
    modes: int,
    **state_options: Any,
) -> list[Scores]:
    found = zip(examples, trajectories(clf, examples, batch_size, **state_options), strict=True)
    # On matrices this small, BLAS threads only compete with torch's.
    with threadpool_limits(1, "blas"):
        return [_score(example, one, delay, ranking, mode_kind, modes) for example, one in found]


def _score(
    example: TextExample, trajectory: Trajectory, delay: int | str, ranking: str, mode_kind: str, count: int
) -> Scores:
    wanted = delay if isinstance(delay, int) else auto_delay(len(trajectory.states))
    details: dict[str, Any] = {"layer": trajectory.layer, "ranking": ranking}
    for used in dict.fromkeys((wanted, 1)):
        exact = used == 1 if mode_kind == "published" else mode_kind == "exact"
        if modes := fit_modes(trajectory.states, used, exact):
            scores = project_steps(trajectory.steps, modes.top(count, ranking))
            eigenvalues = modes.eigenvalues[modes.order(ranking)]
            details |= {"delay": used, "fallback": None if used == wanted else "plain DMD"}
            details["modes_kept"] = min(count, len(eigenvalues))
            details |= {"eigenvalues_real": eigenvalues.real, "eigenvalues_imaginary": eigenvalues.imag}
            with untimed():
                errors = reconstruction_errors(trajectory.states, used, modes, exact)
            return Scores(example.pool(scores, signed=False), details=details, diagnostics=errors)
    details |= {"delay": None, "fallback": "step norm"}
    return Scores(example.pool(np.linalg.norm(trajectory.steps, axis=1), signed=False), details=details)


def calibrate(
    clf: TextClassifier,
    texts: Sequence[Input],
    options: dict[str, Any],
    quality: Callable[[list[dict]], list[float]] | None,
) -> dict[str, Any]:
    """The layer and, given a `quality` for sets of options, the best of the four variants."""
    cosines = layer_cosines(clf, texts, options["bias"], options["precision"])
    layer = choose_layer(cosines, options["threshold"]) if options["layer"] is None else options["layer"]
    result: dict[str, Any] = {"options": {"layer": layer}, "cosines": cosines, "variants": VARIANTS}
    if quality:
        scores = dict(zip(VARIANTS, quality([options | {"layer": layer} | v for v in VARIANTS.values()]), strict=True))
        best = max(scores, key=scores.__getitem__)
        result |= {"options": {"layer": layer, **VARIANTS[best]}, "chosen": best, "validation_scores": scores}
    return result
