"""A language model, whose response is explained. The response is fixed, and fed in as if the model had written it.

A response's special tokens are shown and explained. In a response that the user supplies, a token that would end the
turn is read as plain text instead. That gets a warning, as does text that the tokenizer does not know.
"""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor

from attriflow.data.text.chats import before_answer, last_answer
from attriflow.data.text.inputs import GivenInput
from attriflow.data.text.parts import Input, Parts
from attriflow.data.text.words import Span
from attriflow.declarations.task import GENERATE
from attriflow.errors import AttriflowError, AttriflowWarning, require_count
from attriflow.models.inputs.encoded import Encoded
from attriflow.models.inputs.prompting import PROBE, Prompter, warn_of_cuts
from attriflow.models.inputs.response import MAX_NEW_TOKENS, EmptyResponseError, Response
from attriflow.models.inputs.tokenizing import Continuations, Piece
from attriflow.models.running.decoding import greedy, turn_ends
from attriflow.models.running.objectives import SumObjective
from attriflow.models.running.runtime import checked_logits
from attriflow.models.running.text_model import Arguments, TextModel, without_adapter

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class ResponseTerms:
    """Turns a language model's logits into one number for each explained token, for a batch of responses.

    The logits are (rows, steps, vocabulary), with one step for each explained token. A row with fewer explained tokens
    gets 0 at its last steps.
    """

    def __init__(self, responses: Sequence[Response], device: torch.device) -> None:
        counts = torch.tensor([response.explained for response in responses], device=device)
        steps = torch.arange(int(counts.max()), device=device)
        self.is_used = steps < counts[:, None]
        self.from_end = (counts[:, None] - steps).clamp(min=1)
        """For each row and explained token, how many positions before the row's end lie the logits that predict it."""
        tokens = [torch.tensor(response.ids[-response.explained :]) for response in responses]
        self.tokens = torch.nn.utils.rnn.pad_sequence(tokens, batch_first=True).to(device)[..., None]
        self.has_foil = torch.tensor([[response.foil_id is not None] for response in responses], device=device)
        foils = torch.tensor([response.foil_id or 0 for response in responses], device=device)
        self.foils = foils[:, None, None].expand_as(self.tokens)

    def outputs(self, logits: Tensor) -> Tensor:
        """Each explained token's logit, minus that of the token it is contrasted with (its foil), or else minus the
        mean logit of the vocabulary: (rows, explained tokens)."""
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        explained, foil = logits.gather(2, self.tokens)[..., 0], logits.gather(2, self.foils)[..., 0]
        return (explained - torch.where(self.has_foil, foil, logits.mean(2))) * self.is_used

    def probability_leads(self, logits: Tensor) -> Tensor:
        """Each explained token's probability, minus that of the token it is contrasted with (its foil), if any: (rows,
        explained tokens)."""
        probabilities = logits.double().softmax(2)
        explained, foil = probabilities.gather(2, self.tokens)[..., 0], probabilities.gather(2, self.foils)[..., 0]
        return (explained - foil * self.has_foil) * self.is_used

    def log_probabilities(self, logits: Tensor) -> Tensor:
        """Each explained token's log-probability: (rows, explained tokens).

        If the token is contrasted with another (its foil), the softmax is over those two tokens only.
        """
        among_all = logits.double().log_softmax(2).gather(2, self.tokens)[..., 0]
        against_foil = torch.nn.functional.logsigmoid(self.outputs(logits).double())
        return torch.where(self.has_foil, against_foil, among_all) * self.is_used


class LanguageModel(TextModel):
    """A model that writes text, and whose response is explained. Get one from `load_language_model`.

    Its public parts are `model`, the torch module, and the method `generate`. Its `forward` gives one number for each
    explained token of the response, and the sum of these numbers is the output that is explained.
    """

    kind = GENERATE
    objective = SumObjective()

    def __init__(self, model: "PreTrainedModel", prompter: Prompter) -> None:
        super().__init__(model, prompter, is_prompted=True)
        ends_text = prompter.encode(prompter.filled(PROBE)).ids[-1] == prompter.tokenizer.eos_token_id
        if ends_text and not (prompter.uses_chat or model.config.is_encoder_decoder):
            _warn("This tokenizer ends each prompt with its end-of-text token, so the response follows that token.")

    def generate(self, inputs: Sequence[GivenInput], *, max_new_tokens: int = MAX_NEW_TOKENS) -> list[str]:
        """Generate the greedy response to each input.

        Args:
            inputs: A list of texts, of mappings of the prompt's fields, or of chats. If a chat ends with the
                assistant's turn, that turn is written anew.
            max_new_tokens: The most tokens of each response.

        Returns:
            The text of each response, without its prompt.

        Example:
            >>> lm = attriflow.load_language_model("HuggingFaceTB/SmolLM2-135M-Instruct")
            >>> (response,) = lm.generate(["What is the capital of France?"], max_new_tokens=20)
        """
        require_count("max_new_tokens", max_new_tokens)
        checked = self.checked(inputs)
        prompts = [self._encode_prompt(without_answer(source), max_new_tokens, 1) for source in checked]
        warn_of_cuts([prompt.words_cut for prompt in prompts], self.prompter.max_tokens)
        with self.ready():
            return [self._generate(without_answer(source), max_new_tokens).text for source in checked]

    def probe(self, text: str) -> Encoded:
        prompt = super().probe(text)
        return self._answered(prompt, Response("", (0, 0), (prompt.ids[-1],), 1))

    def respond(
        self,
        source: Input,
        text: str | None = None,
        span: Span | None = None,
        foil: str | None = None,
        max_new_tokens: int = MAX_NEW_TOKENS,
    ) -> Response:
        """The response to the input `source`, with the tokens of it that are to be explained.

        The response is `text`, or else the model generates it. `span` narrows the explained tokens to those characters.
        A `foil` is an alternative response to contrast it with: only the first token in which the two differ is then
        explained.
        """
        parts = self.prompter.parts_of(source)
        if text is None:
            whole = self._generate(source, max_new_tokens)
        else:
            (whole,) = self._tokenize_responses(parts, [text])
        if not whole.ids or not whole.text.strip():
            remedy = "Give one that has words" if text is not None else "Give one as 'response', or change the prompt"
            raise EmptyResponseError(
                f"the response is empty or only whitespace, so there is nothing to explain. {remedy}."
            )
        if span and not 0 <= span[0] < span[1] <= len(whole.text):
            raise AttriflowError(
                f"the span {span} is not within the response {whole.text[:60]!r} of {len(whole.text)} characters."
            )
        if text is not None and (tags := self.prompter.template(parts).reasoning_tags):
            _warn_of_reasoning_tags(text, *tags)
        if foil is None:
            return _explain_span(whole, span) if span else whole
        # The alternative response is the text before the span, followed by the foil.
        span = span or whole.span
        other_text = _foil_response(whole.text[: span[0]], foil)
        if text is None:
            other = self._tokenize_responses(parts, [other_text], joins=False)[0]
        else:
            whole, other = self._tokenize_responses(parts, [text, other_text])
        contrast = _contrast(whole, other, span, foil)
        # SentencePiece begins a rare word with a lone space, whose offsets are those of the next character.
        foil_token = self.prompter.tokenizer.decode([contrast.foil_id], clean_up_tokenization_spaces=False)
        if foil.strip() and not foil_token.strip():
            _warn(f"The foil {foil!r} begins with a token of whitespace, which says little about it. Choose another.")
            return replace(contrast, foil=" ")
        return contrast

    def _tokenize_responses(self, parts: Parts, texts: list[str], joins: bool = True) -> list[Response]:
        """Tokenize each of the `texts` as a response to this input, with all its tokens marked as explained.

        Special tokens are read as such, as if the model had written them. But if any text holds one that would end the
        model's turn, all are read as plain text.
        """
        if with_turn_end := [text for text in texts if any(end in text for end in self._turn_end_texts)]:
            self.prompter.warn_of_special_tokens(with_turn_end)
        continued = self._continuations(parts, texts, joins and not with_turn_end, as_plain_text=bool(with_turn_end))
        for text, pieces in zip(texts, continued.texts, strict=True):
            self.prompter.warn_of_unknown_tokens(text, pieces)
        return [
            _whole_response(text, pieces, continued.replaced)
            for text, pieces in zip(texts, continued.texts, strict=True)
        ]

    def _continuations(self, parts: Parts, texts: list[str], joins: bool, as_plain_text: bool) -> Continuations:
        return self.prompter.continuations(parts, texts, joins, as_plain_text)

    @property
    def _turn_end_texts(self) -> list[str]:
        ends = turn_ends(without_adapter(self.model), self.prompter)
        return [self.prompter.tokenizing.special[end] for end in ends if end in self.prompter.tokenizing.special]

    def last_turn(self, chat: Parts) -> str:
        """The assistant's turn with which this chat ends, as the text that the model would have had to write."""
        text = self.prompter.framing.last_turn(chat)
        if tags := self.prompter.template(before_answer(chat)).reasoning_tags:
            text = re.sub(rf"^\s*{re.escape(tags[0])}\n?", "", text)
        # A turn that calls a tool may have an end of its own.
        return next((text.removesuffix(end) for end in self._turn_end_texts if text.endswith(end)), text)

    def spaced(self, source: Input, cell: str) -> str:
        """Return `cell`, a response from a data table, with the leading space that it needs to follow the prompt of the
        input `source`."""
        return self.prompter.spaced(self.prompter.parts_of(source), cell)

    def _answered(self, prompt: Encoded, response: Response) -> Encoded:
        return prompt.answered(response)

    def encode_answered(self, source: Input, response: Response) -> Encoded:
        """Encode the input together with the response that is explained."""
        return self._answered(self._encode_prompt(source, len(response.ids) - 1, len(response.ids) - 1), response)

    def _encode_prompt(self, source: Input, preferred_room: int, needed_room: int) -> Encoded:
        """Encode the input so that at least `needed_room` more tokens fit the model's context.

        If the input must be cut for that, it is cut further to leave `preferred_room` tokens free, up to a quarter of
        the context. It is an error if that would shorten the last of the input's texts.
        """
        whole = self.prompter.encode_whole(self.prompter.parts_of(source))
        limit = self.prompter.max_tokens
        if len(whole.ids) + needed_room <= limit:
            return whole
        # The end of the last field is what the model responds to, so only an earlier field may lose words.
        reserved = max(needed_room, min(preferred_room, limit // 4))
        sizes = [len(field.offsets) for field in whole.fields]
        if max(sizes) - sizes[-1] < len(whole.ids) + reserved - limit:
            raise AttriflowError(
                f"the input and its response need {len(whole.ids) + needed_room:,} tokens, "
                f"and the model takes {limit:,}. "
                f"Shorten '{whole.parts.names[-1]}' or the response: the last field is never cut."
            )
        return self.prompter.encode(source, reserved)

    def _generate(self, source: Input, max_new_tokens: int) -> Response:
        prompt = self._encode_prompt(source, max_new_tokens, 1).ids
        limit = min(max_new_tokens, self.prompter.max_tokens - len(prompt))
        return greedy(without_adapter(self.model), self.prompter, prompt, limit)

    def measure(self, inputs: Sequence[Input], response: Response, batch_size: int | None = None) -> np.ndarray:
        """Score one fixed response after each of the inputs, as an array (inputs, 2, explained tokens).

        `[:, 0]` is each token's logit minus the vocabulary's mean, or minus the logit of the token that it is
        contrasted with. `[:, 1]` is its log-probability.
        """

        def run(batch: list[Encoded]) -> list[np.ndarray]:
            terms = ResponseTerms([response] * len(batch), self.device)
            logits = self._response_logits(batch, terms, *self._arguments(batch))
            return list(checked_logits(torch.stack([terms.outputs(logits), terms.log_probabilities(logits)], 1)))

        distinct = list(dict.fromkeys(inputs))
        encoded = [self.encode_answered(source, response) for source in distinct]
        with torch.no_grad():
            rows = dict(zip(distinct, self.map(run, encoded, encoded, batch_size), strict=True))
        return np.array([rows[source] for source in inputs]).reshape(len(inputs), 2, response.explained)

    def probability_leads(self, encoded: Sequence[Encoded], batch_size: int | None = None) -> np.ndarray:
        """Each explained token's probability, minus that of the token it is contrasted with (its foil), if any.

        All rows must share one response. The shape is (rows, explained tokens).
        """

        def run(batch: list[Encoded]) -> list[np.ndarray]:
            terms = ResponseTerms([row.response for row in batch if row.response], self.device)
            logits = self._response_logits(batch, terms, *self._arguments(batch))
            return list(checked_logits(terms.probability_leads(logits)))

        with torch.no_grad():
            return np.array(self.map(run, encoded, encoded, batch_size))

    def _read(self, batch: Sequence[Encoded], arguments: Arguments, lengths: Tensor) -> Tensor:
        terms = ResponseTerms([row.response for row in batch if row.response], self.device)
        return terms.outputs(self._response_logits(batch, terms, arguments, lengths))

    def _response_logits(
        self, batch: Sequence[Encoded], terms: ResponseTerms, arguments: Arguments, lengths: Tensor
    ) -> Tensor:
        """The logits (rows, steps, vocabulary) that predict the explained tokens."""
        return self._logits_at(arguments, lengths[:, None] - terms.from_end)


def without_answer(source: Input) -> Input:
    """The part of an input that the model responds to: all of it, except a chat's final turn by the assistant."""
    return before_answer(cast(Parts, source)) if last_answer(source) else source


def _warn(message: str) -> None:
    warnings.warn(message, AttriflowWarning, stacklevel=3)


def _warn_of_reasoning_tags(response: str, opening: str, closing: str) -> None:
    """Warn if the chat template has opened a reasoning block, and the response opens it again or never closes it.

    `opening` and `closing` are the block's tags, such as `<think>` and `</think>`.
    """
    if response.lstrip().startswith(opening):
        _warn(f"The chat template has written {opening} already, so the model reads it twice. Leave it out.")
    elif closing not in response:
        _warn(f"The chat template opens a reasoning block. To read a response as the answer, begin it with {closing}.")


def _foil_response(before: str, foil: str) -> str:
    """The whole alternative response: `before`, the response's text ahead of the explained span, followed by `foil`.

    A `foil` that already begins with that text is returned as it is.
    """
    if before.strip() and foil.startswith(before):
        return foil
    return before + (foil.lstrip(" ") if before.endswith(" ") else foil)


def _whole_response(text: str, pieces: list[Piece], replaced: tuple[int, ...]) -> Response:
    ids, offsets = tuple(token for token, _ in pieces), tuple(span for _, span in pieces)
    return Response(text, (0, len(text)), ids, len(ids), offsets=offsets, replaced=replaced)


def _contrast(whole: Response, other: Response, span: Span, foil: str) -> Response:
    """A copy of the response `whole` in which only the first token that differs from the response `other` is explained.
    It is contrasted with the token that `other` has there."""
    pairs = enumerate(zip(whole.ids, other.ids, strict=False))
    index = next((index for index, (token_id, other_id) in pairs if token_id != other_id), None)
    if index is None:
        raise EmptyResponseError(f"the foil {foil!r} and the response differ in no token that both have. Lengthen one.")
    start, end = whole.offsets[index]
    token, foil_token = whole.text[start:end], other.text[slice(*other.offsets[index])]
    if max(end, 1) <= span[0] or start >= span[1]:
        raise AttriflowError(f"the foil first differs in the token {token!r}, outside the span. Change one of them.")
    if whole.text[span[0] :][:1].isspace() != other.text[span[0] :][:1].isspace():
        _warn(
            f"The token {token!r} is set against {foil_token!r}, and only one follows a space. "
            "Check the foil's spacing."
        )
    return replace(_explain_tokens(whole, index, index), foil=foil_token, foil_id=other.ids[index])


def _explain_span(whole: Response, span: Span) -> Response:
    """A copy of the response in which only the tokens that overlap the character offsets `span` are explained."""
    inside = [index for index, (start, end) in enumerate(whole.offsets) if start < span[1] and max(end, 1) > span[0]]
    if not inside:
        raise AttriflowError(f"the span {span} holds no token of the response. Widen it.")
    return _explain_tokens(whole, inside[0], inside[-1])


def _explain_tokens(whole: Response, first: int, last: int) -> Response:
    """A copy of the response in which only the tokens from `first` to `last`, inclusive, are explained."""
    offsets = whole.offsets[first : last + 1]
    span = (offsets[0][0], min(offsets[-1][1], len(whole.text)))
    return replace(whole, span=span, ids=whole.ids[: last + 1], explained=len(offsets), offsets=offsets)
