"""A language model, whose response is explained. The response is fixed, and fed in as if the model had written it."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from attriflow.data.inputs import GivenInput, Input, Parts
from attriflow.data.words import Span
from attriflow.errors import AttriflowError, AttriflowWarning
from attriflow.models.encoded import Encoded
from attriflow.models.objectives import ClassObjective, Response, ResponseObjective
from attriflow.models.pretrained import quiet
from attriflow.models.prompting import PROBE, Prompter
from attriflow.models.runtime import checked_logits
from attriflow.models.text_model import Arguments, TextModel

if TYPE_CHECKING:
    from transformers import PreTrainedModel

MAX_NEW_TOKENS = 64
_CONTEXT_FOR_DECODING = 4
"""Some tokenizers decode a token differently at the start of a text."""


class EmptyResponseError(AttriflowError):
    """There is nothing to explain. A study leaves the example out, and counts it."""


class LanguageModel(TextModel):
    """Public: `model` and `generate`. Build one with `load_language_model`.

    To a method it looks like a classifier with one output: the number that is explained.
    """

    def __init__(self, model: "PreTrainedModel", prompter: Prompter) -> None:
        super().__init__(model, prompter, is_prompted=True)
        self.labels, self.objective = ["response"], ClassObjective("independent")
        probe = prompter.encode(prompter.filled(PROBE))
        if not prompter.uses_chat and probe.ids[-1] == prompter.tokenizer.eos_token_id:
            _warn("This tokenizer ends each prompt with its end-of-text token, so the response follows that token.")

    def generate(self, inputs: Sequence[GivenInput], *, max_new_tokens: int = MAX_NEW_TOKENS) -> list[str]:
        """The greedy response to each input."""
        checked = self.checked(inputs)
        with self.ready():
            return [self._generate(self._prompt(one, max_new_tokens, 1), max_new_tokens)[0].text for one in checked]

    def probe(self, text: str) -> Encoded:
        prompt = super().probe(text)
        return prompt.answered(Response("", (0, 0), (prompt.ids[-1],), 1))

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
        if text is None:
            whole, offsets = self._generate(self._prompt(source, max_new_tokens, 1), max_new_tokens)
        else:
            self.prompter.warn_of_special_tokens([text])
            tokens = self.prompter.continuation(parts, text)
            whole, offsets = (
                Response(text, (0, len(text)), tuple(i for i, _ in tokens), len(tokens)),
                [s for _, s in tokens],
            )
        if not whole.ids or not whole.text.strip():
            remedy = "Give one that has words" if text is not None else "Give one as 'response', or change the prompt"
            raise EmptyResponseError(
                f"the response is empty or only whitespace, so there is nothing to explain. {remedy}."
            )
        if span and not 0 <= span[0] < span[1] <= len(whole.text):
            raise AttriflowError(
                f"the span {span} is not within the response {whole.text[:60]!r} of {len(whole.text)} characters."
            )
        if foil is not None:
            return self._against(parts, whole, offsets, span or whole.span, foil)
        return _narrowed(whole, offsets, span) if span else whole

    def _against(self, parts: Parts, whole: Response, offsets: list[Span], span: Span, foil: str) -> Response:
        """The foil takes the span's place. The first token in which the two responses differ is explained."""
        tokens = self.prompter.continuation(parts, text := _in_place_of(whole.text[: span[0]], foil))
        pairs = enumerate(zip(whole.ids, tokens, strict=False))
        if (at := next((at for at, (own, (other, _)) in pairs if own != other), None)) is None:
            raise AttriflowError(f"the foil {foil!r} and the response differ in no token that both have. Lengthen one.")
        own, other = whole.text[slice(*offsets[at])], text[slice(*tokens[at][1])]
        if offsets[at][1] <= span[0] or offsets[at][0] >= span[1]:
            raise AttriflowError(f"the foil first differs in the token {own!r}, outside the span. Change one of them.")
        if whole.text[span[0] :][:1].isspace() != text[span[0] :][:1].isspace():
            _warn(
                f"The token {own!r} is set against {other!r}, and only one follows a space. Check the foil's spacing."
            )
        return replace(whole, span=offsets[at], ids=whole.ids[: at + 1], explained=1, foil=other, foil_id=tokens[at][0])

    def encode(self, source: Input, response: Response) -> Encoded:
        return self._prompt(source, len(response.ids) - 1, len(response.ids) - 1).answered(response)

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

    def _generate(self, prompt: Encoded, max_new_tokens: int) -> tuple[Response, list[Span]]:
        tokenizer, ids = self.prompter.tokenizer, torch.tensor([prompt.ids], device=self.device)
        own_ends = self.model.generation_config.eos_token_id
        ends = [
            int(end) for end in np.ravel(tokenizer.eos_token_id if own_ends is None else own_ends) if end is not None
        ]
        settings = {
            "do_sample": False,
            "num_beams": 1,
            "eos_token_id": ends or None,
            "pad_token_id": self.prompter.filler_id,
        }
        most = min(max_new_tokens, self.prompter.max_tokens - len(prompt.ids))
        with quiet():
            found = self.model.generate(
                input_ids=ids,
                attention_mask=torch.ones_like(ids),
                max_new_tokens=most,
                return_dict_in_generate=False,
                **settings,
            )
        new = found[0, len(prompt.ids) :].tolist()
        is_cut = new[-1] not in ends
        new = new if is_cut else new[:-1]

        def decoded(count: int) -> str:
            shown = prompt.ids[-_CONTEXT_FOR_DECODING:] + new[:count]
            return tokenizer.decode(shown, skip_special_tokens=True, clean_up_tokenization_spaces=False)

        whole = decoded(len(new))
        edges = [_shared_length(whole, decoded(count)) for count in range(len(new) + 1)]
        # A token that holds only some bytes of a character covers that character.
        offsets = [(start - edges[0], max(end, start + 1) - edges[0]) for start, end in pairwise(edges)]
        text = whole[edges[0] :]
        return Response(text, (0, len(text)), tuple(new), len(new), is_cut=is_cut), offsets

    def measure(self, inputs: Sequence[Input], response: Response, batch_size: int | None = None) -> np.ndarray:
        """For each input, the explained output and the response's log-probability: (inputs, 2)."""

        def run(batch: list[Encoded]) -> list[np.ndarray]:
            objective, logits = self._response_logits(batch, *self._arguments(batch))
            return list(checked_logits(torch.cat([objective.output(logits), objective.log_probability(logits)], 1)))

        distinct = list(dict.fromkeys(inputs))
        encoded = [self.encode(one, response) for one in distinct]
        with torch.no_grad():
            found = dict(zip(distinct, self.map(run, encoded, encoded, batch_size), strict=True))
        return np.array([found[one] for one in inputs]).reshape(len(inputs), 2)

    def _read(self, batch: Sequence[Encoded], arguments: Arguments, lengths: Tensor) -> Tensor:
        objective, logits = self._response_logits(batch, arguments, lengths)
        return objective.output(logits)

    def _response_logits(
        self, batch: Sequence[Encoded], arguments: Arguments, lengths: Tensor
    ) -> tuple[ResponseObjective, Tensor]:
        objective = ResponseObjective([one.response for one in batch if one.response], self.device)
        return objective, self._logits_at(arguments, lengths[:, None] - objective.from_end)


def _warn(message: str) -> None:
    warnings.warn(message, AttriflowWarning, stacklevel=3)


def _in_place_of(before: str, foil: str) -> str:
    """The other response: `before` and then the foil, unless the foil repeats that beginning itself."""
    if before.strip() and foil.startswith(before):
        return foil
    return before + (foil.lstrip(" ") if before.endswith(" ") else foil)


def _shared_length(whole: str, start: str) -> int:
    differences = (at for at, (a, b) in enumerate(zip(whole, start, strict=False)) if a != b)
    return next(differences, min(len(whole), len(start)))


def _narrowed(whole: Response, offsets: list[Span], span: Span) -> Response:
    """A span is widened to whole tokens."""
    inside = [at for at, (start, end) in enumerate(offsets) if start < span[1] and end > span[0]]
    if not inside:
        raise AttriflowError(f"the span {span} holds no token of the response. Widen it.")
    first, last = inside[0], inside[-1]
    covered = (offsets[first][0], offsets[last][1])
    return replace(whole, span=covered, ids=whole.ids[: last + 1], explained=last + 1 - first)
