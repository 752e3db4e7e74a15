"""What a metric family's `evaluate` receives (cases and a context) and what it yields (values)."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.data.text.parts import Input
from attriflow.methods.explanation import Explanation
from attriflow.metrics.registry import Evaluation
from attriflow.seeding import derive_rng

Key = tuple[str, str]
"""A method's name and its variant, such as `("omenn", "main")`."""
Values = dict[str, float | None]
"""One explanation's value on each metric, by the metric's name. An undefined value is None."""
Query = TypeVar("Query", bound=Hashable)


@dataclass
class Case:
    """One example with every method's explanation of it, so that the methods can share perturbed inputs."""

    record: Record
    predicted: int
    """The index of the class that the model predicts."""
    explanations: dict[Key, Explanation]
    by_target: dict[Key, dict[int, Explanation]] = field(default_factory=dict)
    """Each method's explanations of several classes, by the class's index. FunnyBirds needs these."""
    example: Any = None
    """The input together with the model, which can be run on perturbed copies. None where a metric needs no model."""
    answers: dict[Hashable, np.ndarray] = field(default_factory=dict)
    """A cache of the model's outputs for perturbed inputs, shared by all methods and alternatives."""

    @property
    def correct(self) -> bool:
        return self.predicted == self.record.label

    def cached_outputs(
        self, output_name: str, queries: Sequence[Query], run_model: Callable[[list[Query]], Iterable[np.ndarray]]
    ) -> np.ndarray:
        """The model's output for each query, as rows. Those not yet cached go to `run_model`, in one call.

        `output_name`, such as "logits", keeps different sorts of output apart in the cache.
        """
        uncached = [query for query in dict.fromkeys(queries) if (output_name, query) not in self.answers]
        if uncached:
            for query, row in zip(uncached, run_model(uncached), strict=True):
                self.answers[output_name, query] = row
        return np.array([self.answers[output_name, query] for query in queries])

    def measure(self, inputs: Sequence[Input]) -> tuple[np.ndarray, np.ndarray]:
        """Run the model on perturbed texts.

        Returns each text's explained output, and its log-probability of the explained class or response.
        """
        rows = self.cached_outputs("measure", inputs, lambda texts: np.column_stack(self.example.measure(texts)))
        outputs, log_probabilities = rows.reshape(-1, 2).T
        return outputs, log_probabilities


Results = Iterator[tuple[Case, Key, Values]]
"""What a metric family yields: an example, a method, and the values of that method's explanation."""


@dataclass
class Context:
    """What all examples of one evaluation share: the model, the settings, the seed and the references."""

    clf: Any
    settings: Evaluation
    seed: int
    references: dict[str, dict[str, Rationale]] = field(default_factory=dict)
    """Each reference's rationales, by the reference's name and then by the example's id."""
    source: Path | None = None
    """The data set's folder, for metrics that read more files from it."""
    explainer: Callable[[Key, Any], np.ndarray] | None = None
    """A function that runs a method on another example and returns its scores, for metrics that perturb the input or
    the model."""
    unit: str = "word"
    notes: dict[str, Any] = field(default_factory=dict)
    """What a metric family measures about the whole job and not about one example, such as FunnyBirds' thresholds."""

    def rng(self, purpose: str, case: Case) -> np.random.Generator:
        """A random generator for this purpose and example. Every method gets the same draws."""
        return derive_rng(self.seed, purpose, case.record.id)

    def ranked_scores(self, scores: np.ndarray) -> np.ndarray:
        """The numbers by which units are ranked: the scores, or their sizes under `rank_by: magnitude`."""
        return np.abs(scores) if self.settings.rank_by == "magnitude" else scores

    def order(self, scores: np.ndarray, case: Case) -> list[int]:
        """The positions of the units, from the best score to the worst. Ties break at random."""
        return np.lexsort((self.rng("ties", case).random(len(scores)), -self.ranked_scores(scores))).tolist()

    def judges_agreement(self, case: Case) -> bool:
        """Whether agreement is measured on this example, given `agreement_on` and whether the model gets it right."""
        return case.correct or self.settings.agreement_on == "all"

    def judges_faithfulness(self, case: Case) -> bool:
        """Whether faithfulness is measured on this example, given `faithfulness_on` and whether the model gets it
        right.
        """
        return case.correct or self.settings.faithfulness_on == "all"


def spearman(first: Sequence[float] | np.ndarray, second: Sequence[float] | np.ndarray) -> float | None:
    """Spearman's rank correlation, or None if there are fewer than two values or either side is constant."""
    from scipy.stats import rankdata

    if len(first) < 2 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return float(np.corrcoef(rankdata(first), rankdata(second))[0, 1])


def is_uninformative(scores: np.ndarray) -> bool:
    """Whether a picture's map points at nothing, because it is constant or has no positive score."""
    return bool(np.ptp(scores) == 0 or scores.max() <= 0)
