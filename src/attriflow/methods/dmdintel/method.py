"""DMDIntel as an attribution method."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Unpack

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from attriflow.data.text.parts import Input
from attriflow.methods.contracts import Calibration, Quality
from attriflow.methods.dmdintel.layer_rule import choose_layer
from attriflow.methods.dmdintel.layer_rule import recalibrate as recalibrate
from attriflow.methods.dmdintel.modes import auto_delay, fit_modes, project_steps, reconstruction_errors
from attriflow.methods.dmdintel.states import StateOptions, Trajectory, layer_cosines, trajectories
from attriflow.methods.examples import TextExample
from attriflow.methods.explanation import Diagnostics, Scores
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.registry import Options

VARIANTS: dict[str, Options] = {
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
    **state_options: Unpack[StateOptions],
) -> list[Scores]:
    paths = trajectories(clf, examples, batch_size, **state_options)
    score = partial(_score, delay=delay, ranking=ranking, mode_kind=mode_kind, count=modes)
    # On matrices this small, a thread for each text is faster than several for one.
    with _blas().limit(limits=1), ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(score, examples, paths))


def _score(
    example: TextExample, trajectory: Trajectory, delay: int | str, ranking: str, mode_kind: str, count: int
) -> Scores:
    wanted = delay if isinstance(delay, int) else auto_delay(len(trajectory.states))
    details: dict[str, object] = {"layer": trajectory.layer, "ranking": ranking}
    for used in dict.fromkeys((wanted, 1)):
        exact = used == 1 if mode_kind == "published" else mode_kind == "exact"
        if modes := fit_modes(trajectory.states, used, exact):
            scores = project_steps(trajectory.steps, modes.top(count, ranking))
            eigenvalues = modes.eigenvalues[modes.order(ranking)]
            details |= {"delay": used, "fallback": None if used == wanted else "plain DMD"}
            details["modes_kept"] = min(count, len(eigenvalues))
            details |= {"eigenvalues_real": eigenvalues.real, "eigenvalues_imaginary": eigenvalues.imag}
            errors = partial(_errors, modes.states, len(modes.basis), used, len(eigenvalues))
            return Scores(example.pool(scores, signed=False), details=details, costly_diagnostics=errors)
    details |= {"delay": None, "fallback": "step norm"}
    return Scores(example.pool(np.linalg.norm(trajectory.steps, axis=1), signed=False), details=details)


def _errors(states: np.ndarray, width: int, delay: int, rank: int) -> Diagnostics:
    with _blas().limit(limits=1):
        return reconstruction_errors(states, width, delay, rank)


@cache
def _blas() -> ThreadpoolController:
    """Finding the libraries takes longer than a short text's fit."""
    return ThreadpoolController().select(user_api="blas")


def calibrate(clf: TextClassifier, texts: Sequence[Input], options: Options, quality: Quality | None) -> Calibration:
    """The layer and, given a `quality` for sets of options, the best of the four variants."""
    cosines = layer_cosines(clf, texts, options["bias"], options["precision"])
    layer = choose_layer(cosines, options["threshold"]) if options["layer"] is None else options["layer"]
    result: Calibration = {"options": {"layer": layer}, "cosines": cosines, "variants": VARIANTS}
    if quality:
        scores = dict(zip(VARIANTS, quality([options | {"layer": layer} | v for v in VARIANTS.values()]), strict=True))
        best = max(scores, key=scores.__getitem__)
        result |= {"options": {"layer": layer, **VARIANTS[best]}, "chosen": best, "validation_scores": scores}
    return result
