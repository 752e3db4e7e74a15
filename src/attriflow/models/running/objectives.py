"""The one number that is explained, as a linear function of the values that a model's `forward` gives."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax


class Objective(Protocol):
    """Defines the number that is explained, as a weighted sum of the values that a model's `forward` gives.

    Because this is linear, scores that add up exactly to each of those values also add up exactly to the sum.
    """

    def weights(self, count: int, target: int) -> np.ndarray:
        """The weight of each of the model's `count` values in the explained output."""


@dataclass(frozen=True)
class ClassObjective:
    """The explained output of a classifier, which gives one logit for each class."""

    kind: Literal["margin", "logit", "independent"]
    """What is explained. "margin": the target's logit minus the mean of the others, for text classes that exclude
    each other. "logit": the target's logit, for image classes. "independent": the logit of an output that competes
    with no other, such as a reward, a regression or one of many labels."""

    def weights(self, count: int, target: int) -> np.ndarray:
        weights = np.full(count, -1 / (count - 1) if self.kind == "margin" else 0.0)
        weights[target] = 1
        return weights

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits) if self.kind == "independent" else softmax(logits, axis=-1)

    def log_probabilities(self, logits: np.ndarray) -> np.ndarray:
        return log_expit(logits) if self.kind == "independent" else log_softmax(logits, axis=-1)


@dataclass(frozen=True)
class SumObjective:
    """Explains the sum of the values that a model's `forward` gives, such as one for each token of a response."""

    first: int = 0
    stop: int | None = None
    """The end of the slice `[first:stop]` of the terms that are added up. None takes them to the last."""

    def weights(self, count: int, target: int) -> np.ndarray:
        weights = np.zeros(count)
        weights[self.first : self.stop] = 1
        return weights
