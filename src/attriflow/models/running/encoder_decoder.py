"""A language model with two stacks, such as T5 or BART. Its encoder reads the input, and its decoder the response.

Only the encoder's tokens are inputs to a method. The decoder's own are constants, whose share goes to `rest`.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from attriflow.data.text.parts import Input, Parts
from attriflow.errors import AttriflowError
from attriflow.models.inputs.encoded import Encoded
from attriflow.models.inputs.joining import Continuations
from attriflow.models.inputs.prompting import PROBE, Prompter
from attriflow.models.inputs.response import Response
from attriflow.models.running.decoding import greedy
from attriflow.models.running.embeddings import swapped_first_lookup
from attriflow.models.running.language_model import LanguageModel
from attriflow.models.running.precision import without_autocast
from attriflow.models.running.response_terms import ResponseTerms
from attriflow.models.running.runtime import lent
from attriflow.models.running.text_model import Arguments, without_adapter

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class EncoderDecoder(LanguageModel):
    def __init__(self, model: "PreTrainedModel", prompter: Prompter) -> None:
        super().__init__(model, prompter)
        self.share_prefix = False  # An encoder's first tokens see the later ones.
        self._lead_in = [self._start_token()]
        """What the decoder reads before the response."""
        self._lead_in += self._opening_token()

    @property
    def lookup(self) -> torch.nn.Module:
        return without_adapter(self.model).get_encoder().get_input_embeddings()

    def _start_token(self) -> int:
        settings, config = self.model.generation_config, self.model.config
        starts = (
            settings.decoder_start_token_id,
            getattr(config, "decoder_start_token_id", None),
            settings.bos_token_id,
        )
        if (start := next((token for token in starts if token is not None), None)) is None:
            raise AttriflowError("This encoder-decoder names no 'decoder_start_token_id'. Add it to its config.")
        return start

    def _opening_token(self) -> list[int]:
        """One that the checkpoint forces, such as a language's tag, or BART's `<s>` if the model has learnt it."""
        if (forced := self.model.generation_config.forced_bos_token_id) is not None:
            return [forced]
        opening = self.prompter.tokenizer(text_target=PROBE)["input_ids"][0]
        if opening not in self.prompter.tokenizing.special or opening in (
            self.prompter.tokenizer.unk_token_id,
            *self._lead_in,
        ):
            return []
        with lent(self.model), without_autocast(self.model, self.dtype):
            return [opening] if self._generate(self.prompter.filled(PROBE), 1).ids == (opening,) else []

    def spaced(self, source: Input, cell: str) -> str:
        return cell

    def _continuations(self, parts: Parts, texts: list[str], joins: bool, as_plain_text: bool) -> Continuations:
        """A response is tokenized by itself, as the targets of training are."""
        tokenizing = self.prompter.tokenizing
        return Continuations((), list(map(tokenizing.plain_pieces if as_plain_text else tokenizing.pieces, texts)))

    def _prompt(self, source: Input, wanted: int, needed: int) -> Encoded:
        if needed + len(self._lead_in) > self.prompter.max_tokens:
            raise AttriflowError(
                f"the response has {needed + 1:,} tokens, and the model takes {self.prompter.max_tokens:,}. Shorten it."
            )
        return super()._prompt(source, 0, 0)

    def _generate(self, source: Input, max_new_tokens: int) -> Response:
        most = min(max_new_tokens, self.prompter.max_tokens - len(self._lead_in))
        return greedy(without_adapter(self.model), self.prompter, self._prompt(source, 0, 0).ids, most, self._lead_in)

    def _answered(self, prompt: Encoded, response: Response) -> Encoded:
        return replace(prompt, response=response)

    def _swapped(self, embeddings: Tensor) -> AbstractContextManager[None]:
        return swapped_first_lookup(self.lookup, embeddings)

    def _response_logits(
        self, batch: Sequence[Encoded], terms: ResponseTerms, arguments: Arguments, lengths: Tensor
    ) -> Tensor:
        rows = [torch.tensor([*self._lead_in, *one.response.ids[:-1]]) for one in batch if one.response]
        # The decoder is causal, so what pads a row's end needs no mask.
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=self.prompter.filler_id)
        ends = torch.tensor([[len(row)] for row in rows], device=self.device)
        return self._logits_at(arguments | {"decoder_input_ids": ids.to(self.device)}, ends - terms.from_end)
