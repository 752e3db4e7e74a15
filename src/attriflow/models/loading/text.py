"""Setting up a text model's prompt and tokenizer, and checking a text model that is passed in memory."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch
import transformers

from attriflow.errors import AttriflowError
from attriflow.models.inputs.prompting import Prompter
from attriflow.models.loading import adapters
from attriflow.models.loading.hub import locate
from attriflow.models.loading.pretrained import checked_tokenizer, context_length, read_tokenizer, require_usable_as_is
from attriflow.models.loading.task_detection import reads_sound_or_pictures
from attriflow.models.running.quantised import quantised_layer
from attriflow.models.running.text_model import without_adapter

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


@dataclass(frozen=True)
class Wording:
    """The settings for the text around an input: the prompt, the system message, and use of the chat template.

    A setting that is None is taken from the `attriflow.json` that attriflow saves with weights that it has trained, or
    else has its default.
    """

    prompt: str | None = None
    system: str | None = None
    chat_template: bool | None = None
    legacy_label_tokens: bool = False
    """Whether an older release of attriflow trained the weights. It tokenized the labels apart from the prompt, and
    read their logits without first closing a reasoning block that the chat template opens."""

    def completed(self, card: adapters.Card) -> "Wording":
        """A copy in which each setting that is None is taken from `card`, the contents of the weights'
        `attriflow.json`. That also decides `legacy_label_tokens`."""
        filled = {key: card.get(key) for key, value in vars(self).items() if value is None}
        return replace(self, **filled, legacy_label_tokens="prompt" in card and not card.get(adapters.JOINS_LABELS))

    def prompter(self, network: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", has_head: bool) -> Prompter:
        """Build the `Prompter`, which turns inputs into token ids, with this prompt, system message and chat
        setting."""
        embedded_tokens = len(network.get_input_embeddings().weight)
        if tokenizer.vocab_size > embedded_tokens:
            raise AttriflowError(
                f"The tokenizer has {len(tokenizer):,} tokens and the model {embedded_tokens:,}. "
                "Give the model's own tokenizer."
            )
        uses_chat = self.chat_template is not False and (not has_head or self.prompt is not None)
        limit = context_length(network, tokenizer)
        return Prompter(tokenizer, self.prompt, uses_chat, limit, self.system, has_head, self.legacy_label_tokens)


def resolve_tokenizer(
    tokenizer: "str | Path | PreTrainedTokenizerBase | None", trust: bool
) -> "PreTrainedTokenizerBase | None":
    """A loader's `tokenizer` argument as a checked tokenizer, loaded if it is a Hub id or a folder. None stays None."""
    if isinstance(tokenizer, str | Path):
        return read_tokenizer(locate(tokenizer, with_code=trust), str(tokenizer), trust)
    return None if tokenizer is None else checked_tokenizer(tokenizer, type(tokenizer).__name__)


def check_in_memory(
    model: object,
    tokenizer: "PreTrainedTokenizerBase | None",
    device: str | torch.device | None,
    dtype: str | torch.dtype | None,
) -> "PreTrainedTokenizerBase":
    """Check that a text model in memory can be explained as it is, and return its tokenizer, which it must have."""
    if not isinstance(model, torch.nn.Module) or not isinstance(without_adapter(model), transformers.PreTrainedModel):
        raise AttriflowError(
            f"Expected a Hub id, a folder, or a transformers or PEFT model, not {type(model).__name__}."
        )
    if tokenizer is None:
        raise AttriflowError("A model in memory needs its tokenizer. Pass it as 'tokenizer'.")
    if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
        raise AttriflowError("This adapter adds virtual tokens, which have no words to explain. Use a LoRA adapter.")
    if reads_sound_or_pictures(without_adapter(model).config):
        raise AttriflowError(f"A {type(model).__name__} reads sound or pictures, and this task is for texts.")
    if quantised_layer(without_adapter(model).get_input_embeddings()) is not None:
        raise AttriflowError("The model's token embeddings are quantised. Leave that layer as it was.")
    require_usable_as_is(model, device, dtype)
    return tokenizer
