"""The task of extractive question answering: the model points at an answer's first and last token in a context.

The explained output is the answer's start logit plus its end logit, each minus its mean over the context's tokens.

A context that is too long is searched in overlapping windows. The window with the best answer is then the input that is
explained, and "the context" is that window's part of it.

When a method or a metric deletes words, the output is that of the answer's highest-scoring remaining occurrence. If
none remains, the output is 0.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
import transformers
from scipy.special import logsumexp
from torch import Tensor

from attriflow.data.text.inputs import read_fields
from attriflow.data.text.parts import PAIR, Input, Parts
from attriflow.data.text.words import Span, count_words, is_unspaced, strip_spans
from attriflow.declarations.task import ANSWER
from attriflow.errors import AttriflowError
from attriflow.methods.examples import ScoredUnits, TextExample
from attriflow.methods.inside import Inside
from attriflow.models.inputs.encoded import Encoded
from attriflow.models.inputs.response import EmptyResponseError, Response
from attriflow.models.inputs.windows import Windows
from attriflow.models.loading.checkpoints import Checkpoint
from attriflow.models.loading.task_detection import refuse_another_task
from attriflow.models.loading.text import Wording
from attriflow.models.running.objectives import SumObjective
from attriflow.models.running.runtime import checked_logits
from attriflow.models.running.text_model import Arguments, TextModel, without_adapter
from attriflow.tasks.protocol import LoadOptions, Prediction, Request
from attriflow.tasks.text_task import TextTask

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

_CONTEXT = "context"
_LONGEST_ANSWER = 30
"""The most tokens of a predicted answer, as in BERT's evaluation on SQuAD."""
Ends = tuple[int, int]
"""The positions of an answer's first and last token."""


class AnswerExtractor(TextModel):
    """A model that finds the answer to a question within a context. Only its attribute `model` is public.

    Its `forward` gives two terms, one for the answer's start and one for its end. Their sum is the explained output.
    """

    kind = ANSWER
    objective = SumObjective()

    def __init__(self, model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase") -> None:
        super().__init__(model, Wording().prompter(model, tokenizer, has_head=True), is_prompted=False)
        # Models that pad on the left, such as XLNet, were trained with the context first.
        self._field_order = ANSWER.fields if tokenizer.padding_side == "right" else ANSWER.fields[::-1]

    def fitted(self, raw_input: object, place: str) -> Input:
        if isinstance(raw_input, Parts):
            raw_input = list(raw_input.as_given().values()) if raw_input.names == PAIR else raw_input.as_given()
        if isinstance(raw_input, list | tuple) and len(raw_input) == 2:
            raw_input = dict(zip(ANSWER.fields, raw_input, strict=True))
        if not isinstance(raw_input, Mapping) or not raw_input.keys() >= set(ANSWER.fields):
            raise AttriflowError(f"{place}: this model needs a 'question' and a 'context'. Give a mapping of the two.")
        return replace(read_fields(raw_input, self._field_order, place), kind="pair")

    def probe(self, text: str) -> Encoded:
        encoded = self.encode(Parts("pair", self._field_order, (text, text)))
        return replace(encoded, response=Response(text, (0, len(text)), (), 2, place=(0, len(text))))

    def respond(self, source: Input, text: str | None) -> Response:
        """Return the model's own answer or, if `text` is given, the occurrence of that text that it rates highest."""
        searched = self._candidates(cast(Parts, source), text)
        windows = [window for window, _ in searched]
        answers = []
        for (window, candidates), logits in zip(searched, self._logits(windows, None), strict=True):
            ends = _best_ends(candidates, logits)
            answers.append((logits[(0, 1), ends].sum(), window, ends))
        _, encoded, (first, last) = max(answers, key=lambda rated: rated[0])
        context, spans = _context_and_spans(encoded)
        window_start = encoded.characters_before(_CONTEXT)
        start, end = spans[first][0], spans[last][1]
        answer_tokens = [(encoded.ids[position], spans[position]) for position in spans if first <= position <= last]
        self.prompter.warn_of_unknown_tokens(context, answer_tokens)
        answer = context[start:end]
        ids = tuple(encoded.ids[first : last + 1])
        place = (window_start + start, window_start + end)
        return Response(answer, (0, len(answer)), ids, 2, place=place, window_start=window_start)

    def _candidates(self, parts: Parts, answer: str | None) -> list[tuple[Encoded, list[Ends]]]:
        """Return each window of the context that may hold the answer, with the tokens at which it may start and end."""
        search = Windows(self.prompter, parts, _CONTEXT)
        windows = search.all()
        if answer is None:
            searched = [(window, ends) for window in windows if (ends := _possible_answers(window))]
            if searched:
                return searched
            raise EmptyResponseError("the tokenizer finds no token in the context. Remove that row.")
        answer = answer.strip()
        context = parts.texts[parts.names.index(_CONTEXT)]
        if answer in context and not any(answer in _context_and_spans(window)[0] for window in windows):
            # An answer that is longer than the overlap may lie across the edges of all windows.
            windows = [search.starting_at(len(context[: context.index(answer)].rstrip()))]
        for widened in (False, True):
            searched = [(window, ends) for window in windows if (ends := _occurrences(window, answer, widened))]
            if searched:
                return searched
        where = "any part of the context that fits the model" if windows[0].window else "the context"
        raise EmptyResponseError(f"the answer {answer!r} is not in {where}. Give one as the context writes it.")

    def measure(self, inputs: Sequence[Input], answer: str, batch_size: int | None) -> np.ndarray:
        """For each input, the answer's explained output and its log-probability: (inputs, 2).

        The output is the start logit plus the end logit, each minus its mean over the context, at the answer's
        highest-scoring occurrence. If an input no longer holds the answer, that counts as an average token of the
        context, so that the output is 0.
        """
        distinct = list(dict.fromkeys(inputs))
        encodings = [self.encode(source) for source in distinct]
        rows = {}
        for source, encoded, logits in zip(distinct, encodings, self._logits(encodings, batch_size), strict=True):
            # If the whole context is deleted, the mean is over all tokens.
            mean = logits[:, list(_context_tokens(encoded)) or slice(None)].mean(1).sum()
            occurrences = _occurrences(encoded, answer)
            total = logits[(0, 1), _best_ends(occurrences, logits)].sum() if occurrences else mean
            rows[source] = (total - mean, total - logsumexp(logits, axis=1).sum())
        return np.array([rows[source] for source in inputs]).reshape(-1, 2)

    def _logits(self, encodings: list[Encoded], batch_size: int | None) -> list[np.ndarray]:
        """For each input, its start and end logits: (2, tokens)."""

        def run(batch: list[Encoded]) -> list[np.ndarray]:
            padded = checked_logits(self._start_and_end_logits(self._arguments(batch)[0]))
            return [logits[:, : len(encoded.ids)] for logits, encoded in zip(padded, batch, strict=True)]

        with torch.no_grad():
            return self.map(run, encodings, encodings, batch_size)

    def _start_and_end_logits(self, arguments: Arguments) -> Tensor:
        outputs = self.model(**arguments, return_dict=True)
        return torch.stack([outputs.start_logits, outputs.end_logits], 1)

    def _read(self, batch: Sequence[Encoded], arguments: Arguments, lengths: Tensor) -> Tensor:
        """Return the answer's start logit and end logit, each minus its mean over the context: (rows, 2)."""
        logits = self._start_and_end_logits(arguments)
        weights = np.zeros(logits.shape)
        for row_weights, encoded in zip(weights, batch, strict=True):
            context_tokens = _context_tokens(encoded)
            row_weights[:, context_tokens] = -1 / len(context_tokens)
            row_weights[(0, 1), _answer_ends(encoded)] += 1
        dtype = torch.promote_types(logits.dtype, torch.float32)
        return (logits.to(dtype) * torch.from_numpy(weights).to(logits.device, dtype)).sum(2)


def _context_tokens(encoded: Encoded) -> range:
    """The positions of the context's tokens in the model's input."""
    tokens = encoded.fields[encoded.parts.names.index(_CONTEXT)]
    return range(tokens.start, tokens.stop)


def _context_and_spans(encoded: Encoded) -> tuple[str, dict[int, Span]]:
    """Return the context's text, and a mapping from each of its tokens' positions to that token's (start, end)
    characters. Tokens of only whitespace are left out."""
    field = encoded.parts.names.index(_CONTEXT)
    text, tokens = encoded.parts.texts[field], encoded.fields[field]
    offsets = enumerate(tokens.offsets, tokens.start)
    return text, {position: span for position, offset in offsets for span in strip_spans(text, [offset])}


def _possible_answers(encoded: Encoded) -> list[Ends]:
    """The first and last token of every stretch of the context that is short enough to be the model's own answer."""
    _, spans = _context_and_spans(encoded)
    return [(first, last) for first in spans for last in range(first, first + _LONGEST_ANSWER) if last in spans]


def _tokens_covering(spans: dict[int, Span], characters: Span) -> Ends | None:
    """The first and the last of the tokens that overlap these characters, or `None` if no token does."""
    positions = [position for position, (start, end) in spans.items() if start < characters[1] and end > characters[0]]
    return (positions[0], positions[-1]) if positions else None


def _answer_ends(encoded: Encoded) -> Ends:
    """The positions of the explained answer's first and last token."""
    assert encoded.response and encoded.response.place
    start, end = encoded.response.place
    window_start = encoded.characters_before(_CONTEXT)
    _, spans = _context_and_spans(encoded)
    return cast(Ends, _tokens_covering(spans, (start - window_start, end - window_start)))


def _occurrences(encoded: Encoded, answer: str, widened: bool = False) -> list[Ends]:
    """Return the positions of the first and last token of each occurrence of the answer in the context.

    An occurrence must begin and end at token boundaries. If `widened`, its first and last token may also reach beyond
    it, by characters such as punctuation.
    """
    text, spans = _context_and_spans(encoded)
    occurrences = []
    for match in re.finditer(f"(?={re.escape(answer)})", text):  # A lookahead also finds overlapping occurrences.
        start, end = match.start(), match.start() + len(answer)
        ends = _tokens_covering(spans, (start, end))
        if ends is None:
            continue
        first, last = ends
        added = text[spans[first][0] : start] + text[end : spans[last][1]]
        if not added or (widened and _adds_no_letter(added)):
            occurrences.append(ends)
    return occurrences


def _adds_no_letter(added: str) -> bool:
    """Whether `added`, the characters by which tokens reach beyond an answer, holds no letter or digit.

    This keeps the answer "5" from being found in "1950". Letters of scripts without spaces are allowed, since there a
    token often reaches beyond a word.
    """
    return not any(character.isalnum() and not is_unspaced(character) for character in added)


def _best_ends(candidates: list[Ends], logits: np.ndarray) -> Ends:
    """The candidate answer with the highest sum of its start logit and its end logit."""
    return max(candidates, key=lambda ends: logits[0, ends[0]] + logits[1, ends[1]])


class AnswerExample(TextExample):
    """A question and a context, with the extracted answer that is explained."""

    clf: AnswerExtractor

    def __init__(
        self, clf: AnswerExtractor, source: Input, answer: Response, batch_size: int | None, scored: ScoredUnits
    ):
        # `TextExample.__init__` encodes the input, and needs the answer for that.
        self._answer = answer
        self.response = answer.text
        super().__init__(clf, source, 0, batch_size, scored)
        self.settled_class = 0

    def _encode(self, source: Input) -> Encoded:
        window = Windows(self.clf.prompter, cast(Parts, source), _CONTEXT).starting_at(self._answer.window_start)
        return replace(window, response=self._answer)

    @property
    def words_unread(self) -> int:
        """How many of the question's words were cut off to fit the model.

        The context's words never count as unread, since all its windows were searched for the answer.
        """
        texts = zip(self.encoded.parts.names, self.whole_texts, self.encoded.parts.texts, strict=True)
        return sum(count_words(whole[len(read) :]) for name, whole, read in texts if name != _CONTEXT)

    @property
    def label(self) -> str:
        return self._answer.text

    @property
    def details(self) -> dict[str, object]:
        answer = self._answer
        return super().details | {"span": answer.span, "foil": None, "response_cut": False, "in_context": answer.place}

    def measure(self, inputs: Sequence[Input]) -> tuple[np.ndarray, np.ndarray]:
        outputs, log_probabilities = self.clf.measure(inputs, self._answer.text, self.batch_size).T
        return outputs, log_probabilities

    def inside(self) -> Inside:
        """Return the attention maps and hidden states, with `readout`, the positions at which the output is read, set
        to the answer's first and last token.

        The output subtracts the context's mean logit, and so depends on every token of the context. But attention
        methods should follow only the attention of the answer's two ends.
        """
        inside = super().inside()
        inside.readout = torch.tensor(_answer_ends(self.encoded), device=self.clf.device).unique()
        return inside


class Answer(TextTask[AnswerExtractor]):
    """Loads extractive question-answering models, finds their answers, and builds their examples."""

    kind = ANSWER
    merges_adapters = False  # PEFT's wrapper for this task drops the token types, and a merged network would not.

    def build(self, checkpoint: Checkpoint, options: LoadOptions) -> AnswerExtractor:
        refuse_another_task(checkpoint, ANSWER)
        config = checkpoint.config(options.get("layers"))
        tokenizer = checkpoint.tokenizer()
        loader = transformers.AutoModelForQuestionAnswering
        network = checkpoint.network(
            loader, config, len(tokenizer), has_head=True, device=options.get("device"), dtype=options.get("dtype")
        )
        return AnswerExtractor(network, tokenizer)

    def wrap(
        self, network: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", options: LoadOptions
    ) -> AnswerExtractor:
        name = type(without_adapter(network)).__name__
        if "QuestionAnswering" not in name:
            raise AttriflowError(f"A {name} extracts no answers. Load it with AutoModelForQuestionAnswering.")
        return AnswerExtractor(network, tokenizer)

    def predict(self, model: AnswerExtractor, source: object, request: Request) -> Prediction:
        if request.span or request.foil:
            raise AttriflowError("an extracted answer is explained whole. Leave 'span' and 'foil' out.")
        return Prediction(response=model.respond(cast(Input, source), request.response))

    def example(
        self,
        model: AnswerExtractor,
        source: object,
        prediction: Prediction,
        scored: ScoredUnits,
        batch_size: int | None = None,
    ) -> AnswerExample:
        assert prediction.response is not None
        return AnswerExample(model, cast(Input, source), prediction.response, batch_size, scored)


TASK = Answer()
