"""Flagging the models and methods whose results cannot be trusted. A flagged one gets no verdict from any test.

A model is flagged if it has collapsed to one answer, or is not shown to beat chance. The test against chance pools a
fine-tuned model's validation examples with the explained examples, unless the explained ones are all of one class.
Predicting one class for all examples is a collapse only if at least five examples lie outside the commonest label.

A method is flagged if it has not converged, gives one map for all pictures, or has too few values.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom, rankdata

from attriflow.analysis.intervals import LEVEL, estimate
from attriflow.analysis.tables import MIN_EXAMPLES, TOO_FEW, Key, Table
from attriflow.declarations.metric import RELATIVE_RESIDUAL

COLUMNS = ["dataset", "model", "method", "variant", "metric", "flag", "message"]
COLLAPSED, AT_CHANCE, NOT_CONVERGED = "collapsed", "at chance", "not converged"
IGNORES_INPUT = "ignores the picture"
MAX_RELATIVE_RESIDUAL = 0.05
"""A method has not converged if its scores miss the output that they should sum to by more than this, on average and
relative to max(1, |output|). Sundararajan et al. (2017) then advise more steps for integrated gradients."""
RESIDUALS = (RELATIVE_RESIDUAL.name, "path_residual")
"""The diagnostics that bound the error of a method's integral. The first also holds a half-precision model's rounding.
The second, which only an adaptive integral has, is free of that rounding, but lets no errors cancel along the path."""
_SAME_OUTPUT = 1e-4
"""A model's outputs count as all the same if their range is at most this, relative to max(1, their largest size)."""
MAPS_COMPARED = 10
"""How many pictures' maps are compared, to find a method that gives every picture the same map."""
_SAME_MAP = 0.9
"""A method's maps of different pictures count as one map if their mean rank correlation exceeds this."""
Row = tuple[str, str, str | None, str | None, str | None, str, str]
"""A row of `flags.csv`, in the order of `COLUMNS`."""


@dataclass
class Answers:
    """A classifier's predictions under one seed, from which to tell whether it has learnt its task."""

    seed: int
    classes: int
    """The number of classes."""
    labels: Sequence[str]
    """The true label of each explained example."""
    predicted: Sequence[str]
    """The predicted label of each explained example."""
    outputs: np.ndarray
    """For each explained example, the number that the methods attribute, such as the predicted class's logit margin."""
    validation_labels: Sequence[str] = ()
    validation_accuracy: float = 0.0
    clusters: np.ndarray | None = None
    """For each explained example, the number that identifies its cluster. None if every example stands alone."""


def model_fault(by_seed: Sequence[Answers]) -> tuple[str, str] | None:
    """Why a model's results cannot be trusted, as a flag (such as "collapsed") and a message, or None if they can.

    It is enough that under one seed the model gives one answer to everything, or is not shown to beat chance.
    """
    for flag, check in ((COLLAPSED, _collapse_message), (AT_CHANCE, _chance_message)):
        messages = {answers.seed: message for answers in by_seed if (message := check(answers))}
        if not messages:
            continue
        first_seed, *other_seeds = messages
        subject = f"The model under seed {first_seed}" if len(by_seed) > 1 else "The model"
        if other_seeds:
            subject += f" (also {', '.join(map(str, other_seeds))})"
        return flag, f"{subject} {messages[first_seed]}"
    return None


def _collapse_message(answers: Answers) -> str | None:
    """Say how the model has collapsed to one output or one class, or return None if it has not."""
    outputs = answers.outputs
    remedy = "Check its prompt and labels, or its training."
    if len(outputs) > 1 and np.ptp(outputs) <= _SAME_OUTPUT * max(1, np.abs(outputs).max()):
        return f"gives the same output for every example. {remedy}"
    in_minority = len(answers.labels) - max(Counter(answers.labels).values())
    if len(set(answers.predicted)) == 1 and in_minority >= MIN_EXAMPLES / 2:
        return f"predicts '{answers.predicted[0]}' for every example. {remedy}"
    return None


def _chance_message(answers: Answers) -> str | None:
    """A message that the model is not shown to beat chance. None if a binomial test shows it, or there is one class.

    Chance is the accuracy of always giving the commonest label. No model can beat that on explained examples that are
    all of one class, so those are left out if there are validation examples. Where all the labels tested are still the
    same, chance is one over the number of classes.
    """
    labels = list(answers.validation_labels)
    n_right = answers.validation_accuracy * len(labels)
    if len(set(answers.labels)) > 1 or not labels:
        labels += answers.labels
        n_right += sum(label == predicted for label, predicted in zip(answers.labels, answers.predicted, strict=True))
    if answers.classes < 2:
        return None
    counts = Counter(labels)
    chance = max(counts.values()) / len(labels) if len(counts) > 1 else 1 / answers.classes
    share = _effective_sample_share(answers)
    if binom.sf(round(share * n_right) - 1, round(share * len(labels)), chance) < LEVEL:
        return None
    measured = f"is right on {n_right / len(labels):.0%} of {len(labels)} examples"
    remedy = "Check its labels, train it more, or add examples."
    return f"{measured}, which is not shown to beat {chance:.0%} by chance. {remedy}"


def _effective_sample_share(answers: Answers) -> float:
    """The effective sample size of the model's accuracy, as a share of the number of examples.

    The share is below 1 where the examples of a cluster tend to be right or wrong together.
    """
    if answers.clusters is None:
        return 1.0
    is_right = (np.array(answers.labels) == np.array(answers.predicted))[None].astype(float)
    independent_error = estimate(is_right).error
    clustered_error = estimate(is_right, clusters=answers.clusters).error
    return (independent_error / clustered_error) ** 2 if clustered_error > independent_error else 1.0


def are_one_map(maps: Sequence[np.ndarray]) -> bool:
    """Whether a method's heat maps of different pictures order the pixels nearly alike, so that it ignores its input.

    False with fewer than three maps that are not constant. Such a method could beat the controls (methods that never
    read the model), since they cannot match every fixed pattern: scattered patches harm a model more than a blob does.
    """
    varied = [scores.ravel() for scores in maps if scores.shape == maps[0].shape and np.ptp(scores)]
    if len(varied) < 3:
        return False
    correlations = np.corrcoef(rankdata(varied, axis=1))
    return bool(correlations[np.triu_indices(len(varied), 1)].mean() > _SAME_MAP)


def flag_tables(
    tables: Sequence[Table], fault: tuple[str, str] | None, remedies: dict[str, str], fixed_maps: Sequence[str] = ()
) -> Iterator[Row]:
    """Record in `Table.flags` which methods must get no verdict and why, and yield the rows of `flags.csv`.

    The tables are those of one model on one data set. `fault` is the model's own flag and message, from `model_fault`.
    `remedies` says, for each method that must converge, what to do if it has not. `fixed_maps` names the methods that
    give nearly the same heat map for all pictures.
    """
    dataset, model = tables[0].dataset, tables[0].model
    unconverged = unconverged_methods(tables, remedies)
    if fault:
        yield dataset, model, None, None, None, *fault
    for key, mean in unconverged.items():
        message = f"Its scores miss the output by {mean:.0%} on average, and {MAX_RELATIVE_RESIDUAL:.0%} is the limit."
        yield dataset, model, *key, None, NOT_CONVERGED, f"{message} {remedies[key[0]]}"
    method_flags = dict.fromkeys(unconverged, NOT_CONVERGED)
    for method in fixed_maps:
        method_flags[method, "main"] = IGNORES_INPUT
        message = "It gives nearly the same map for every picture, so it is a control and not an explanation."
        yield dataset, model, method, "main", None, IGNORES_INPUT, message
    for table in tables:
        for version in (table, *table.alternatives.values()):
            version.flags = dict.fromkeys(version.cells, fault[0]) if fault else method_flags
        if table.is_judged:
            yield from _too_few_rows(table)


def unconverged_methods(tables: Sequence[Table], must_converge: Collection[str]) -> dict[Key, float]:
    """Those of the methods in `must_converge` whose scores miss one model's output, each with its mean residual.

    Where a method has several of the `RESIDUALS`, the smallest counts.
    """
    residuals: dict[Key, float] = {}
    for table in tables:
        for key in table.cells:
            if table.metric in RESIDUALS and key[0] in must_converge:
                residuals[key] = np.fmin(table.mean(key).mean, residuals.get(key, np.nan))
    return {key: mean for key, mean in residuals.items() if mean > MAX_RELATIVE_RESIDUAL}


def _too_few_rows(table: Table) -> Iterator[Row]:
    """A row of `flags.csv` for each method with too few values in this table, or one row if all have too few."""
    counts = {key: table.evidence(key) for key in table.cells}
    few: dict[tuple[str | None, str | None], int] = {key: n for key, n in counts.items() if n < MIN_EXAMPLES}
    if len(few) == len(counts):
        few = {(None, None): max(counts.values())}
    for (method, variant), count in few.items():
        message = f"A verdict needs {MIN_EXAMPLES} examples with a value, and {count} of {table.n_explained} have one."
        if table.n_explained_clusters:
            message = (
                f"A verdict needs values from {MIN_EXAMPLES} clusters (examples that share a group, a context or a "
                f"document), and {count} of {table.n_explained_clusters} have any."
            )
        yield table.dataset, table.model, method, variant, table.metric, TOO_FEW, message
