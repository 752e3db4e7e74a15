"""Generating a model's response greedily: at each step the token with the highest logit, until its turn ends.

A checkpoint's penalties, sampling, beams and banned tokens are ignored. A response ends before any end token of the
checkpoint, tokenizer or chat template, or after one of its `stop_strings`.
"""

from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np
import torch
from transformers import GenerationConfig

from attriflow.models.inputs.prompting import Prompter
from attriflow.models.inputs.response import Response
from attriflow.models.running.runtime import quiet_transformers, replaced

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


def turn_ends(network: "PreTrainedModel", prompter: Prompter) -> list[int]:
    """The ids of the tokens that end the model's turn, from its generation settings, tokenizer and chat template.

    The generation settings alone often name only one of them.
    """
    tokenizer = prompter.tokenizer
    closing = prompter.tokenizing.pieces(prompter.framing.end_of_turn().strip()) if prompter.uses_chat else []
    in_template = [token for token, _ in closing[:1] if token in tokenizer.added_tokens_decoder]
    named = [*np.ravel(network.generation_config.eos_token_id), tokenizer.eos_token_id, *in_template]
    return sorted({int(token) for token in named if token is not None})


def greedy(
    network: "PreTrainedModel", prompter: Prompter, prompt: list[int], max_tokens: int, lead_in: list[int] | None = None
) -> Response:
    """Generate a response of at most `max_tokens` tokens to the token ids `prompt`.

    For an encoder-decoder, `lead_in` holds the ids with which its decoder begins.
    """
    ends = turn_ends(network, prompter)
    stops = network.generation_config.stop_strings
    # Penalties, banned tokens and the like would make it write tokens that its logits do not rank first.
    settings = GenerationConfig(
        do_sample=False,
        max_new_tokens=max_tokens,
        eos_token_id=ends or None,
        pad_token_id=prompter.filler_id,
        decoder_start_token_id=lead_in[0] if lead_in else None,
        stop_strings=stops,
    )
    ids = torch.tensor([prompt], device=network.get_input_embeddings().weight.device)
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    if lead_in:
        inputs["decoder_input_ids"] = ids.new_tensor([lead_in])
    with quiet_transformers(), replaced(network, "generation_config", settings):
        written = network.generate(**inputs, tokenizer=prompter.tokenizer)[0, len(lead_in or prompt) :].tolist()
    has_ended = written[-1] in ends
    # Some tokenizers drop a space at the start of a text, so a response that follows a prompt is decoded after a word.
    context_ids = [] if lead_in else [token for token, _ in prompter.tokenizing.pieces("a")]
    response = _decode_response(prompter.tokenizer, context_ids, written[:-1] if has_ended else written)
    has_stopped = any(stop in response.text for stop in np.ravel(stops or []))
    return replace(response, is_cut=len(written) == max_tokens and not (has_ended or has_stopped))


def _decode_response(tokenizer: "PreTrainedTokenizerBase", context_ids: list[int], ids: list[int]) -> Response:
    """Decode generated token `ids` into a `Response`, with the characters that each token covers.

    They are decoded after `context_ids`, whose own text is dropped, so that a leading space survives. Special tokens,
    such as those around reasoning, stay in the text, since they are explained too.
    """
    texts = [
        tokenizer.decode(context_ids + ids[:count], clean_up_tokenization_spaces=False) for count in range(len(ids) + 1)
    ]
    # While a character lacks a byte, SentencePiece's tokenizers also garble the bytes before it.
    edges = list(accumulate((_common_prefix_length(texts[-1], text) for text in texts), max))
    text = texts[-1][edges[0] :]
    # A token that holds only some bytes of a character covers that character.
    spans = ((start - edges[0], max(end, start + 1) - edges[0]) for start, end in pairwise(edges))
    offsets = tuple((min(start, max(len(text) - 1, 0)), min(end, len(text))) for start, end in spans)
    return Response(text, (0, len(text)), tuple(ids), len(ids), offsets=offsets)


def _common_prefix_length(first: str, second: str) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
