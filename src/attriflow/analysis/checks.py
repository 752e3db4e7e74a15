"""The study's checks on itself. What one of them flags gives no verdict.

The test against chance pools a fine-tuned model's validation examples with the explained ones, unless those are all of
one class. One class for all examples is a collapse only if five examples have another.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom, rankdata

from attriflow.analysis.intervals import LEVEL, estimate
from attriflow.analysis.tables import MIN_EXAMPLES, TOO_FEW, Table
from attriflow.declarations.metric import RELATIVE_RESIDUAL

COLUMNS = ["dataset", "model", "method", "variant", "metric", "flag", "message"]
COLLAPSED, AT_CHANCE, NOT_CONVERGED = "collapsed", "at chance", "not converged"
IGNORES_INPUT = "ignores the picture"
MOST_RESIDUAL = 0.05
"""Sundararajan et al. (2017) advise more steps beyond this."""
_SAME_OUTPUT = 1e-4
_SAME_MAP = 0.9
"""A mean rank correlation between different pictures' maps."""
Row = tuple[str, str, str | None, str | None, str | None, str, str]


@dataclass
class Answers:
    """What a classifier did under one seed."""

    seed: int
    classes: int
    labels: Sequence[str]
    predicted: Sequence[str]
    outputs: np.ndarray
    """These three are for the explained examples."""
    validation_labels: Sequence[str] = ()
    validation_accuracy: float = 0.0
    clusters: np.ndarray | None = None
    """The number of each explained example's cluster, or None if every example stands alone."""


def model_fault(by_seed: Sequence[Answers]) -> tuple[str, str] | None:
    """The flag and its message, if any seed's model is not worth explaining."""
    for flag, check in ((COLLAPSED, _collapse), (AT_CHANCE, _chance)):
        if faults := {answers.seed: fault for answers in by_seed if (fault := check(answers))}:
            (seed, fault), others = next(iter(faults.items())), list(map(str, faults))[1:]
            where = f" under seed {seed}" * (len(by_seed) > 1) + (f" (also {', '.join(others)})" if others else "")
            return flag, f"The model{where} {fault}"
    return None


def _collapse(answers: Answers) -> str | None:
    outputs, remedy = answers.outputs, "Check its prompt and labels, or its training."
    if len(outputs) > 1 and np.ptp(outputs) <= _SAME_OUTPUT * max(1, np.abs(outputs).max()):
        return f"gives the same output for every example. {remedy}"
    in_minority = len(answers.labels) - max(Counter(answers.labels).values())
    if len(set(answers.predicted)) == 1 and in_minority >= MIN_EXAMPLES / 2:
        return f"predicts '{answers.predicted[0]}' for every example. {remedy}"
    return None


def _chance(answers: Answers) -> str | None:
    """Chance is always giving the commonest label. Explained examples of one class cannot show more than that."""
    labels, right = list(answers.validation_labels), answers.validation_accuracy * len(answers.validation_labels)
    if len(set(answers.labels)) > 1 or not labels:
        labels += answers.labels
        right += sum(label == own for label, own in zip(answers.labels, answers.predicted, strict=True))
    if answers.classes < 2:
        return None
    counts = Counter(labels)
    chance = max(counts.values()) / len(labels) if len(counts) > 1 else 1 / answers.classes
    worth = _worth_of_an_example(answers)
    if binom.sf(round(worth * right) - 1, round(worth * len(labels)), chance) < LEVEL:
        return None
    measured = f"is right on {right / len(labels):.0%} of {len(labels)} examples"
    remedy = "Check its labels, train it more, or add examples."
    return f"{measured}, which is not shown to beat {chance:.0%} by chance. {remedy}"


def _worth_of_an_example(answers: Answers) -> float:
    """As a share of an independent example. It is below 1 where a cluster's examples are right or wrong together."""
    if answers.clusters is None:
        return 1.0
    is_right = (np.array(answers.labels) == np.array(answers.predicted))[None].astype(float)
    alone, clustered = estimate(is_right).error, estimate(is_right, clusters=answers.clusters).error
    return (alone / clustered) ** 2 if clustered > alone else 1.0


def are_one_map(maps: Sequence[np.ndarray]) -> bool:
    """Whether these maps of different pictures order the pixels nearly alike.

    No set of controls can match every fixed pattern: scattered patches, for one, harm a model more than a blob does.
    """
    varied = [scores.ravel() for scores in maps if scores.shape == maps[0].shape and np.ptp(scores)]
    if len(varied) < 3:
        return False
    correlations = np.corrcoef(rankdata(varied, axis=1))
    return bool(correlations[np.triu_indices(len(varied), 1)].mean() > _SAME_MAP)


def flag_tables(
    tables: Sequence[Table], fault: tuple[str, str] | None, remedies: dict[str, str], fixed_maps: Sequence[str] = ()
) -> Iterator[Row]:
    """Set the flags of one model's tables on one data set. `remedies` is for the methods that must converge."""
    dataset, model = tables[0].dataset, tables[0].model
    unconverged = {}
    for table in (table for table in tables if table.metric == RELATIVE_RESIDUAL.name):
        means = {key: table.mean(key).mean for key in table.cells if key[0] in remedies}
        unconverged = {key: mean for key, mean in means.items() if mean > MOST_RESIDUAL}
    if fault:
        yield dataset, model, None, None, None, *fault
    for key, mean in unconverged.items():
        message = f"Its scores miss the output by {mean:.0%} on average, and {MOST_RESIDUAL:.0%} is the limit."
        yield dataset, model, *key, None, NOT_CONVERGED, f"{message} {remedies[key[0]]}"
    for method in fixed_maps:
        message = "It gives nearly the same map for every picture, so it is a control and not an explanation."
        yield dataset, model, method, "main", None, IGNORES_INPUT, message
    of_methods = dict.fromkeys(unconverged, NOT_CONVERGED) | {(method, "main"): IGNORES_INPUT for method in fixed_maps}
    for table in tables:
        for version in (table, *table.alternatives.values()):
            version.flags = dict.fromkeys(version.cells, fault[0]) if fault else of_methods
        yield from _too_few(table) if table.is_judged else ()


def _too_few(table: Table) -> Iterator[Row]:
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
