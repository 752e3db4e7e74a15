"""Extractive question answering: the model points at the first and the last token of an answer in its context.

The output is the answer's start logit plus its end logit, each less the mean over the context's tokens.

A context that is too long is searched in overlapping windows. The window with the best answer is then the input that
is explained, and "the context" is that window's part of it.

After a deletion, the answer is read at its best remaining place; without one, the output is 0.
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

from attriflow.data.text.inputs import fields_of
from attriflow.data.text.parts import PAIR, Input, Parts
from attriflow.data.text.words import Span, count_words, is_unspaced, stripped
from attriflow.declarations.task import ANSWER
from attriflow.errors import AttriflowError
from attriflow.methods.examples import Ranked, TextExample
from attriflow.methods.inside import Inside
from attriflow.models.inputs.encoded import Encoded
from attriflow.models.inputs.response import EmptyResponseError, Response
from attriflow.models.inputs.windows import Windows
from attriflow.models.loading.checkpoints import Checkpoint
from attriflow.models.loading.own_task import refuse_another_task
from attriflow.models.loading.text import Wording
from attriflow.models.running.objectives import SumObjective
from attriflow.models.running.runtime import checked_logits
from attriflow.models.running.text_model import Arguments, TextModel, without_adapter
from attriflow.tasks.protocol import Loading, Prediction, Request
from attriflow.tasks.text_task import TextTask

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

_CONTEXT = "context"
_LONGEST = 30
"""The most tokens of a predicted answer, as in BERT's evaluation on SQuAD."""
Ends = tuple[int, int]
"""The positions of an answer's first and last token."""


class Reader(TextModel):
    """Public: `model`. Its `forward` gives the start's term and the end's."""

    kind, objective = ANSWER, SumObjective()

    def __init__(self, model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase") -> None:
        super().__init__(model, Wording().prompter(model, tokenizer, has_head=True), is_prompted=False)
        # Models that pad on the left, such as XLNet, were trained with the context first.
        self._order = ANSWER.fields if tokenizer.padding_side == "right" else ANSWER.fields[::-1]

    def fitted(self, given: object, place: str) -> Input:
        if isinstance(given, Parts):
            given = list(given.as_given().values()) if given.names == PAIR else given.as_given()
        if isinstance(given, list | tuple) and len(given) == 2:
            given = dict(zip(ANSWER.fields, given, strict=True))
        if not isinstance(given, Mapping) or not given.keys() >= set(ANSWER.fields):
            raise AttriflowError(f"{place}: this model needs a 'question' and a 'context'. Give a mapping of the two.")
        return replace(fields_of(given, self._order, place), kind="pair")

    def probe(self, text: str) -> Encoded:
        encoded = self.encode(Parts("pair", self._order, (text, text)))
        return replace(encoded, response=Response(text, (0, len(text)), (), 2, place=(0, len(text))))

    def respond(self, source: Input, text: str | None) -> Response:
        """The model's own answer, or the place at which it likes this one best."""
        searched = self._candidates(cast(Parts, source), text)
        windows = [window for window, _ in searched]
        answers = []
        for (window, candidates), logits in zip(searched, self._logits(windows, None), strict=True):
            ends = _best(candidates, logits)
            answers.append((logits[(0, 1), ends].sum(), window, ends))
        _, encoded, (first, last) = max(answers, key=lambda scored: scored[0])
        (context, spans), skipped = _context(encoded), encoded.characters_before(_CONTEXT)
        start, end = spans[first][0], spans[last][1]
        answer, place = context[start:end], (skipped + start, skipped + end)
        self.prompter.warn_of_unknown_tokens(
            context, [(encoded.ids[at], spans[at]) for at in spans if first <= at <= last]
        )
        return Response(
            answer, (0, len(answer)), tuple(encoded.ids[first : last + 1]), 2, place=place, window_start=skipped
        )

    def _candidates(self, parts: Parts, answer: str | None) -> list[tuple[Encoded, list[Ends]]]:
        """Each window that may hold the answer, with the places where it may lie there."""
        search = Windows(self.prompter, parts, _CONTEXT)
        windows = search.all()
        if answer is None:
            if searched := [(window, spans) for window in windows if (spans := _short_spans(window))]:
                return searched
            raise EmptyResponseError("the tokenizer finds no token in the context. Remove that row.")
        answer, context = answer.strip(), parts.texts[parts.names.index(_CONTEXT)]
        if answer in context and not any(answer in _context(window)[0] for window in windows):
            # An answer that is longer than the overlap may lie across the edges of all windows.
            windows = [search.starting_at(len(context[: context.index(answer)].rstrip()))]
        for widened in (False, True):
            if searched := [(window, ends) for window in windows if (ends := _occurrences(window, answer, widened))]:
                return searched
        where = "any part of the context that fits the model" if windows[0].window else "the context"
        raise EmptyResponseError(f"the answer {answer!r} is not in {where}. Give one as the context writes it.")

    def measure(self, inputs: Sequence[Input], answer: str, batch_size: int | None) -> np.ndarray:
        """For each input, the output and the log-probability of this answer's best occurrence: (inputs, 2).

        Where the answer is gone, it counts as an average token of the context, and so its output is 0.
        """
        distinct = list(dict.fromkeys(inputs))
        encoded, rows = [self.encode(one) for one in distinct], {}
        for source, one, logits in zip(distinct, encoded, self._logits(encoded, batch_size), strict=True):
            mean = logits[:, list(_context_tokens(one)) or slice(None)].mean(1).sum()
            total = logits[(0, 1), _best(places, logits)].sum() if (places := _occurrences(one, answer)) else mean
            rows[source] = (total - mean, total - logsumexp(logits, axis=1).sum())
        return np.array([rows[one] for one in inputs]).reshape(-1, 2)

    def _logits(self, encoded: list[Encoded], batch_size: int | None) -> list[np.ndarray]:
        """For each input, its start and end logits: (2, tokens)."""

        def run(batch: list[Encoded]) -> list[np.ndarray]:
            logits = checked_logits(self._pointers(self._arguments(batch)[0]))
            return [own[:, : len(one.ids)] for own, one in zip(logits, batch, strict=True)]

        with torch.no_grad():
            return self.map(run, encoded, encoded, batch_size)

    def _pointers(self, arguments: Arguments) -> Tensor:
        outputs = self.model(**arguments, return_dict=True)
        return torch.stack([outputs.start_logits, outputs.end_logits], 1)

    def _read(self, batch: Sequence[Encoded], arguments: Arguments, lengths: Tensor) -> Tensor:
        logits = self._pointers(arguments)
        weights = np.zeros(logits.shape)
        for own, one in zip(weights, batch, strict=True):
            own[:, _context_tokens(one)] = -1 / len(_context_tokens(one))
            own[(0, 1), _answer_ends(one)] += 1
        wide = torch.promote_types(logits.dtype, torch.float32)
        return (logits.to(wide) * torch.from_numpy(weights).to(logits.device, wide)).sum(2)


def _context_tokens(encoded: Encoded) -> range:
    context_tokens = encoded.fields[encoded.parts.names.index(_CONTEXT)]
    return range(context_tokens.start, context_tokens.stop)


def _context(encoded: Encoded) -> tuple[str, dict[int, Span]]:
    """The context, and by its position the characters of each token that is more than whitespace."""
    number = encoded.parts.names.index(_CONTEXT)
    text, own = encoded.parts.texts[number], encoded.fields[number]
    return text, {at: span for at, whole in enumerate(own.offsets, own.start) for span in stripped(text, [whole])}


def _short_spans(encoded: Encoded) -> list[Ends]:
    """All the places at which the model may find its own answer."""
    spans = _context(encoded)[1]
    return [(first, last) for first in spans for last in range(first, first + _LONGEST) if last in spans]


def _covering(spans: dict[int, Span], place: Span) -> Ends | None:
    inside = [at for at, (start, end) in spans.items() if start < place[1] and end > place[0]]
    return (inside[0], inside[-1]) if inside else None


def _answer_ends(encoded: Encoded) -> Ends:
    assert encoded.response and encoded.response.place
    (start, end), skipped = encoded.response.place, encoded.characters_before(_CONTEXT)
    return cast(Ends, _covering(_context(encoded)[1], (start - skipped, end - skipped)))


def _occurrences(encoded: Encoded, answer: str, widened: bool = False) -> list[Ends]:
    """Where the context has this text as whole tokens or, if `widened`, also within tokens that add no letter."""
    text, spans = _context(encoded)
    places = [(found.start(), found.start() + len(answer)) for found in re.finditer(f"(?={re.escape(answer)})", text)]
    covered = [(place, ends) for place in places if (ends := _covering(spans, place))]
    added = [text[spans[first][0] : start] + text[end : spans[last][1]] for (start, end), (first, last) in covered]
    return [ends for (_, ends), more in zip(covered, added, strict=True) if not more or (widened and _is_slight(more))]


def _is_slight(added: str) -> bool:
    """The 5 in 1950 is no answer. Without spaces between words, a token may well reach beyond one."""
    return not any(character.isalnum() and not is_unspaced(character) for character in added)


def _best(candidates: list[Ends], logits: np.ndarray) -> Ends:
    return max(candidates, key=lambda ends: logits[0, ends[0]] + logits[1, ends[1]])


class AnswerExample(TextExample):
    clf: Reader

    def __init__(self, clf: Reader, source: Input, answer: Response, batch_size: int | None, ranked: Ranked):
        self._answer, self.response = answer, answer.text
        super().__init__(clf, source, 0, batch_size, ranked)
        self.settled_class = 0

    def _encode(self, source: Input) -> Encoded:
        window = Windows(self.clf.prompter, cast(Parts, source), _CONTEXT).starting_at(self._answer.window_start)
        return replace(window, response=self._answer)

    @property
    def words_unread(self) -> int:
        """The search has read all of the context, so only a question can lose words."""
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
        """The mean reads every token of the context, but it is the answer's ends whose attention is meant."""
        inside = super().inside()
        inside.readout = torch.tensor(_answer_ends(self.encoded), device=self.clf.device).unique()
        return inside


class Answer(TextTask[Reader]):
    kind = ANSWER
    merges_adapters = False  # PEFT drops the token types here.

    def build(self, checkpoint: Checkpoint, options: Loading) -> Reader:
        refuse_another_task(checkpoint, ANSWER)
        config, tokenizer = checkpoint.config(options.layers), checkpoint.tokenizer()
        loader = transformers.AutoModelForQuestionAnswering
        network = checkpoint.network(
            loader, config, len(tokenizer), has_head=True, device=options.device, dtype=options.dtype
        )
        return Reader(network, tokenizer)

    def wrap(self, network: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", options: Loading) -> Reader:
        if "QuestionAnswering" not in (name := type(without_adapter(network)).__name__):
            raise AttriflowError(f"A {name} extracts no answers. Load it with AutoModelForQuestionAnswering.")
        return Reader(network, tokenizer)

    def predict(self, model: Reader, source: object, request: Request) -> Prediction:
        if request.span or request.foil:
            raise AttriflowError("an extracted answer is explained whole. Leave 'span' and 'foil' out.")
        return Prediction(response=model.respond(cast(Input, source), request.response))

    def example(
        self, model: Reader, source: object, prediction: Prediction, ranked: Ranked, batch_size: int | None = None
    ) -> AnswerExample:
        assert prediction.response is not None
        return AnswerExample(model, cast(Input, source), prediction.response, batch_size, ranked)


TASK = Answer()
