"""An open instruction model that ranks a text's words, and can name no others.

The model writes its list greedily, but each token must continue a word of the text that is not yet listed, so it cannot
invent one. The list ends where the model prefers that to a comma.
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
from attriflow.models.running.runtime import checked_logits, full_precision, pick_dtype

_REQUEST = (
    "Text: {{text}}\n\nThe class of this text is '{label}', out of: {labels}. List up to {count} words of the text "
    "that most support this class, the most important first, with commas between them. Leave out stop words, and "
    "stop early if no other word matters."
)
_OPENING = "Most important words:"
_LIST_ENDS = (".", "\n", "\n\n", ".\n", ".\n\n")
_TOKENS_A_WORD = 8
"""The room that the prompt leaves for the answer."""


class Ranker:
    """Greedy decoding of a list, in which each token must continue a word of the text that is not yet listed."""

    def __init__(
        self, model: "transformers.PreTrainedModel", tokenizer: "transformers.PreTrainedTokenizerBase"
    ) -> None:
        self.model, self.tokenizer = model, tokenizer
        self._opening = tokenizer.encode(_OPENING, add_special_tokens=False)
        self._comma = self._ids_after("word", ",")[0]
        ends_turn = model.generation_config.eos_token_id
        ends = {tokenizer.eos_token_id, *(ends_turn if isinstance(ends_turn, list) else [ends_turn])}
        ends |= {token for mark in _LIST_ENDS for token in self._ids_after("word", mark)[:1]}
        self._ends = sorted(ends - {None})

    def _ids_after(self, before: str, text: str) -> list[int]:
        """Tokenizers treat the start of a string specially, so a piece is encoded in its place."""
        stem, whole = (
            self.tokenizer.encode(part, add_special_tokens=False, split_special_tokens=True)
            for part in (before, before + text)
        )
        return whole[len(stem) :]

    def room(self, max_words: int) -> int:
        """The most tokens of a prompt, which leaves space for an answer of so many words."""
        return context_length(self.model, self.tokenizer) - _TOKENS_A_WORD * max_words - len(self._opening)

    def prompt(self, text: str, label: str, labels: Sequence[str], max_words: int) -> Encoded:
        request = _REQUEST.format(label=label, labels=", ".join(labels), count=max_words)
        prompter = Prompter(self.tokenizer, request, True, self.room(max_words))
        prompter.skip_reasoning()  # Within a block that the chat template opens, the list would be a draft.
        return prompter.encode(text)

    @torch.no_grad()
    def rank(self, text: str, label: str, labels: Sequence[str], max_words: int) -> list[str]:
        """Match keys, best first. Each text runs alone, so that its ranking does not depend on the others."""
        prompt, room = self.prompt(text, label, labels, max_words), self.room(max_words)
        words = [key for key in text_keys(prompt.text) if key not in STOP_WORDS and any(map(str.isalnum, key))]
        left = {word: self._ids_after(_OPENING, f" {word}") for word in words}
        answer = _Answer(self.model, [*prompt.ids, *self._opening], room + _TOKENS_A_WORD * max_words)
        ranked: list[str] = []
        while left and len(ranked) < max_words and answer.has_room(max(map(len, left.values()))):
            ranked.append(self._next_word(answer, left))
            del left[ranked[-1]]
            if answer.chance(self._ends) > answer.chance([self._comma]):
                break
            answer.add(self._comma)
        return ranked

    def _next_word(self, answer: "_Answer", words: dict[str, list[int]]) -> str:
        """Add the likeliest token that some word allows, until one word is whole and is not continued."""
        depth = 0
        while True:
            whole = next((word for word, ids in words.items() if len(ids) == depth), None)
            tokens = sorted({ids[depth] for ids in words.values() if len(ids) > depth})
            if whole and not tokens:
                return whole
            best = tokens[0] if len(tokens) == 1 else max(tokens, key=lambda token: answer.chance([token]))
            if whole and answer.chance([self._comma, *self._ends]) >= answer.chance([best]):
                return whole
            answer.add(best)
            words = {word: ids for word, ids in words.items() if ids[depth : depth + 1] == [best]}
            depth += 1


class _Answer:
    """A growing sequence. The model runs only when a choice needs it, so forced tokens go through together."""

    def __init__(self, model: "transformers.PreTrainedModel", ids: list[int], limit: int) -> None:
        self._model, self._unread, self._room = model, ids, limit - len(ids)
        self._cache = None

    def add(self, token: int) -> None:
        self._unread.append(token)
        self._room -= 1

    def has_room(self, tokens: int) -> bool:
        return tokens < self._room

    def chance(self, tokens: list[int]) -> float:
        """The log-probability that the next token is one of these."""
        if self._unread:
            ids = torch.tensor([self._unread], device=self._model.device)
            with full_precision():
                output = self._model(input_ids=ids, past_key_values=self._cache, use_cache=True)
            self._cache, self._unread = output.past_key_values, []
            self._next = log_softmax(checked_logits(output.logits[0, -1]))
        return float(logsumexp(self._next[tokens]))


def load_ranker(folder: Path, name: str, device: str, dtype: str) -> Ranker:
    place, config = pick_device(device), read_config(folder, name, False)
    tokenizer = read_tokenizer(folder, name, False)
    if not tokenizer.chat_template:
        raise AttriflowError(f"'{name}' has no chat template. Choose an instruction model to rank the words.")
    kind = transformers.AutoModelForCausalLM
    model, missing = read_weights(
        kind, folder, name, config, dtype=pick_dtype(dtype), trust_remote_code=False, new_head=False
    )
    if missing:
        raise AttriflowError(f"'{name}' has no trained weights for {missing[0]}. Choose an instruction model.")
    return Ranker(model.to(place).eval(), tokenizer)
