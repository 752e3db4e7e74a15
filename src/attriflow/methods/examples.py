"""The `example` that every method and metric gets: one input, with ways to run the model on changed versions of it."""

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
from attriflow.data.text.units import ResponseUnit, Unit
from attriflow.data.text.words import Span, count_words, is_unspaced, keep_words
from attriflow.errors import AttriflowError, AttriflowWarning, suggest
from attriflow.methods.inside import Inside, look_inside
from attriflow.models.inputs.encoded import Encoded
from attriflow.models.running.as_module import ExplainedOutput
from attriflow.models.running.image_classifier import ImageClassifier
from attriflow.models.running.objectives import Objective
from attriflow.models.running.runtime import later_hooks_last, replaced
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.models.running.text_model import TextModel

Model = TextModel | ImageClassifier
"""Any model that one of attriflow's loaders returns."""


@dataclass(frozen=True)
class ScoredUnits:
    """Which pieces of a text input get scores: their size, such as words, and the fields, such as "question"."""

    unit: Unit = "word"
    """The piece of text that gets one score: a token, a word, a sentence or a passage."""
    fields: Collection[str] | None = None
    """The names of the input's texts that get scores, such as "question"; all by default.

    The other texts stay fixed, as the prompt's words do.
    """


class Example(ABC):
    """One input of a model, with the output that is explained. If the task has no classes, `target` is 0."""

    response: str | None = None
    """The text of the response or the extracted answer, if the model gives one."""
    id: str | None = None
    """The example's id in a study's data, as in the results' column `example_id`. In `explain` it is `None`."""

    def __init__(self, clf: Model, target: int | None, batch_size: int | None) -> None:
        self.clf = clf
        self.requested = target
        """The class that the caller asked to explain. With `None`, the predicted class is explained."""
        self.batch_size = batch_size
        """How many inputs go through the model together. With `None`, the model chooses by the input's size."""
        self.objective: Objective = clf.objective
        """The rule that combines the model's logits into the explained output."""
        self.logits: np.ndarray | None = None
        """What the model's `forward` gives for this input, or `None` until the first forward pass fills it in."""
        self.settled_class: int | None = None
        """The predicted class that a study stored earlier, or `None`. If set, it overrides the logits' argmax.

        Near a tie, another batch or precision could otherwise change the prediction.
        """
        self.cache: dict[Hashable, np.ndarray] = {}
        """Intermediate results, such as hidden states, for reuse under other options and by a response's parts."""
        self.parts: list[Example] = []
        """If a generated response is split into sentences, words or tokens, one example for each of them.

        They share this example's input, and their explained outputs add up to this example's.
        """

    def one_for_each_field(self) -> list["Example"]:
        """Return copies of this example that each score one of its texts (*fields*), or for most tasks an empty list.

        A task returns copies if emptying all its texts at once is a misleading baseline, as for the cosine of two
        texts.
        """
        return []

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of the scores: (len(words),) for a text, or (height, width) for a picture."""

    @property
    @abstractmethod
    def cost(self) -> int:
        """How much room this input takes in a batch: its number of tokens, or 1 for a picture."""

    @property
    @abstractmethod
    def rows_a_batch(self) -> int:
        """How many inputs like this one go through the model together."""

    @property
    @abstractmethod
    def label(self) -> str:
        """What is explained, in words for a heading: for example, the class's label or the response's text."""

    @abstractmethod
    def forward(self, inputs: Tensor, /) -> Tensor:
        """Return the explained output (n,) for a batch of n embeddings or pictures. It is differentiable in them."""

    def as_module(self) -> ExplainedOutput:
        """Return `forward` as a torch module, whose submodule `model` is the real model. Add any hooks afterwards."""
        return ExplainedOutput(self.clf.model, self.forward)

    @property
    def details(self) -> dict[str, object]:
        """Entries for the `details` of every explanation of this example, such as how many words were cut off."""
        return {}

    @property
    def words_unread(self) -> int:
        """How many words of the input had no say in the prediction, because they did not fit the model."""
        return 0

    def split(self, into: ResponseUnit) -> None:
        """Split the response into sentences, words or tokens, and put an example for each of them into `parts`."""
        raise AttriflowError(
            f"only a generated text has parts, and we explain {self.clf.kind.output}. Leave 'split' out."
        )

    @property
    def values(self) -> np.ndarray:
        """The model's logits for this input. Unlike `logits`, this runs the model if no pass has computed them yet."""
        ensure_logits([self])
        assert self.logits is not None
        return self.logits

    @property
    def predicted(self) -> int:
        """The index of the class that the model predicts."""
        return int(self.values.argmax()) if self.settled_class is None else self.settled_class

    @property
    def target(self) -> int:
        """The index of the class that is explained: the requested one, or else the predicted one."""
        return self.predicted if self.requested is None else self.requested

    @property
    def output(self) -> float:
        """The explained output for the unchanged input: the number that the scores are about."""
        return float(self.explained_in(self.values))

    def weights(self, count: int) -> np.ndarray:
        """The weight of each of the model's `count` logits in the explained output."""
        return self.objective.weights(count, self.target)

    def explained_in(self, values: np.ndarray) -> np.ndarray:
        """Combine the model's logits (..., count) into the explained output (...)."""
        return values @ self.weights(values.shape[-1])

    def _explained_output(self, values: Tensor) -> Tensor:
        """Combine logits (n, count) into the explained output (n,), differentiably and in at least float32."""
        weights = torch.from_numpy(self.weights(values.shape[-1])).to(values.device)
        return (values.double() @ weights).to(torch.promote_types(self.clf.dtype, torch.float32))


class TextExample(Example):
    """A text input with the class that is explained. Its `words` are the *units*, the pieces that get a score each.

    A unit may also be a token, a sentence or a passage. A task without classes derives its own example from this class,
    and overrides `label` and `measure`.
    """

    clf: TextModel
    explained_tokens = 1
    """The number of tokens that the log-probability from `measure` sums over: 1, or more for a response."""

    def __init__(
        self,
        clf: TextModel,
        source: Input,
        target: int | None = None,
        batch_size: int | None = None,
        scored: ScoredUnits = ScoredUnits(),
    ):
        super().__init__(clf, target, batch_size)
        self.encoded = self._encode(source)
        """The input as tokens, within its prompt and cut to fit the model."""
        parts = self.encoded.parts
        for name in scored.fields or ():
            if name not in parts.names:
                raise AttriflowError(f"'fields' names '{name}', which the input lacks. {suggest(name, parts.names)}")
        self._is_string = isinstance(source, str)
        self._unit = scored.unit
        self._units = self.encoded.units(scored.unit, scored.fields or parts.names)
        self._separator = BETWEEN_PASSAGES if scored.unit == "passage" else " "
        self.text = parts.joined
        """The text that the model reads, without its prompt. Several fields are joined by line breaks."""
        self.spans = self._units.spans
        """The start and end of each of `words`, in characters of its own text (field) after that was cut to fit."""
        self.word_of_token = self._units.unit_of_token
        """For each token that gets a score, the index in `words` of the word, sentence or passage that it is in."""
        self.fields = [parts.names[field] for field in self._units.fields]
        """For each of `words`, the name of the input's text that it is in, such as "question" or "context"."""
        self.words = [
            parts.texts[field][start:end] for field, (start, end) in zip(self._units.fields, self.spans, strict=True)
        ]
        """The pieces of text that get one score each: words, or else tokens, sentences or passages."""
        self.fixed = {
            name: text for name, text in zip(parts.names, parts.texts, strict=True) if name not in self.fields
        }
        """The input's texts that get no scores, by name, such as {"question": "Who won?"}."""
        self.whole_texts = clf.prompter.parts_of(source).texts
        """Each of the input's texts, such as a question and its context, before it was cut to fit the model."""
        self._check_tokens()

    def _check_tokens(self) -> None:
        """Refuse a text without tokens, and warn if a third or more of its tokens are the unknown token."""
        if not len(self.word_of_token):
            raise AttriflowError(f"The tokenizer finds no token in the text {self.text[:40]!r}. Remove that row.")
        token_ids = [self.encoded.ids[position] for position in self.token_positions]
        if 3 * token_ids.count(self.clf.prompter.tokenizer.unk_token_id) >= len(token_ids):
            message = "Much of a text is unknown to this tokenizer, so the model cannot read it. Use another model."
            warnings.warn(message, AttriflowWarning, stacklevel=3)

    def _encode(self, source: Input) -> Encoded:
        return self.clf.encode(source)

    @property
    def label(self) -> str:
        return cast(TextClassifier, self.clf).labels[self.target]

    @property
    def details(self) -> dict[str, object]:
        details: dict[str, object] = {}
        if self.encoded.words_cut:
            read_fields = zip(self.encoded.parts.names, self.encoded.parts.texts, strict=True)
            words_kept = sum(count_words(text) for name, text in read_fields if name not in self.fixed)
            details["truncated"] = {"words_kept": words_kept, "words_cut": self.encoded.words_cut}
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
        """The start and end of each of `words`, in characters of its own text (field) as the user gave it.

        They differ from `spans` only where the model reads a window from the middle of a long context.
        """
        shifts = map(self.encoded.characters_before, self.fields)
        return [(start + shift, end + shift) for (start, end), shift in zip(self.spans, shifts, strict=True)]

    @property
    def input(self) -> Input:
        """The input that the model reads, after any cut to fit it. It is a string if a string was given."""
        return self._input_with_texts(self.encoded.parts.texts)

    def _input_with_texts(self, texts: Sequence[str]) -> Input:
        return texts[0] if self._is_string else self.encoded.parts.with_texts(texts)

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
        """The positions of the tokens that get scores, among all tokens of the model's input including the prompt's."""
        return self._units.positions

    @property
    def computed_positions(self) -> np.ndarray:
        """The positions of the tokens that get scores, counted from the end of the prefix that all prompts share.

        The model runs that prefix only once, so the tensors of a forward pass leave its tokens out.
        """
        return self.token_positions - self.clf.shared_prefix_length([self.encoded])

    @property
    def embeddings(self) -> Tensor:
        """The embeddings of the tokens that get scores, without those of the prompt: (1, tokens, width)."""
        return self.clf.embed([self.encoded])[:, self.computed_positions]

    def forward(self, embeddings: Tensor) -> Tensor:
        """Return the explained output (n,) when the tokens that get scores have these embeddings (n, tokens, width).

        The embeddings of all other tokens, such as the prompt's, stay as they are.
        """
        return self._forward_within(self.clf.embed([self.encoded]), embeddings)

    def _forward_within(self, original: Tensor, embeddings: Tensor) -> Tensor:
        """Run the model on `original`, the embeddings of all tokens, with `embeddings` for those that get scores."""
        positions = torch.from_numpy(self.computed_positions).to(original.device)
        changed = original.expand(len(embeddings), -1, -1).index_copy(1, positions, embeddings.to(original.dtype))
        return self._explained_output(self.clf.forward([self.encoded] * len(changed), changed))

    def as_module(self) -> ExplainedOutput:
        # Hooks must see one pass over all the tokens, with no extra one for the prompt's prefix or for the lookup.
        with replaced(self.clf, "share_prefix", False):
            original = self.clf.embed([self.encoded])
        hooks_after_swap = later_hooks_last(self.clf.lookup)

        def run(embeddings: Tensor) -> Tensor:
            with replaced(self.clf, "share_prefix", False), hooks_after_swap():
                return self._forward_within(original, embeddings)

        return ExplainedOutput(self.clf.model, run)

    def inside(self) -> Inside:
        """The model's attention maps and hidden states on this input, with their gradients."""
        return look_inside(self.clf, self.encoded, self.token_positions, self._explained_output)

    def pool(self, token_scores: Tensor | np.ndarray | Sequence[float], *, signed: bool = True) -> np.ndarray:
        """Turn tokens' scores into one for each of `words`: its tokens' sum if `signed`, or else their maximum."""
        values = as_array(token_scores).reshape(-1)
        if len(values) != len(self.word_of_token):
            raise AttriflowError(
                f"pool needs one score for each of {len(self.word_of_token)} tokens, not {len(values)}."
            )
        pooled = np.zeros(len(self.words))
        if signed:
            np.add.at(pooled, self.word_of_token, values)
        else:
            pooled[self.word_of_token] = values  # The maximum starts from one of the unit's scores, and not from 0.
            np.maximum.at(pooled, self.word_of_token, values)
        return pooled

    def keeping(self, positions: Iterable[int], replacement: str | None = None) -> Input:
        """Return the input with only these entries of `words` left. An input that was a string stays a string.

        The other entries are deleted, or each is replaced by `replacement` if that is given.
        """
        kept = list(positions)
        texts = list(self.encoded.parts.texts)
        for field in set(self._units.fields):
            first = self._units.fields.index(field)
            spans = self.spans[first : first + self._units.fields.count(field)]
            kept_in_field = (position - first for position in kept)
            texts[field] = keep_words(texts[field], spans, kept_in_field, replacement)
        return self._input_with_texts(texts)

    def arranged(self, positions: Sequence[int]) -> Input:
        """Return an input made of the entries of `words` at these positions, in this order.

        If the input has several texts, such as a question and a context, each entry stays in its own.
        """
        texts = list(self.encoded.parts.texts)
        for field in set(self._units.fields):
            words = [self.words[position] for position in positions if self._units.fields[position] == field]
            separator = "" if all(map(is_unspaced, words)) else self._separator
            texts[field] = separator.join(words)
        return self._input_with_texts(texts)

    def measure(self, inputs: Sequence[Input]) -> tuple[np.ndarray, np.ndarray]:
        """Run the model on other inputs, and return their explained outputs and their log-probabilities.

        The log-probability is that of the explained class or response. It is NaN for a task that has no probability.
        """
        clf = cast(TextClassifier, self.clf)
        logits = clf.query(inputs, self.batch_size)
        return self.explained_in(logits), clf.objective.log_probabilities(logits)[:, self.target]

    def outputs(self, texts: Sequence[Input]) -> np.ndarray:
        """Run the model on other inputs, and return the explained output of each. An input may be an empty text."""
        return self.measure(texts)[0]


class ImageExample(Example):
    """A picture with the class that is explained."""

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
        return self._explained_output(self.clf.forward(pixels.to(self.clf.dtype)))


def ensure_logits(examples: Sequence[Example]) -> None:
    """Fill in the `logits` of the examples that still lack them, by running the model on them in batches."""
    missing = [example for example in examples if example.logits is None]
    if not missing:
        return
    clf, batch_size = missing[0].clf, missing[0].batch_size
    if isinstance(clf, ImageClassifier):
        rows = list(clf.query([example.pixels for example in cast(list[ImageExample], missing)], batch_size))
    else:
        rows = clf.run([example.encoded for example in cast(list[TextExample], missing)], batch_size)
    for example, logits in zip(missing, rows, strict=True):
        example.logits = logits


def as_array(values: Tensor | ArrayLike) -> np.ndarray:
    """Convert a tensor on any device, or a list of numbers, to a float64 NumPy array."""
    return values.detach().double().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values, np.float64)
