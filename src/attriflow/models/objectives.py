"""The one number that is explained, as a linear function of the network's logits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from scipy.special import expit, log_expit, log_softmax, softmax
from torch import Tensor

from attriflow.data.words import Span


@dataclass(frozen=True)
class ClassObjective:
    """For a model with one logit a class."""

    kind: Literal["margin", "logit", "independent"]
    """Text classes that exclude each other have a margin. An image's class has its logit, and so has an output that
    stands by itself: a reward, a regression, or one of many labels."""

    def weights(self, classes: int, target: int) -> np.ndarray:
        """Each logit's weight in the explained output."""
        weights = np.full(classes, -1 / (classes - 1) if self.kind == "margin" else 0.0)
        weights[target] = 1
        return weights

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits) if self.kind == "independent" else softmax(logits, axis=-1)

    def log_probabilities(self, logits: np.ndarray) -> np.ndarray:
        return log_expit(logits) if self.kind == "independent" else log_softmax(logits, axis=-1)


@dataclass(frozen=True)
class Response:
    """A language model's response, and the part of it that is explained."""

    text: str
    span: Span
    """The characters of the explained tokens."""
    ids: tuple[int, ...]
    """Its tokens, up to the last one explained."""
    explained: int
    """How many of those, counted from the end, are explained."""
    foil: str | None = None
    """The text of the one token that the explained one is set against."""
    foil_id: int | None = None
    is_cut: bool = False
    """Whether generating stopped at the limit, and not at the response's own end."""


class ResponseObjective:
    """For a batch of responses. Its logits (rows, steps, vocabulary) are those before the explained tokens."""

    def __init__(self, responses: Sequence[Response], device: torch.device) -> None:
        counts = torch.tensor([response.explained for response in responses], device=device)
        steps = torch.arange(int(counts.max()), device=device)
        self.is_used = steps < counts[:, None]
        self.from_end = (counts[:, None] - steps).clamp(min=1)
        """For each step, how far from the end of its row the logits are read."""
        tokens = [torch.tensor(response.ids[-response.explained :]) for response in responses]
        self.tokens = torch.nn.utils.rnn.pad_sequence(tokens, batch_first=True).to(device)[..., None]
        self.has_foil = torch.tensor([[response.foil_id is not None] for response in responses], device=device)
        foils = torch.tensor([response.foil_id or 0 for response in responses], device=device)
        self.foils = foils[:, None, None].expand_as(self.tokens)

    def output(self, logits: Tensor) -> Tensor:
        """(rows, 1): the sum of each token's logit, less its foil's or else the vocabulary's mean."""
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        own, foil = logits.gather(2, self.tokens)[..., 0], logits.gather(2, self.foils)[..., 0]
        return ((own - torch.where(self.has_foil, foil, logits.mean(2))) * self.is_used).sum(1, keepdim=True)

    def log_probability(self, logits: Tensor) -> Tensor:
        """(rows, 1): of the explained tokens. With a foil, it is the probability in a choice between the two."""
        whole = (logits.double().log_softmax(2).gather(2, self.tokens)[..., 0] * self.is_used).sum(1, keepdim=True)
        return torch.where(self.has_foil, torch.nn.functional.logsigmoid(self.output(logits).double()), whole)
