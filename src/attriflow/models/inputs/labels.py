"""The tokens from which a decoder's class logits are read.

Tokens that open every label become part of the prompt, and two labels that still start alike are refused. A label that
is read from a fragment, such as `hate` from `h`, gets a warning.
"""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from attriflow.errors import AttriflowError, AttriflowWarning

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def label_tokens(
    tokenizer: "PreTrainedTokenizerBase", labels: Sequence[str], answers: list[list[int]]
) -> tuple[list[int], list[int]]:
    """From each label's tokens: those that open all of them, and for each label the one that tells it apart."""
    shared = 0
    while all(len(answer) > shared + 1 and answer[shared] == answers[0][shared] for answer in answers):
        shared += 1
    first: dict[int, str] = {}
    for label, answer in zip(labels, answers, strict=True):
        if not answer or answer[shared] == tokenizer.unk_token_id != tokenizer.eos_token_id:
            raise AttriflowError(f"The model has no token for the label '{label}'. Choose another word.")
        if answer[shared] in first:
            raise AttriflowError(
                f"The labels '{first[answer[shared]]}' and '{label}' start with the same token, "
                "so the model cannot tell them apart. Reword one of them."
            )
        first[answer[shared]] = label
        _warn_of_fragment(tokenizer, label, answer[: shared + 1])
    return answers[0][:shared], list(first)


def _warn_of_fragment(tokenizer: "PreTrainedTokenizerBase", label: str, ids_read: list[int]) -> None:
    read, word = tokenizer.decode(ids_read, clean_up_tokenization_spaces=False).strip(), label.strip()
    if word[len(read) : len(read) + 1].isalnum():
        warnings.warn(
            f"The label '{label}' is read from the token '{read}', which also begins other words. "
            "Fine-tune the model on it, or choose a word that is one token.",
            AttriflowWarning,
            stacklevel=2,
        )
