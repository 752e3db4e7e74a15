"""Choosing the one token whose logit stands for each label, in a decoder that classifies by answering a prompt.

That is usually the label's first token. Labels such as `card_arrival` and `card_linking` share theirs, so fine-tuning
gives each label an *answer token* of its own. Either way one forward pass gives all the class logits, and no
attribution method needs to know the difference.
"""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from attriflow.errors import AttriflowError, AttriflowWarning, suggest

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

AnswerTokens = Mapping[str, str]
"""For each label, the token that a decoder is trained to answer with, as the tokenizer's vocabulary spells it."""
_SHORTEST_WORD = 3
"""Spare tokens should have this many letters. Shorter ones are mostly bytes and fragments, which a model seldom
predicts."""


class SharedTokenError(AttriflowError):
    """Two labels start with the same token, so that token's logit cannot stand for either."""


def first_tokens(
    tokenizer: "PreTrainedTokenizerBase", labels: Sequence[str], answers: list[list[int]]
) -> tuple[list[int], list[int]]:
    """Choose the tokens from which a decoder's class logits are read. `answers` holds each label's token ids.

    Returns the ids that open every label, which become part of the prompt, and for each label the next id, which tells
    it apart. Two labels that still start alike are refused.
    """
    shared = 0
    while all(len(answer) > shared + 1 and answer[shared] == answers[0][shared] for answer in answers):
        shared += 1
    label_of_token: dict[int, str] = {}
    for label, answer in zip(labels, answers, strict=True):
        if not answer or answer[shared] == tokenizer.unk_token_id != tokenizer.eos_token_id:
            raise AttriflowError(f"The model has no token for the label '{label}'. Choose another word.")
        if answer[shared] in label_of_token:
            raise SharedTokenError(
                f"The labels '{label_of_token[answer[shared]]}' and '{label}' start with the same token, so the model "
                "cannot tell them apart. Reword one of them, or fine-tune the model in a study, and load it from the "
                "folder that the study saves."
            )
        label_of_token[answer[shared]] = label
    for label, answer in zip(labels, answers, strict=True):
        _warn_of_fragment(tokenizer, label, answer[: shared + 1])
    return answers[0][:shared], list(label_of_token)


def _warn_of_fragment(tokenizer: "PreTrainedTokenizerBase", label: str, ids_read: list[int]) -> None:
    """Warn if the token whose logit stands for a label ends in mid-word, such as `h` for the label `hate`."""
    read, word = tokenizer.decode(ids_read, clean_up_tokenization_spaces=False).strip(), label.strip()
    if word[len(read) : len(read) + 1].isalnum():
        warnings.warn(
            f"The label '{label}' is read from the token '{read}', which also begins other words. "
            "Fine-tune the model on it, or choose a word that is one token.",
            AttriflowWarning,
            stacklevel=2,
        )


def choose_answer_tokens(tokenizer: "PreTrainedTokenizerBase", labels: Sequence[str]) -> AnswerTokens:
    """Give each label a different token, for a decoder that is about to be trained to answer with it.

    A label gets the first token of one of its own words, so that training starts from what the model knows. It takes
    the one that the fewest other labels have, such as "arrival" for `card_arrival`. If all are taken, it gets a common
    word. The order of `labels` does not matter.
    """
    unusable = {*tokenizer.all_special_ids, *tokenizer.added_tokens_decoder}
    candidates = {label: _word_openings(tokenizer, label) for label in labels}
    label_counts = Counter(token for tokens in candidates.values() for token in tokens)
    token_of_label: dict[str, int] = {}
    for label in sorted(labels, key=lambda label: (len(candidates[label]), len(label), label)):
        if free := [token for token in candidates[label] if token not in unusable]:
            token_of_label[label] = min(free, key=label_counts.__getitem__)
            unusable.add(token_of_label[label])
    # Vocabularies list their common words first.
    vocabulary = range(tokenizer.vocab_size)
    words = (token for token in vocabulary if _is_word(tokenizer.decode([token]).strip()))
    spare = (token for token in chain(words, vocabulary) if token not in unusable)
    for label in sorted(set(labels) - set(token_of_label)):
        if (token := next(spare, None)) is None:
            raise AttriflowError(f"The model has fewer tokens than the {len(labels):,} labels. Use another model.")
        token_of_label[label] = token
        unusable.add(token)
    return {label: tokenizer.convert_ids_to_tokens(token_of_label[label]) for label in labels}


def _word_openings(tokenizer: "PreTrainedTokenizerBase", label: str) -> list[int]:
    """For each word of the label, the id of its first token that is more than a space. No id is listed twice."""
    openings = []
    for word in "".join(character if character.isalnum() else " " for character in label).split():
        ids = tokenizer.encode(f" {word}", add_special_tokens=False)
        openings += [token for token in ids if tokenizer.decode([token]).strip()][:1]
    return list(dict.fromkeys(openings))


def _is_word(text: str) -> bool:
    return len(text) >= _SHORTEST_WORD and text.isalpha()


def answer_ids(tokenizer: "PreTrainedTokenizerBase", labels: Sequence[str], tokens: AnswerTokens) -> list[int]:
    """The id of each label's answer token. The labels may be some of those in `tokens`, and in any order."""
    ids = []
    for label in labels:
        if label not in tokens:
            raise AttriflowError(
                f"This model was trained to answer with a token of its own for each label, and has none for '{label}'. "
                f"{suggest(label, tokens)}"
            )
        token_id = tokenizer.convert_tokens_to_ids(tokens[label])
        if token_id is None or token_id == tokenizer.unk_token_id:
            raise AttriflowError(
                f"The tokenizer lacks the token {tokens[label]!r}, with which the model answers for '{label}'. "
                "Give the model's own tokenizer."
            )
        ids.append(token_id)
    return ids
