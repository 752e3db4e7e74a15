"""PCA, a baseline for DMDIntel: the same scores, with the hidden states' principal directions in place of DMD modes."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np

from attriflow.data.text.parts import Input
from attriflow.methods.contracts import Calibration
from attriflow.methods.dmdintel.layer_rule import choose_layer
from attriflow.methods.dmdintel.layer_rule import recalibrate as recalibrate
from attriflow.methods.dmdintel.states import StateOptions, Trajectory, layer_cosines, trajectories
from attriflow.methods.examples import TextExample
from attriflow.methods.explanation import Scores
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.registry import Options


def explain_batch(
    clf: TextClassifier,
    examples: Sequence[TextExample],
    batch_size: int | None,
    *,
    modes: int,
    **state_options: Unpack[StateOptions],
) -> list[Scores]:
    paths = trajectories(clf, examples, batch_size, **state_options)
    return [_score(example, trajectory, modes) for example, trajectory in zip(examples, paths, strict=True)]


def _score(example: TextExample, trajectory: Trajectory, count: int) -> Scores:
    """Score each token by the size of its step in the hidden states, along the first `count` principal directions.

    A token's step is its hidden state minus the previous token's. If the states do not vary enough to have a direction,
    the score is the step's norm.
    """
    states, steps = trajectory.states, trajectory.steps
    _, singular, directions = np.linalg.svd(states - states.mean(axis=0), full_matrices=False)
    kept = directions[singular > 1e-5 * np.linalg.norm(states)][:count]
    scores = np.abs(steps @ kept.T).sum(axis=1) if len(kept) else np.linalg.norm(steps, axis=1)
    details: dict[str, object] = {"layer": trajectory.layer, "fallback": None if len(kept) else "step norm"}
    return Scores(example.pool(scores, signed=False), details=details)


def calibrate(clf: TextClassifier, texts: Sequence[Input], options: Options) -> Calibration:
    """Choose the layer on validation texts by DMDIntel's rule, unless the options name one."""
    cosines = layer_cosines(clf, texts, options["bias"], options["precision"])
    layer = choose_layer(cosines, options["threshold"]) if options["layer"] is None else options["layer"]
    return {"options": {"layer": layer}, "cosines": cosines}
