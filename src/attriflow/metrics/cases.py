"""What the `evaluate` of a metric's module receives (a `Case` for each example, and a `Context`) and yields."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.data.text.parts import Input
from attriflow.methods.explanation import Explanation
from attriflow.metrics.registry import Evaluation
from attriflow.metrics.values import has_failed
from attriflow.seeding import derive_rng

Key = tuple[str, str]
"""A method's name and its variant, such as `("omenn", "main")`. A variant is a named set of options with which the
method also runs, and "main" stands for its own options."""
Values = dict[str, float | None]
"""One explanation's value on each metric, by the metric's name. An undefined value is None."""
Query = TypeVar("Query", bound=Hashable)


@dataclass
class Case:
    """One test example with every method's explanation of it, and a cache of model outputs that the methods share."""

    record: Record
    predicted: int
    """The index of the class that the model predicts."""
    explanations: dict[Key, Explanation]
    by_target: dict[Key, dict[int, Explanation]] = field(default_factory=dict)
    """Each method's explanations of several classes, by the class's index. FunnyBirds needs these."""
    example: Any = None
    """The input bound to the model, as the methods get it, with which a metric can run the model on perturbed copies.
    None where a metric needs no model."""
    answers: dict[Hashable, np.ndarray] = field(default_factory=dict)
    """A cache of the model's outputs for perturbed inputs, shared by all methods and all evaluation settings."""
    failed: set[Key] = field(default_factory=set)
    """The methods that have failed on this example."""
    _perturbed: dict[tuple[frozenset[int], str | None], Input] = field(default_factory=dict, init=False, repr=False)

    @property
    def correct(self) -> bool:
        return self.predicted == self.record.label

    def add(self, key: Key, explanation: Explanation) -> None:
        """Add a method's explanation. That of the predicted class must come before those of any other classes.

        Where the method has failed, its scores become zeros, which every metric takes.
        """
        if has_failed(explanation.scores):
            self.failed.add(key)
            explanation = replace(explanation, scores=np.zeros_like(explanation.scores))
        self.explanations.setdefault(key, explanation)
        self.by_target.setdefault(key, {})[explanation.target] = explanation

    def keeping(self, positions: Iterable[int], replacement: str | None) -> Input:
        """The example's text with only these words, as from `example.keeping`.

        It is cached, since methods and evaluation settings often keep the same words.
        """
        kept = frozenset(positions)
        if (kept, replacement) not in self._perturbed:
            self._perturbed[kept, replacement] = self.example.keeping(kept, replacement)
        return self._perturbed[kept, replacement]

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
        """Run the model on perturbed texts, and return two arrays with a number for each text.

        The first holds the output that the methods attribute, such as the logit margin of the explained class. The
        second holds the log-probability of the explained class or response.
        """
        rows = self.cached_outputs("measure", inputs, lambda texts: np.column_stack(self.example.measure(texts)))
        outputs, log_probabilities = rows.reshape(-1, 2).T
        return outputs, log_probabilities


Results = Iterator[tuple[Case, Key, Values]]
"""What a metric family yields: an example, a method, and the values of that method's explanation."""


@dataclass
class Context:
    """What all examples of one evaluation share: the model, the settings, the seed and the ground-truth rationales."""

    clf: Any
    settings: Evaluation
    seed: int
    references: dict[str, dict[str, Rationale]] = field(default_factory=dict)
    """Outside statements of which words matter, such as people's highlights: by their name in the config, and then by
    the example's id."""
    source: Path | None = None
    """The data set's folder, for metrics that read more files from it."""
    explainer: Callable[[Key, Any], np.ndarray] | None = None
    """A function that runs a method on another example and returns its scores, for metrics that perturb the input or
    the model."""
    unit: str = "word"
    notes: dict[str, Any] = field(default_factory=dict)
    """Results about all the examples together, which a metric may write here, such as the thresholds that FunnyBirds
    chose."""

    def rng(self, purpose: str, case: Case) -> np.random.Generator:
        """A random generator seeded by the study's seed, the example and the name `purpose`.

        Every method therefore gets the same draws.
        """
        return derive_rng(self.seed, purpose, case.record.id)

    def ranked_scores(self, scores: np.ndarray) -> np.ndarray:
        """What words or pixels are ranked by: the scores, or their absolute values with `rank_by: magnitude`."""
        return np.abs(scores) if self.settings.rank_by == "magnitude" else scores

    def order(self, scores: np.ndarray, case: Case) -> list[int]:
        """The indices of `scores`, from the highest to the lowest of `ranked_scores`. Ties break at random."""
        return np.lexsort((self.rng("ties", case).random(len(scores)), -self.ranked_scores(scores))).tolist()

    def judges_agreement(self, case: Case) -> bool:
        """Whether this example is compared with annotations of the words that matter.

        Under `agreement_on: correct`, it is skipped if the model gets it wrong.
        """
        return case.correct or self.settings.agreement_on == "all"

    def judges_faithfulness(self, case: Case) -> bool:
        """Whether faithfulness metrics use this example.

        Under `faithfulness_on: correct`, they skip it if the model gets it wrong.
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
