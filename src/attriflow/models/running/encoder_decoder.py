"""An encoder-decoder language model, such as T5 or BART. Its encoder reads the input, and its decoder the response.

Only the encoder's tokens get scores. The decoder's tokens count as constants, and their share of the output goes to an
explanation's `rest`.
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
from attriflow.models.inputs.prompting import PROBE, Prompter
from attriflow.models.inputs.response import Response
from attriflow.models.inputs.tokenizing import Continuations
from attriflow.models.running.decoding import greedy
from attriflow.models.running.embeddings import swapped_first_lookup
from attriflow.models.running.language_model import LanguageModel, ResponseTerms
from attriflow.models.running.precision import without_autocast
from attriflow.models.running.runtime import ready_to_explain
from attriflow.models.running.text_model import Arguments, without_adapter

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class EncoderDecoder(LanguageModel):
    """A language model whose encoder reads the input and whose decoder reads the response, such as T5 or BART."""

    def __init__(self, model: "PreTrainedModel", prompter: Prompter) -> None:
        super().__init__(model, prompter)
        self.share_prefix = False  # An encoder's first tokens see the later ones.
        self._lead_in = [self._start_token()]
        """The token ids that the decoder reads before the response."""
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
        """The id that follows the decoder's start token in every response, as a list of one id or of none.

        That is a token that the checkpoint forces, such as a language's tag, or BART's `<s>` if the model has learnt to
        write it.
        """
        if (forced := self.model.generation_config.forced_bos_token_id) is not None:
            return [forced]
        opening = self.prompter.tokenizer(text_target=PROBE)["input_ids"][0]
        is_special = opening in self.prompter.tokenizing.special
        if not is_special or opening == self.prompter.tokenizer.unk_token_id or opening in self._lead_in:
            return []
        with ready_to_explain(self.model), without_autocast(self.model, self.dtype):
            return [opening] if self._generate(self.prompter.filled(PROBE), 1).ids == (opening,) else []

    def spaced(self, source: Input, cell: str) -> str:
        """Return `cell`, a response from a data table, unchanged. It needs no leading space, since the decoder reads it
        apart from the prompt."""
        return cell

    def _continuations(self, parts: Parts, texts: list[str], joins: bool, as_plain_text: bool) -> Continuations:
        """Tokenize each response by itself and not after the prompt, as the targets of training are."""
        tokenizing = self.prompter.tokenizing
        tokenize = tokenizing.plain_pieces if as_plain_text else tokenizing.pieces
        return Continuations((), [tokenize(text) for text in texts])

    def _encode_prompt(self, source: Input, preferred_room: int, needed_room: int) -> Encoded:
        if needed_room + len(self._lead_in) > self.prompter.max_tokens:
            raise AttriflowError(
                f"the response has {needed_room + 1:,} tokens, and the model takes {self.prompter.max_tokens:,}. "
                "Shorten it."
            )
        return super()._encode_prompt(source, 0, 0)

    def _generate(self, source: Input, max_new_tokens: int) -> Response:
        limit = min(max_new_tokens, self.prompter.max_tokens - len(self._lead_in))
        return greedy(
            without_adapter(self.model), self.prompter, self._encode_prompt(source, 0, 0).ids, limit, self._lead_in
        )

    def _answered(self, prompt: Encoded, response: Response) -> Encoded:
        return replace(prompt, response=response)

    def _swapped(self, embeddings: Tensor) -> AbstractContextManager[None]:
        return swapped_first_lookup(self.lookup, embeddings)

    def _response_logits(
        self, batch: Sequence[Encoded], terms: ResponseTerms, arguments: Arguments, lengths: Tensor
    ) -> Tensor:
        rows = [torch.tensor([*self._lead_in, *encoded.response.ids[:-1]]) for encoded in batch if encoded.response]
        # The decoder is causal, so what pads a row's end needs no mask.
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=self.prompter.filler_id)
        ends = torch.tensor([[len(row)] for row in rows], device=self.device)
        return self._logits_at(arguments | {"decoder_input_ids": ids.to(self.device)}, ends - terms.from_end)
