"""One input as methods and metrics see it, plug-ins included."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attriflow.data.inputs import Input
from attriflow.data.words import is_unspaced, keep_words
from attriflow.errors import AttriflowError, suggest
from attriflow.methods.inside import Inside, look_inside
from attriflow.models.encoded import Encoded, Unit
from attriflow.models.image import ImageClassifier
from attriflow.models.language import LanguageModel
from attriflow.models.objectives import Response
from attriflow.models.text import TextClassifier
from attriflow.models.text_model import TextModel

Model = TextClassifier | LanguageModel | ImageClassifier


@dataclass(frozen=True)
class Ranked:
    """What gets scores in a text."""

    unit: Unit = "word"
    fields: Collection[str] | None = None
    """The fields whose units are ranked; all by default. The others stay fixed, as the template does."""


def output_weights(clf: TextModel | ImageClassifier, target: int) -> np.ndarray:
    """Each logit's weight in the explained output."""
    return clf.objective.weights(len(clf.labels), target)


class Example:
    """An input with the objective that is explained."""

    def __init__(self, clf: Any, target: int | None, batch_size: int | None) -> None:
        self.clf, self.requested, self.batch_size = clf, target, batch_size
        self.logits: Any = None
        """Filled by the first forward pass over this input."""
        self.settled_class: int | None = None
        """The prediction that a study has fixed. Near a tie, another batch or precision could give another."""
        self.cache: dict[Hashable, np.ndarray] = {}
        """Intermediate results that a method's variants share."""

    @property
    def predicted(self) -> int:
        if self.settled_class is not None:
            return self.settled_class
        ensure_logits([self])
        return int(self.logits.argmax())

    @property
    def target(self) -> int:
        return self.predicted if self.requested is None else self.requested

    @property
    def output(self) -> float:
        ensure_logits([self])
        return float(self.logits @ output_weights(self.clf, self.target))

    def _explained(self, logits: Tensor) -> Tensor:
        weights = torch.from_numpy(output_weights(self.clf, self.target)).to(logits.device)
        return (logits.double() @ weights).to(torch.promote_types(self.clf.dtype, torch.float32))


class TextExample(Example):
    """A text input with a class. `words` are its units, which may be sentences."""

    response: str | None = None

    def __init__(
        self,
        clf: TextModel,
        source: Input,
        target: int | None = None,
        batch_size: int | None = None,
        ranked: Ranked = Ranked(),
    ):
        super().__init__(clf, target, batch_size)
        self.encoded, self._is_plain = self._encode(source), isinstance(source, str)
        parts = self.encoded.parts
        for name in set(ranked.fields or ()) - set(parts.names):
            raise AttriflowError(f"'fields' names '{name}', which the input lacks. {suggest(name, parts.names)}")
        self._units = self.encoded.units(ranked.unit, ranked.fields or parts.names)
        self.text, self.spans, self.word_of_token = parts.joined, self._units.spans, self._units.unit_of_token
        self.fields = [parts.names[field] for field in self._units.fields]
        self.words = [parts.texts[field][a:b] for field, (a, b) in zip(self._units.fields, self.spans, strict=True)]
        self.fixed = {
            name: text for name, text in zip(parts.names, parts.texts, strict=True) if name not in self.fields
        }
        """The fields that are not ranked."""
        if not len(self.word_of_token):
            raise AttriflowError(f"The tokenizer finds no token in the text {self.text[:40]!r}. Remove that row.")

    def _encode(self, source: Input) -> Encoded:
        return self.clf.prompter.encode(source)

    @property
    def input(self) -> Input:
        """The whole input, as `keeping` gives its parts."""
        return self._input_of(self.encoded.parts.texts)

    def _input_of(self, texts: Sequence[str]) -> Input:
        return texts[0] if self._is_plain else self.encoded.parts.with_texts(texts)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.words),)

    @property
    def rows_a_batch(self) -> int:
        return self.batch_size or self.clf.rows_a_batch(self.encoded)

    @property
    def cost(self) -> int:
        return self.clf.cost(self.encoded)

    @property
    def token_positions(self) -> np.ndarray:
        """Where the units' tokens lie among all those of the model's input."""
        return self._units.positions

    @property
    def computed_positions(self) -> np.ndarray:
        """The same among the tokens that follow the shared prefix."""
        return self.token_positions - self.clf.shared_prefix_length([self.encoded])

    @property
    def embeddings(self) -> Tensor:
        """Of the units' own tokens: (1, tokens, width)."""
        return self.clf.embed([self.encoded])[:, self.computed_positions]

    def forward(self, embeddings: Tensor) -> Tensor:
        """The explained output (n,) for the units' embeddings (n, tokens, width), with the template unchanged."""
        around = self.clf.embed([self.encoded]).expand(len(embeddings), -1, -1)
        own = torch.from_numpy(self.computed_positions).to(around.device)
        whole = around.index_copy(1, own, embeddings.to(around.dtype))
        return self._explained(self.clf.forward([self.encoded] * len(whole), whole))

    def inside(self) -> Inside:
        """The model's attention maps and hidden states on this input, with their gradients."""
        return look_inside(self.clf, self.encoded, self.token_positions, self._explained)

    def pool(self, token_scores: Tensor | np.ndarray | Sequence[float], *, signed: bool = True) -> np.ndarray:
        """Unit scores from one score a token: the sum if signed, else the maximum."""
        values = as_array(token_scores).reshape(-1)
        if len(values) != len(self.word_of_token):
            raise AttriflowError(
                f"pool needs one score for each of {len(self.word_of_token)} tokens, not {len(values)}."
            )
        pooled = np.zeros(len(self.words))
        if not signed:
            pooled[self.word_of_token] = values
        (np.add if signed else np.maximum).at(pooled, self.word_of_token, values)
        return pooled

    def keeping(self, positions: Iterable[int], replacement: str | None = None) -> Input:
        """The input with only the units at these positions. A string stays a string."""
        kept, texts = list(positions), list(self.encoded.parts.texts)
        for field in set(self._units.fields):
            first, count = self._units.fields.index(field), self._units.fields.count(field)
            own = (position - first for position in kept)
            texts[field] = keep_words(texts[field], self.spans[first : first + count], own, replacement)
        return self._input_of(texts)

    def arranged(self, positions: Sequence[int]) -> Input:
        """An input of these units in this order, each in its own field."""
        texts = list(self.encoded.parts.texts)
        for field in set(self._units.fields):
            words = [self.words[position] for position in positions if self._units.fields[position] == field]
            texts[field] = ("" if all(map(is_unspaced, words)) else " ").join(words)
        return self._input_of(texts)

    def measure(self, inputs: Sequence[Input]) -> tuple[np.ndarray, np.ndarray]:
        """For other inputs: the explained output, and the log-probability of what is explained."""
        logits = self.clf.query(inputs, self.batch_size)
        return logits @ output_weights(self.clf, self.target), self.clf.objective.log_probabilities(logits)[
            :, self.target
        ]

    def outputs(self, texts: Sequence[Input]) -> np.ndarray:
        """The explained output for other inputs, which may be empty."""
        return self.measure(texts)[0]


class ResponseExample(TextExample):
    """A text input with a language model's response."""

    def __init__(self, clf: LanguageModel, source: Input, response: Response, batch_size: int | None, ranked: Ranked):
        self.explained, self.response = response, response.text
        super().__init__(clf, source, 0, batch_size, ranked)
        self.settled_class = 0

    def _encode(self, source: Input) -> Encoded:
        return self.clf.encode(source, self.explained)

    def measure(self, inputs: Sequence[Input]) -> tuple[np.ndarray, np.ndarray]:
        outputs, log_probabilities = self.clf.measure(inputs, self.explained, self.batch_size).T
        return outputs, log_probabilities


class ImageExample(Example):
    clf: ImageClassifier
    cost = 1

    def __init__(self, clf: ImageClassifier, pixels: Tensor, target: int | None = None, batch_size: int | None = None):
        super().__init__(clf, target, batch_size)
        self.pixels = pixels
        """The model's input: (channels, height, width)."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.pixels.shape[1:])

    @property
    def rows_a_batch(self) -> int:
        return self.batch_size or self.clf.rows_a_batch

    def forward(self, pixels: Tensor) -> Tensor:
        """The explained output (n,) for pixels (n, channels, height, width)."""
        return self._explained(self.clf.forward(pixels.to(self.clf.dtype)))


def ensure_logits(examples: Sequence[Any]) -> None:
    waiting = [example for example in examples if example.logits is None]
    if not waiting:
        return
    clf, size = waiting[0].clf, waiting[0].batch_size
    if clf.inputs == "text":
        rows = clf.run([example.encoded for example in waiting], size)
    else:
        rows = clf.query([example.pixels for example in waiting], size)
    for example, logits in zip(waiting, rows, strict=True):
        example.logits = logits


def as_array(values: Any) -> np.ndarray:
    return values.detach().double().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values, np.float64)
