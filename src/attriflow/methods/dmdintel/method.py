"""DMDIntel as an attribution method."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from typing import Unpack

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from attriflow.data.text.parts import Input
from attriflow.methods.contracts import Calibration
from attriflow.methods.dmdintel.layer_rule import choose_layer
from attriflow.methods.dmdintel.layer_rule import recalibrate as recalibrate
from attriflow.methods.dmdintel.modes import Modes, auto_delay, fit_modes, project_steps, reconstruction_errors
from attriflow.methods.dmdintel.states import StateOptions, Trajectory, layer_cosines, trajectories
from attriflow.methods.examples import TextExample
from attriflow.methods.explanation import Diagnostics, Scores
from attriflow.methods.timing import untimed
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.registry import Options

VARIANTS: dict[str, Options] = {
    "dmd_amplitude": {"delay": 1, "ranking": "amplitude"},
    "dmd_time_averaged": {"delay": 1, "ranking": "time_averaged"},
    "hodmd_amplitude": {"delay": "auto", "ranking": "amplitude"},
    "hodmd_time_averaged": {"delay": "auto", "ranking": "time_averaged"},
}
"""The paper's four variants and their options: plain or higher-order DMD, under either ranking of the modes."""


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
    """Score each token by how far it moves the hidden state along the text's strongest DMD modes.

    The diagnostics are the modes' reconstruction errors. The scores do not need them, so a study does not time them.
    """
    text_trajectories = trajectories(clf, examples, batch_size, **state_options)
    score = partial(_score, delay=delay, ranking=ranking, mode_kind=mode_kind, count=modes)
    # On matrices this small, a thread for each text is faster than several for one.
    with _blas().limit(limits=1), ThreadPoolExecutor(torch.get_num_threads()) as pool:
        scored = list(pool.map(score, examples, text_trajectories))
        with untimed():  # The pool's threads cannot see the stopwatch, so this is a step of its own.
            errors = list(pool.map(_diagnostics, [fit for _, fit in scored]))
    return [replace(scores, diagnostics=text_errors) for (scores, _), text_errors in zip(scored, errors, strict=True)]


def _score(
    example: TextExample, trajectory: Trajectory, delay: int | str, ranking: str, mode_kind: str, count: int
) -> tuple[Scores, Modes | None]:
    """One text's scores along its `count` strongest modes, and the fit that those modes come from.

    A text that is too short for its delay gets plain DMD. If that fails too, there is no fit, and each token's score is
    the norm of the change in the hidden state at that token.
    """
    requested_delay = delay if isinstance(delay, int) else auto_delay(len(trajectory.states))
    details: dict[str, object] = {"layer": trajectory.layer, "ranking": ranking}
    fit = _fit(trajectory, requested_delay, mode_kind)
    if fit is None and requested_delay != 1:
        fit = _fit(trajectory, 1, mode_kind)
    if fit is None:
        token_scores = np.linalg.norm(trajectory.steps, axis=1)
        details |= {"delay": None, "fallback": "step norm"}
    else:
        token_scores = project_steps(trajectory.steps, fit.top(count, ranking))
        eigenvalues = fit.eigenvalues[fit.order(ranking)]
        details |= {
            "delay": fit.delay,
            "fallback": None if fit.delay == requested_delay else "plain DMD",
            "modes_kept": min(count, len(eigenvalues)),
            "eigenvalues_real": eigenvalues.real,
            "eigenvalues_imaginary": eigenvalues.imag,
        }
    return Scores(example.pool(token_scores, signed=False), details=details), fit


def _fit(trajectory: Trajectory, delay: int, mode_kind: str) -> Modes | None:
    """Fit DMD with exact or projected modes, as `mode_kind` says. None if the states are too few, or all zero.

    The kind "published" follows the paper: exact for plain DMD (`delay` 1), and projected for higher-order DMD.
    """
    exact = mode_kind == "exact" or (mode_kind == "published" and delay == 1)
    return fit_modes(trajectory.states, delay, exact)


def _diagnostics(fit: Modes | None) -> Diagnostics:
    if fit is None:
        return {}
    return reconstruction_errors(fit.states, len(fit.basis), fit.delay, len(fit.eigenvalues))


@cache
def _blas() -> ThreadpoolController:
    """The controller of the BLAS libraries' threads. Finding them takes longer than a short text's fit."""
    return ThreadpoolController().select(user_api="blas")


def calibrate(clf: TextClassifier, texts: Sequence[Input], options: Options) -> Calibration:
    """Choose the layer on validation texts, unless the options name one, and have a study report all `VARIANTS`."""
    cosines = layer_cosines(clf, texts, options["bias"], options["precision"])
    layer = choose_layer(cosines, options["threshold"]) if options["layer"] is None else options["layer"]
    return {"options": {"layer": layer}, "cosines": cosines, "variants": VARIANTS}
