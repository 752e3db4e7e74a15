"""Asking an instruction-tuned model which words of a text most support its label. Attribution methods' rankings of the
words can then be compared with this one.

The model writes its list greedily, but each token must continue a word of the text that is not yet listed, so it cannot
invent one. The list ends where the model finds an end, such as a full stop, likelier than a comma.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from scipy.special import log_softmax, logsumexp

from attriflow.data.text.words import STOP_WORDS, text_keys
from attriflow.errors import AttriflowError
from attriflow.models.inputs.encoded import Encoded
from attriflow.models.inputs.prompting import Prompter
from attriflow.models.loading.pretrained import context_length, read_config, read_tokenizer, read_weights
from attriflow.models.running.devices import pick_device
from attriflow.models.running.runtime import cache_keyword, checked_logits, full_precision, pick_dtype

_REQUEST = (
    "Text: {{text}}\n\nThe class of this text is '{label}', out of: {labels}. List up to {count} words of the text "
    "that most support this class, the most important first, with commas between them. Leave out stop words, and "
    "stop early if no other word matters."
)
_OPENING = "Most important words:"
"""The start of the answer, which is written for the model so that the list comes next."""
_LIST_ENDS = (".", "\n", "\n\n", ".\n", ".\n\n")
_TOKENS_PER_WORD = 8
"""The number of tokens that the prompt leaves free for each word of the answer."""


class Ranker:
    """A language model that lists a text's most important words. Its decoding allows only words of that text."""

    def __init__(
        self, model: "transformers.PreTrainedModel", tokenizer: "transformers.PreTrainedTokenizerBase"
    ) -> None:
        self.model, self.tokenizer = model, tokenizer
        self._opening_ids = tokenizer.encode(_OPENING, add_special_tokens=False)
        self._comma_id = self._ids_after("word", ",")[0]
        eos_ids = model.generation_config.eos_token_id
        end_ids = {tokenizer.eos_token_id, *(eos_ids if isinstance(eos_ids, list) else [eos_ids])}
        end_ids |= {token for mark in _LIST_ENDS for token in self._ids_after("word", mark)[:1]}
        self._end_ids = sorted(end_ids - {None})

    def _ids_after(self, before: str, text: str) -> list[int]:
        """The token ids of `text` where it follows `before`. Tokenizers treat the start of a string specially."""
        stem, whole = (
            self.tokenizer.encode(part, add_special_tokens=False, split_special_tokens=True)
            for part in (before, before + text)
        )
        return whole[len(stem) :]

    def room(self, max_words: int) -> int:
        """The most tokens that a prompt may have, if an answer of `max_words` words is to fit after it."""
        return context_length(self.model, self.tokenizer) - _TOKENS_PER_WORD * max_words - len(self._opening_ids)

    def prompt(self, text: str, label: str, labels: Sequence[str], max_words: int) -> Encoded:
        """The encoded request to rank the words of `text`, whose class is `label` among `labels`."""
        request = _REQUEST.format(label=label, labels=", ".join(labels), count=max_words)
        prompter = Prompter(self.tokenizer, request, True, self.room(max_words))
        prompter.skip_reasoning()  # Within a block that the chat template opens, the list would be a draft.
        return prompter.encode(text)

    @torch.no_grad()
    def rank(self, text: str, label: str, labels: Sequence[str], max_words: int) -> list[str]:
        """Up to `max_words` of the text's words that most support `label`, best first, without stop words.

        The words are spelled as `text_keys` normalises them. Each text runs alone, so that its ranking does not depend
        on the other texts.
        """
        prompt = self.prompt(text, label, labels, max_words)
        room = self.room(max_words)
        words = [key for key in text_keys(prompt.text) if key not in STOP_WORDS and any(map(str.isalnum, key))]
        unlisted = {word: self._ids_after(_OPENING, f" {word}") for word in words}
        answer = _Answer(self.model, [*prompt.ids, *self._opening_ids], room + _TOKENS_PER_WORD * max_words)
        ranked: list[str] = []
        while unlisted and len(ranked) < max_words and answer.has_room(max(map(len, unlisted.values()))):
            ranked.append(self._next_word(answer, unlisted))
            del unlisted[ranked[-1]]
            if answer.log_probability(self._end_ids) > answer.log_probability([self._comma_id]):
                break
            answer.add(self._comma_id)
        return ranked

    def _next_word(self, answer: "_Answer", words: dict[str, list[int]]) -> str:
        """Write the next word of the list into `answer`, and return it. `words` maps each candidate to its ids.

        Each step adds the likeliest token that some candidate allows, until a word is complete and is not continued.
        """
        depth = 0
        while True:
            complete_word = next((word for word, ids in words.items() if len(ids) == depth), None)
            tokens = sorted({ids[depth] for ids in words.values() if len(ids) > depth})
            if complete_word and not tokens:
                return complete_word
            best = tokens[0] if len(tokens) == 1 else max(tokens, key=lambda token: answer.log_probability([token]))
            if complete_word and answer.log_probability([self._comma_id, *self._end_ids]) >= answer.log_probability(
                [best]
            ):
                return complete_word
            answer.add(best)
            words = {word: ids for word, ids in words.items() if ids[depth : depth + 1] == [best]}
            depth += 1


class _Answer:
    """The prompt and the list that has been written so far, as a growing sequence of tokens.

    The model runs only when a choice needs it, so tokens that were forced go through it together.
    """

    def __init__(self, model: "transformers.PreTrainedModel", ids: list[int], limit: int) -> None:
        self._model = model
        self._pending_ids = ids
        self._tokens_left = limit - len(ids)
        self._cache = None
        self._cache_keyword = cache_keyword(model)

    def add(self, token: int) -> None:
        self._pending_ids.append(token)
        self._tokens_left -= 1

    def has_room(self, tokens: int) -> bool:
        return tokens < self._tokens_left

    def log_probability(self, tokens: list[int]) -> float:
        """The log-probability that the next token is one of `tokens`."""
        if self._pending_ids:
            ids = torch.tensor([self._pending_ids], device=self._model.device)
            with full_precision():
                output = self._model(input_ids=ids, use_cache=True, **{self._cache_keyword: self._cache})
            self._cache, self._pending_ids = getattr(output, self._cache_keyword), []
            self._next_log_probabilities = log_softmax(checked_logits(output.logits[0, -1]))
        return float(logsumexp(self._next_log_probabilities[tokens]))


def load_ranker(folder: Path, name: str, device: str, dtype: str) -> Ranker:
    """Load the instruction model in `folder` as a `Ranker`. Error messages call it `name`."""
    torch_device = pick_device(device)
    config = read_config(folder, name, trust_remote_code=False)
    tokenizer = read_tokenizer(folder, name, trust_remote_code=False)
    if not tokenizer.chat_template:
        raise AttriflowError(f"'{name}' has no chat template. Choose an instruction model to rank the words.")
    loader = transformers.AutoModelForCausalLM
    model, missing = read_weights(
        loader, folder, name, config, dtype=pick_dtype(dtype), trust_remote_code=False, new_head=False
    )
    if missing:
        raise AttriflowError(f"'{name}' has no trained weights for {missing[0]}. Choose an instruction model.")
    return Ranker(model.to(torch_device).eval(), tokenizer)
