"""One input as methods and metrics see it, plug-ins included."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from attriflow.data.text.parts import Input
from attriflow.data.text.passages import BETWEEN_PASSAGES
from attriflow.data.text.units import Split, Unit
from attriflow.data.text.words import Span, count_words, is_unspaced, keep_words
from attriflow.errors import AttriflowError, AttriflowWarning, suggest
from attriflow.methods.inside import Inside, look_inside
from attriflow.models.inputs.encoded import Encoded
from attriflow.models.running.image_classifier import ImageClassifier
from attriflow.models.running.objectives import Objective
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.models.running.text_model import TextModel

Model = TextModel | ImageClassifier


@dataclass(frozen=True)
class Ranked:
    """What gets scores in a text."""

    unit: Unit = "word"
    fields: Collection[str] | None = None
    """The fields whose units are ranked; all by default. The others stay fixed, as the template does."""


class Example(ABC):
    """An input with the objective that is explained. A task without classes has the one target 0."""

    response: str | None = None
    """The text that the model gives, if it gives one."""
    id: str | None = None
    """Its id in a study's data."""

    def __init__(self, clf: Model, target: int | None, batch_size: int | None) -> None:
        self.clf, self.requested, self.batch_size = clf, target, batch_size
        self.objective: Objective = clf.objective
        self.logits: np.ndarray | None = None
        """The values of the model's `forward`. They are filled by the first pass over this input."""
        self.settled_class: int | None = None
        """The prediction that a study has fixed. Near a tie, another batch or precision could give another."""
        self.cache: dict[Hashable, np.ndarray] = {}
        """Intermediate results that a method's variants, and a response's parts, share."""
        self.parts: list[Example] = []
        """Examples of the same input and pass, whose outputs add up to this one's."""

    def sides(self) -> list["Example"]:
        """Where a wholly blank input is a misleading baseline: examples that each rank one field and keep the rest."""
        return []

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """That of its scores."""

    @property
    @abstractmethod
    def cost(self) -> int:
        """The size of one row of a batch: its tokens, or 1 for a picture."""

    @property
    @abstractmethod
    def rows_a_batch(self) -> int:
        """How many inputs like this one go through the model together."""

    @property
    @abstractmethod
    def label(self) -> str:
        """What is explained, as a heading."""

    @abstractmethod
    def forward(self, inputs: Tensor, /) -> Tensor:
        """The explained output (n,), differentiable in a batch of embeddings or pixels."""

    @property
    def details(self) -> dict[str, object]:
        """What every explanation of this example says besides its scores."""
        return {}

    @property
    def words_unread(self) -> int:
        """How many words of the input had no say in the prediction, because they did not fit the model."""
        return 0

    def split(self, into: Split) -> None:
        """Fill `parts`."""
        raise AttriflowError(
            f"only a generated text has parts, and we explain {self.clf.kind.output}. Leave 'split' out."
        )

    @property
    def values(self) -> np.ndarray:
        """The `logits`, computed now if no pass has filled them."""
        ensure_logits([self])
        assert self.logits is not None
        return self.logits

    @property
    def predicted(self) -> int:
        return int(self.values.argmax()) if self.settled_class is None else self.settled_class

    @property
    def target(self) -> int:
        return self.predicted if self.requested is None else self.requested

    @property
    def output(self) -> float:
        return float(self.explained_in(self.values))

    def weights(self, count: int) -> np.ndarray:
        """The weight of each of the model's `count` values in the explained output."""
        return self.objective.weights(count, self.target)

    def explained_in(self, values: np.ndarray) -> np.ndarray:
        """The explained output (...) of the model's values (..., count)."""
        return values @ self.weights(values.shape[-1])

    def _explained(self, values: Tensor) -> Tensor:
        weights = torch.from_numpy(self.weights(values.shape[-1])).to(values.device)
        return (values.double() @ weights).to(torch.promote_types(self.clf.dtype, torch.float32))


class TextExample(Example):
    """A text input with a class. `words` are its units, of any size.

    A task without classes derives its own example from this, and overrides `label` and `measure`.
    """

    clf: TextModel
    explained_tokens = 1
    """Over how many tokens the log-probability of `measure` is a sum."""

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
        self.whole_texts = clf.prompter.parts_of(source).texts
        """Each field before any cut."""
        self._unit = ranked.unit
        self._separator = BETWEEN_PASSAGES if ranked.unit == "passage" else " "
        if not len(self.word_of_token):
            raise AttriflowError(f"The tokenizer finds no token in the text {self.text[:40]!r}. Remove that row.")
        own_ids = [self.encoded.ids[position] for position in self.token_positions]
        if 3 * own_ids.count(clf.prompter.tokenizer.unk_token_id) >= len(own_ids):
            message = "Much of a text is unknown to this tokenizer, so the model cannot read it. Use another model."
            warnings.warn(message, AttriflowWarning, stacklevel=2)

    def _encode(self, source: Input) -> Encoded:
        return self.clf.encode(source)

    @property
    def label(self) -> str:
        return cast(TextClassifier, self.clf).labels[self.target]

    @property
    def details(self) -> dict[str, object]:
        details: dict[str, object] = {}
        if self.encoded.words_cut:
            read = zip(self.encoded.parts.names, self.encoded.parts.texts, strict=True)
            kept = sum(count_words(text) for name, text in read if name not in self.fixed)
            details["truncated"] = {"words_kept": kept, "words_cut": self.encoded.words_cut}
        if window := self.encoded.window:
            length = len(self.encoded.parts.texts[self.encoded.parts.names.index(window.field)])
            details["window"] = asdict(window) | {"end": window.start + length}
        if self.fixed:
            details["fixed"] = self.fixed
        return details

    @property
    def words_unread(self) -> int:
        return self.encoded.words_cut

    @property
    def spans_as_given(self) -> list[Span]:
        """The `spans`, which count within `input`, as places in the given fields. Only a window moves them."""
        shifts = map(self.encoded.characters_before, self.fields)
        return [(start + shift, end + shift) for (start, end), shift in zip(self.spans, shifts, strict=True)]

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
            texts[field] = ("" if all(map(is_unspaced, words)) else self._separator).join(words)
        return self._input_of(texts)

    def measure(self, inputs: Sequence[Input]) -> tuple[np.ndarray, np.ndarray]:
        """For other inputs: the explained output, and the log-probability of what is explained, or NaN without one."""
        clf = cast(TextClassifier, self.clf)
        logits = clf.query(inputs, self.batch_size)
        return self.explained_in(logits), clf.objective.log_probabilities(logits)[:, self.target]

    def outputs(self, texts: Sequence[Input]) -> np.ndarray:
        """The explained output for other inputs, which may be empty."""
        return self.measure(texts)[0]


class ImageExample(Example):
    """A picture with a class."""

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

    @property
    def label(self) -> str:
        return self.clf.labels[self.target]

    def forward(self, pixels: Tensor) -> Tensor:
        """The explained output (n,) for pixels (n, channels, height, width)."""
        return self._explained(self.clf.forward(pixels.to(self.clf.dtype)))


def ensure_logits(examples: Sequence[Example]) -> None:
    """Run the model, in batches, on those examples that no pass has seen."""
    waiting = [example for example in examples if example.logits is None]
    if not waiting:
        return
    clf, size = waiting[0].clf, waiting[0].batch_size
    if isinstance(clf, ImageClassifier):
        rows = list(clf.query([example.pixels for example in cast(list[ImageExample], waiting)], size))
    else:
        rows = clf.run([example.encoded for example in cast(list[TextExample], waiting)], size)
    for example, logits in zip(waiting, rows, strict=True):
        example.logits = logits


def as_array(values: Tensor | ArrayLike) -> np.ndarray:
    return values.detach().double().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values, np.float64)
