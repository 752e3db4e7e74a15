"""What a family of metrics receives and yields."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from attriflow.data.rationales import Rationale
from attriflow.data.records import Record
from attriflow.methods.explanation import Explanation
from attriflow.metrics.registry import Evaluation
from attriflow.seeding import derive_rng

Key = tuple[str, str]
"""Method and variant."""
Values = dict[str, float | None]


@dataclass
class Case:
    """One example with every method's explanation of it, so that they can share perturbed inputs."""

    record: Record
    predicted: int
    explanations: dict[Key, Explanation]
    by_target: dict[Key, dict[int, Explanation]] = field(default_factory=dict)
    example: Any = None

    @property
    def correct(self) -> bool:
        return self.predicted == self.record.label


Results = Iterator[tuple[Case, Key, Values]]


@dataclass
class Context:
    clf: Any
    settings: Evaluation
    seed: int
    references: dict[str, dict[str, Rationale]] = field(default_factory=dict)
    source: Any = None
    """The data set's own folder, for metrics that read more of it."""
    explainer: Callable[[Key, Any], np.ndarray] | None = None
    """Runs a method again on another example, for metrics that perturb the input or the model."""
    unit: str = "word"
    notes: dict[str, Any] = field(default_factory=dict)
    """Findings that belong to no single example."""

    def rng(self, purpose: str, case: Case) -> np.random.Generator:
        """The same draws for every method."""
        return derive_rng(self.seed, purpose, case.record.id)

    def ranked_scores(self, scores: np.ndarray) -> np.ndarray:
        return np.abs(scores) if self.settings.rank_by == "magnitude" else scores

    def order(self, scores: np.ndarray, case: Case) -> list[int]:
        """Positions, best first. Ties break at random."""
        return np.lexsort((self.rng("ties", case).random(len(scores)), -self.ranked_scores(scores))).tolist()

    def judges_agreement(self, case: Case) -> bool:
        return case.correct or self.settings.agreement_on == "all"

    def judges_faithfulness(self, case: Case) -> bool:
        return case.correct or self.settings.faithfulness_on == "all"


def spearman(first: Any, second: Any) -> float | None:
    from scipy.stats import rankdata

    if len(first) < 2 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return float(np.corrcoef(rankdata(first), rankdata(second))[0, 1])


def is_uninformative(scores: np.ndarray) -> bool:
    """A map that is constant, or has no positive entry, points at nothing."""
    return bool(np.ptp(scores) == 0 or scores.max() <= 0)
