"""A language model, whose response is explained. The response is fixed, and fed in as if the model had written it.

A response's special tokens are shown and explained, but an end token in a given one is plain text. That gets a warning,
as does text that the tokenizer does not know.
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
from attriflow.models.inputs.joining import Continuations, Piece
from attriflow.models.inputs.prompting import PROBE, Prompter, warn_of_cuts
from attriflow.models.inputs.response import MAX_NEW_TOKENS, EmptyResponseError, Response
from attriflow.models.running.decoding import greedy, turn_ends
from attriflow.models.running.objectives import SumObjective
from attriflow.models.running.response_terms import ResponseTerms
from attriflow.models.running.runtime import checked_logits
from attriflow.models.running.text_model import Arguments, TextModel, without_adapter

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class LanguageModel(TextModel):
    """Public: `model` and `generate`. Build one with `load_language_model`.

    Its `forward` gives one term for each explained token of the response.
    """

    kind, objective = GENERATE, SumObjective()

    def __init__(self, model: "PreTrainedModel", prompter: Prompter) -> None:
        super().__init__(model, prompter, is_prompted=True)
        ends_text = prompter.encode(prompter.filled(PROBE)).ids[-1] == prompter.tokenizer.eos_token_id
        if ends_text and not (prompter.uses_chat or model.config.is_encoder_decoder):
            _warn("This tokenizer ends each prompt with its end-of-text token, so the response follows that token.")

    def generate(self, inputs: Sequence[GivenInput], *, max_new_tokens: int = MAX_NEW_TOKENS) -> list[str]:
        """The greedy response to each input. If a chat ends with the assistant's turn, that is written anew."""
        require_count("max_new_tokens", max_new_tokens)
        checked = self.checked(inputs)
        prompts = [self._prompt(without_answer(source), max_new_tokens, 1) for source in checked]
        warn_of_cuts([prompt.words_cut for prompt in prompts], self.prompter.max_tokens)
        with self.ready():
            return [self._generate(without_answer(one), max_new_tokens).text for one in checked]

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
        """What is explained of this response, or without one of the model's own."""
        parts = self.prompter.parts_of(source)
        whole = self._generate(source, max_new_tokens) if text is None else self._given(parts, [text])[0]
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
            _check_reasoning(text, *tags)
        if foil is None:
            return _narrowed(whole, span) if span else whole
        # The foil takes the span's place.
        span = span or whole.span
        other_text = _in_place_of(whole.text[: span[0]], foil)
        if text is None:
            other = self._given(parts, [other_text], joins=False)[0]
        else:
            whole, other = self._given(parts, [text, other_text])
        contrast = _against(whole, other, span, foil)
        # SentencePiece begins a rare word with a lone space, whose offsets are those of the next character.
        if (
            not self.prompter.tokenizer.decode([contrast.foil_id], clean_up_tokenization_spaces=False).strip()
            and foil.strip()
        ):
            _warn(f"The foil {foil!r} begins with a token of whitespace, which says little about it. Choose another.")
            return replace(contrast, foil=" ")
        return contrast

    def _given(self, parts: Parts, texts: list[str], joins: bool = True) -> list[Response]:
        """Special tokens are read as such, as they would be had the model written them, unless they end its turn."""
        if ending := [text for text in texts if any(end in text for end in self._turn_ends)]:
            self.prompter.warn_of_special_tokens(ending)
        found = self._continuations(parts, texts, joins and not ending, as_plain_text=bool(ending))
        for text, pieces in zip(texts, found.texts, strict=True):
            self.prompter.warn_of_unknown_tokens(text, pieces)
        return [_response(text, pieces, found.replaced) for text, pieces in zip(texts, found.texts, strict=True)]

    def _continuations(self, parts: Parts, texts: list[str], joins: bool, as_plain_text: bool) -> Continuations:
        return self.prompter.continuations(parts, texts, joins, as_plain_text)

    @property
    def _turn_ends(self) -> list[str]:
        ends = turn_ends(without_adapter(self.model), self.prompter)
        return [self.prompter.tokenizing.special[end] for end in ends if end in self.prompter.tokenizing.special]

    def last_turn(self, chat: Parts) -> str:
        """What the model would write for the assistant's turn with which this chat ends."""
        text = self.prompter.framing.last_turn(chat)
        if tags := self.prompter.template(before_answer(chat)).reasoning_tags:
            text = re.sub(rf"^\s*{re.escape(tags[0])}\n?", "", text)
        # A turn that calls a tool may have an end of its own.
        return next((text.removesuffix(end) for end in self._turn_ends if text.endswith(end)), text)

    def spaced(self, source: Input, cell: str) -> str:
        """A table's cell as a response, with the space that it needs after the prompt."""
        return self.prompter.spaced(self.prompter.parts_of(source), cell)

    def _answered(self, prompt: Encoded, response: Response) -> Encoded:
        return prompt.answered(response)

    def encode_answered(self, source: Input, response: Response) -> Encoded:
        return self._answered(self._prompt(source, len(response.ids) - 1, len(response.ids) - 1), response)

    def _prompt(self, source: Input, wanted: int, needed: int) -> Encoded:
        """With room for `needed` more tokens. An input that must be cut for that is cut for `wanted`."""
        whole, limit = self.prompter.encode_whole(self.prompter.parts_of(source)), self.prompter.max_tokens
        if len(whole.ids) + needed <= limit:
            return whole
        # The end of the last field is what the model responds to, so only an earlier field may lose words.
        reserved, sizes = max(needed, min(wanted, limit // 4)), [len(own.offsets) for own in whole.fields]
        if max(sizes) - sizes[-1] < len(whole.ids) + reserved - limit:
            raise AttriflowError(
                f"the input and its response need {len(whole.ids) + needed:,} tokens, and the model takes {limit:,}. "
                f"Shorten '{whole.parts.names[-1]}' or the response: the last field is never cut."
            )
        return self.prompter.encode(source, reserved)

    def _generate(self, source: Input, max_new_tokens: int) -> Response:
        prompt = self._prompt(source, max_new_tokens, 1).ids
        most = min(max_new_tokens, self.prompter.max_tokens - len(prompt))
        return greedy(without_adapter(self.model), self.prompter, prompt, most)

    def measure(self, inputs: Sequence[Input], response: Response, batch_size: int | None = None) -> np.ndarray:
        """For each input and explained token, its term of the output and its log-probability: (inputs, 2, tokens)."""

        def run(batch: list[Encoded]) -> list[np.ndarray]:
            terms = ResponseTerms([response] * len(batch), self.device)
            logits = self._response_logits(batch, terms, *self._arguments(batch))
            return list(checked_logits(torch.stack([terms.outputs(logits), terms.log_probabilities(logits)], 1)))

        distinct = list(dict.fromkeys(inputs))
        encoded = [self.encode_answered(one, response) for one in distinct]
        with torch.no_grad():
            rows = dict(zip(distinct, self.map(run, encoded, encoded, batch_size), strict=True))
        return np.array([rows[one] for one in inputs]).reshape(len(inputs), 2, response.explained)

    def probability_leads(self, encoded: Sequence[Encoded], batch_size: int | None = None) -> np.ndarray:
        """For rows with one response, each explained token's probability less its foil's: (rows, tokens)."""

        def run(batch: list[Encoded]) -> list[np.ndarray]:
            terms = ResponseTerms([one.response for one in batch if one.response], self.device)
            logits = self._response_logits(batch, terms, *self._arguments(batch))
            return list(checked_logits(terms.probability_leads(logits)))

        with torch.no_grad():
            return np.array(self.map(run, encoded, encoded, batch_size))

    def _read(self, batch: Sequence[Encoded], arguments: Arguments, lengths: Tensor) -> Tensor:
        terms = ResponseTerms([one.response for one in batch if one.response], self.device)
        return terms.outputs(self._response_logits(batch, terms, arguments, lengths))

    def _response_logits(
        self, batch: Sequence[Encoded], terms: ResponseTerms, arguments: Arguments, lengths: Tensor
    ) -> Tensor:
        """The logits (rows, steps, vocabulary) that predict the explained tokens."""
        return self._logits_at(arguments, lengths[:, None] - terms.from_end)


def without_answer(source: Input) -> Input:
    """What the model responds to: all of an input, but for a chat's last turn if that is the assistant's."""
    return before_answer(cast(Parts, source)) if last_answer(source) else source


def _warn(message: str) -> None:
    warnings.warn(message, AttriflowWarning, stacklevel=3)


def _check_reasoning(response: str, opening: str, closing: str) -> None:
    """For a chat template that ends in the `opening` tag."""
    if response.lstrip().startswith(opening):
        _warn(f"The chat template has written {opening} already, so the model reads it twice. Leave it out.")
    elif closing not in response:
        _warn(f"The chat template opens a reasoning block. To read a response as the answer, begin it with {closing}.")


def _in_place_of(before: str, foil: str) -> str:
    """The other response: `before` and then the foil, unless the foil repeats that beginning itself."""
    if before.strip() and foil.startswith(before):
        return foil
    return before + (foil.lstrip(" ") if before.endswith(" ") else foil)


def _response(text: str, pieces: list[Piece], replaced: tuple[int, ...]) -> Response:
    ids, offsets = tuple(token for token, _ in pieces), tuple(span for _, span in pieces)
    return Response(text, (0, len(text)), ids, len(ids), offsets=offsets, replaced=replaced)


def _against(whole: Response, other: Response, span: Span, foil: str) -> Response:
    """The first token in which the two responses differ is explained."""
    pairs = enumerate(zip(whole.ids, other.ids, strict=False))
    if (at := next((at for at, (own, theirs) in pairs if own != theirs), None)) is None:
        raise EmptyResponseError(f"the foil {foil!r} and the response differ in no token that both have. Lengthen one.")
    start, end = whole.offsets[at]
    own, rival = whole.text[start:end], other.text[slice(*other.offsets[at])]
    if max(end, 1) <= span[0] or start >= span[1]:
        raise AttriflowError(f"the foil first differs in the token {own!r}, outside the span. Change one of them.")
    if whole.text[span[0] :][:1].isspace() != other.text[span[0] :][:1].isspace():
        _warn(f"The token {own!r} is set against {rival!r}, and only one follows a space. Check the foil's spacing.")
    return replace(_tokens(whole, at, at), foil=rival, foil_id=other.ids[at])


def _narrowed(whole: Response, span: Span) -> Response:
    """A span is widened to whole tokens."""
    inside = [at for at, (start, end) in enumerate(whole.offsets) if start < span[1] and max(end, 1) > span[0]]
    if not inside:
        raise AttriflowError(f"the span {span} holds no token of the response. Widen it.")
    return _tokens(whole, inside[0], inside[-1])


def _tokens(whole: Response, first: int, last: int) -> Response:
    offsets = whole.offsets[first : last + 1]
    span = (offsets[0][0], min(offsets[-1][1], len(whole.text)))
    return replace(whole, span=span, ids=whole.ids[: last + 1], explained=len(offsets), offsets=offsets)
