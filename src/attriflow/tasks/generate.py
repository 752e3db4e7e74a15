"""The task of generating text. The explained response is fixed, and fed to the model as if the model had written it."""

import copy
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, cast

import numpy as np

from attriflow.data.text.chats import last_answer
from attriflow.data.text.parts import Input, Parts
from attriflow.data.text.units import ResponseUnit, assign_tokens_to_units, cut_into_units
from attriflow.declarations.task import GENERATE
from attriflow.errors import AttriflowError
from attriflow.methods.examples import ScoredUnits, TextExample
from attriflow.models.inputs.encoded import Encoded
from attriflow.models.inputs.response import Response
from attriflow.models.loading.checkpoints import Checkpoint, causal_loader
from attriflow.models.loading.task_detection import (
    reads_sound_or_pictures,
    refuse_another_task,
    sees_ahead,
    writes_text,
)
from attriflow.models.loading.text import Wording
from attriflow.models.running.encoder_decoder import EncoderDecoder
from attriflow.models.running.language_model import LanguageModel, without_answer
from attriflow.models.running.objectives import SumObjective
from attriflow.models.running.text_model import without_adapter
from attriflow.tasks.protocol import LoadOptions, Prediction, Request
from attriflow.tasks.text_task import TextTask, requested_wording

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


class ResponseExample(TextExample):
    """A text input with the language model's response that is explained."""

    clf: LanguageModel

    def __init__(
        self, clf: LanguageModel, source: Input, response: Response, batch_size: int | None, scored: ScoredUnits
    ):
        # `TextExample.__init__` encodes the input, and needs the response for that.
        self._encoded_response = response
        super().__init__(clf, source, 0, batch_size, scored)
        self.response = response.text
        self.explained_tokens = response.explained
        self.settled_class = 0
        self._span = response.span
        """The (start, end) offsets of the response's characters that are explained. An example that `split` makes for
        one sentence, word or token has the offsets of that piece."""

    def _encode(self, source: Input) -> Encoded:
        return self.clf.encode_answered(source, self._encoded_response)

    @property
    def label(self) -> str:
        start, end = self._span
        return self._encoded_response.text[start:end]

    @property
    def details(self) -> dict[str, object]:
        response = self._encoded_response
        return super().details | {"span": self._span, "foil": response.foil, "response_cut": response.is_cut}

    def split(self, into: ResponseUnit) -> None:
        """Fill `parts` with one example for each sentence, word or token of the response.

        Every explained token belongs to exactly one part, so the parts' outputs add up to that of the whole response.
        """
        response = self._encoded_response
        start, end = response.span
        # The characters of tokens and units are counted from the start of the explained span.
        tokens = [(max(token_start - start, 0), token_end - start) for token_start, token_end in response.offsets]
        units = cut_into_units(into, response.text[start:end], tokens) or [(0, end - start)]
        runs = [(unit, len(list(run))) for unit, run in groupby(assign_tokens_to_units(tokens, units))]
        next_units = [unit for unit, _ in runs[1:]] + [len(units)]
        first_token = 0
        for (unit, token_count), next_unit in zip(runs, next_units, strict=True):
            # A token that reaches over several units makes them one part.
            part_start, part_end = units[unit][0], units[next_unit - 1][1]
            # A token of bare whitespace is explained with its part. The part's span must then include that token, so
            # that `explain` with this span gives the same scores.
            opening, closing = tokens[first_token], tokens[first_token + token_count - 1]
            if opening[1] <= part_start:
                part_start = opening[0]
            if closing[0] >= part_end:
                part_end = min(closing[1], end - start)
            part = copy.copy(self)
            part.parts = []
            part.objective = SumObjective(first_token, first_token + token_count)
            part.explained_tokens = token_count
            part._span = (start + part_start, start + part_end)
            self.parts.append(part)
            first_token += token_count

    def measure(self, inputs: Sequence[Input]) -> tuple[np.ndarray, np.ndarray]:
        """Score the fixed response after each of these inputs, such as copies of the input with words deleted.

        Returns two arrays (inputs,): the explained output, and the log-probability. Both are sums over the explained
        tokens. The tokens' values are cached, so that the examples that `split` makes need no further forward pass.
        """
        uncached = [source for source in dict.fromkeys(inputs) if ("terms", source) not in self.cache]
        if uncached:
            measured = self.clf.measure(uncached, self._encoded_response, self.batch_size)
            for source, terms in zip(uncached, measured, strict=True):
                self.cache["terms", source] = terms
        rows = np.array([self.cache["terms", source] for source in inputs])
        outputs, log_probabilities = self.explained_in(rows.reshape(-1, 2, self._encoded_response.explained)).T
        return outputs, log_probabilities


class Generate(TextTask[LanguageModel]):
    """Loads language models, decides which response is explained, and builds their examples."""

    kind = GENERATE

    def build(self, checkpoint: Checkpoint, options: LoadOptions) -> LanguageModel:
        config = checkpoint.config(options.get("layers"))
        writes = writes_text(config, (config.architectures or [""])[0]) and not reads_sound_or_pictures(config)
        if not writes or checkpoint.card.get("task") not in (None, "CAUSAL_LM", "SEQ_2_SEQ_LM"):
            refuse_another_task(checkpoint, GENERATE)
        tokenizer = checkpoint.tokenizer()
        network = checkpoint.network(
            causal_loader(config),
            config,
            len(tokenizer),
            has_head=False,
            device=options.get("device"),
            dtype=options.get("dtype"),
        )
        return _language_model(network, tokenizer, requested_wording(options).completed(checkpoint.card))

    def wrap(
        self, network: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", options: LoadOptions
    ) -> LanguageModel:
        name = type(without_adapter(network)).__name__
        if not network.can_generate() or sees_ahead(network.config):
            raise AttriflowError(
                f"A {name} does not write a text token by token. "
                "Load it with AutoModelForCausalLM or AutoModelForSeq2SeqLM."
            )
        return _language_model(network, tokenizer, requested_wording(options))

    def predict(self, model: LanguageModel, source: object, request: Request) -> Prediction:
        prompt = without_answer(cast(Input, source))
        text, foil = request.response, request.foil
        if request.from_table and text:
            text = model.spaced(prompt, text)
        if request.from_table and foil:
            foil = model.spaced(prompt, foil)
        if last_answer(source) and not request.answers_anew:
            if text is not None:
                raise AttriflowError("the chat ends with the assistant's turn, and a response is given too. Keep one.")
            text = model.last_turn(cast(Parts, source))
        return Prediction(response=model.respond(prompt, text, request.span, foil, request.max_new_tokens))

    def example(
        self,
        model: LanguageModel,
        source: object,
        prediction: Prediction,
        scored: ScoredUnits,
        batch_size: int | None = None,
    ) -> ResponseExample:
        assert prediction.response is not None
        return ResponseExample(model, without_answer(cast(Input, source)), prediction.response, batch_size, scored)


def _language_model(
    network: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", wording: Wording
) -> LanguageModel:
    wrapper = EncoderDecoder if network.config.is_encoder_decoder else LanguageModel
    return wrapper(network, wording.prompter(network, tokenizer, has_head=False))


TASK = Generate()
