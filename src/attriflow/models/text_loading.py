"""Loading a text classifier or a language model: by name, from a folder, or from objects in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch
import transformers

from attriflow.errors import AttriflowError
from attriflow.models import adapters
from attriflow.models.checkpoints import Checkpoint, is_decoder, require_one_stack
from attriflow.models.hub import locate
from attriflow.models.language import LanguageModel
from attriflow.models.pretrained import as_given, checked_tokenizer, context_length, read_tokenizer
from attriflow.models.prompting import Prompter
from attriflow.models.text import TextClassifier
from attriflow.models.text_model import without_adapter

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

Device = str | torch.device | None
Dtype = str | torch.dtype | None


@dataclass(frozen=True)
class Wording:
    """What surrounds an input. None leaves the choice to the model's card, or to the default."""

    prompt: str | None = None
    system: str | None = None
    chat_template: bool | None = None

    def completed(self, card: adapters.Card) -> "Wording":
        return replace(self, **{key: card.get(key) for key, given in vars(self).items() if given is None})

    def prompter(self, network: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", has_head: bool) -> Prompter:
        known = len(network.get_input_embeddings().weight)
        if tokenizer.vocab_size > known:
            raise AttriflowError(
                f"The tokenizer has {len(tokenizer):,} tokens and the model {known:,}. Give the model's own tokenizer."
            )
        uses_chat = self.chat_template is not False and (not has_head or self.prompt is not None)
        return Prompter(tokenizer, self.prompt, uses_chat, context_length(network, tokenizer), self.system, has_head)


def load_text_classifier(
    model: "str | Path | PreTrainedModel",
    *,
    tokenizer: "str | Path | PreTrainedTokenizerBase | None" = None,
    prompt: str | None = None,
    labels: Sequence[str] | None = None,
    adapter: str | Path | None = None,
    chat_template: bool | None = None,
    device: Device = None,
    dtype: Dtype = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    system: str | None = None,
    layers: int | None = None,
) -> TextClassifier:
    """Load a Hub id, a folder or a PEFT adapter, or wrap a model in memory with its `tokenizer`.

    A decoder needs a `prompt` with `{text}` or named fields, and the `labels` it may answer with. It uses its chat
    template, if it has one, unless `chat_template` is false, and `system` is its system message. `layers` keeps only
    the model's first layers. A model or adapter trained by attriflow brings all these.
    """
    wording, own = Wording(prompt, system, chat_template), _given_tokenizer(tokenizer, trust_remote_code)
    if isinstance(model, str | Path):
        checkpoint = Checkpoint.find(model, adapter, revision, trust_remote_code)
        return build_classifier(checkpoint, wording, labels, tokenizer=own, device=device, dtype=dtype, layers=layers)
    own, name = _check_in_memory(model, own, device, dtype, (adapter, revision, layers)), type(model).__name__
    labels, has_head = _checked_labels(labels), not model.can_generate()
    if has_head and not type(without_adapter(model)).__name__.endswith("Classification"):
        raise AttriflowError(
            f"A {name} neither classifies nor generates. Load it with AutoModelForSequenceClassification."
        )
    if type(without_adapter(model)).__name__.endswith("TokenClassification"):
        raise AttriflowError(f"A {name} labels each token, and we explain one output for the whole text.")
    names = _head_labels(model.config, labels, name) if has_head else _answers(wording, labels, name)
    return TextClassifier(model, wording.prompter(model, own, has_head), names, not has_head)


def load_language_model(
    model: "str | Path | PreTrainedModel",
    *,
    tokenizer: "str | Path | PreTrainedTokenizerBase | None" = None,
    prompt: str | None = None,
    adapter: str | Path | None = None,
    chat_template: bool | None = None,
    device: Device = None,
    dtype: Dtype = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    system: str | None = None,
    layers: int | None = None,
) -> LanguageModel:
    """Load a decoder to explain its responses. The options are the classifier's; without a prompt, the input is it."""
    wording, own = Wording(prompt, system, chat_template), _given_tokenizer(tokenizer, trust_remote_code)
    if isinstance(model, str | Path):
        checkpoint = Checkpoint.find(model, adapter, revision, trust_remote_code)
        return build_language_model(checkpoint, wording, tokenizer=own, device=device, dtype=dtype, layers=layers)
    own = _check_in_memory(model, own, device, dtype, (adapter, revision, layers))
    if not model.can_generate():
        raise AttriflowError(f"A {type(model).__name__} does not generate text. Load it with AutoModelForCausalLM.")
    return LanguageModel(model, wording.prompter(model, own, has_head=False))


def build_classifier(
    checkpoint: Checkpoint,
    wording: Wording,
    labels: Sequence[str] | None,
    *,
    tokenizer: "PreTrainedTokenizerBase | None" = None,
    device: Device = None,
    dtype: Dtype = None,
    layers: int | None = None,
    new_head: bool = False,
    prompt_heads: bool = True,
) -> TextClassifier:
    """`new_head` allows an untrained head, for fine-tuning. Without `prompt_heads`, only decoders get the prompt."""
    card, name, config = checkpoint.card, checkpoint.name, checkpoint.config(layers)
    wording, labels = wording.completed(card), _checked_labels(card.get("labels") if labels is None else labels)
    tokenizer, brings_head = tokenizer or checkpoint.tokenizer(), card.get("task") == "SEQ_CLS"
    has_head = brings_head or not is_decoder(config)
    if not has_head:
        require_one_stack(config, name)
        names = _answers(wording, labels, name)
    else:
        if not (new_head or brings_head) and any(
            kind.endswith("TokenClassification") for kind in config.architectures or ()
        ):
            raise AttriflowError(f"'{name}' labels each token, and we explain one output for the whole text.")
        classes = (
            adapters.head_size(checkpoint.adapter) if checkpoint.adapter and brings_head else None
        ) or config.num_labels
        config.num_labels = len(labels) if new_head and labels else classes
        config.problem_type = None if new_head else config.problem_type
        names, wording = _head_labels(config, labels, name), wording if prompt_heads else Wording()
    network = checkpoint.network(
        config, len(tokenizer), has_head=has_head, device=device, dtype=dtype, is_trained_next=new_head
    )
    return TextClassifier(network, wording.prompter(network, tokenizer, has_head), names, not has_head)


def build_language_model(
    checkpoint: Checkpoint,
    wording: Wording,
    *,
    tokenizer: "PreTrainedTokenizerBase | None" = None,
    device: Device = None,
    dtype: Dtype = None,
    layers: int | None = None,
) -> LanguageModel:
    config, tokenizer = checkpoint.config(layers), tokenizer or checkpoint.tokenizer()
    if not is_decoder(config) or checkpoint.card.get("task") == "SEQ_CLS":
        raise AttriflowError(
            f"'{checkpoint.name}' does not generate text. Load it as a classifier, or choose a decoder."
        )
    network = checkpoint.network(config, len(tokenizer), has_head=False, device=device, dtype=dtype)
    return LanguageModel(network, wording.completed(checkpoint.card).prompter(network, tokenizer, has_head=False))


def _given_tokenizer(
    given: "str | Path | PreTrainedTokenizerBase | None", trust: bool
) -> "PreTrainedTokenizerBase | None":
    if isinstance(given, str | Path):
        return read_tokenizer(locate(given, with_code=trust), str(given), trust)
    return None if given is None else checked_tokenizer(given, type(given).__name__)


def _check_in_memory(
    model: object,
    tokenizer: "PreTrainedTokenizerBase | None",
    device: Device,
    dtype: Dtype,
    for_files: tuple[object, ...],
) -> "PreTrainedTokenizerBase":
    if not isinstance(model, torch.nn.Module) or not isinstance(without_adapter(model), transformers.PreTrainedModel):
        raise AttriflowError(
            f"Expected a Hub id, a folder, or a transformers or PEFT model, not {type(model).__name__}."
        )
    if tokenizer is None:
        raise AttriflowError("A model in memory needs its tokenizer. Pass it as 'tokenizer'.")
    if any(option is not None for option in for_files):
        raise AttriflowError(
            "'adapter', 'revision' and 'layers' are for loading, and a model in memory is never changed."
        )
    if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
        raise AttriflowError("This adapter adds virtual tokens, which have no words to explain. Use a LoRA adapter.")
    if without_adapter(model).can_generate():
        require_one_stack(model.config, type(model).__name__)
    as_given(model, device, dtype)
    return tokenizer


def _checked_labels(labels: Sequence[str] | None) -> list[str] | None:
    if labels is None:
        return None
    names = [] if isinstance(labels, str) else [str(label) for label in labels]
    if not names or len(set(names)) < len(names):
        raise AttriflowError(f"The labels {labels!r} must be a list of two or more different words.")
    return names


def _answers(wording: Wording, labels: list[str] | None, name: str) -> list[str]:
    if wording.prompt is None or labels is None:
        raise AttriflowError(
            f"'{name}' is a decoder, which classifies by answering a prompt. Give a prompt such as "
            "'Review: {text}\\nSentiment:' and labels such as negative, positive. "
            "To explain what it writes, load it as a language model."
        )
    if len(labels) < 2:
        raise AttriflowError(f"The labels {labels!r} must be a list of two or more different words.")
    return labels


def _head_labels(config: "PreTrainedConfig", labels: Sequence[str] | None, name: str) -> list[str]:
    own = [str(config.id2label[index]) for index in range(config.num_labels)]
    if labels is None:
        return own
    if len(labels) != len(own):
        raise AttriflowError(f"'{name}' has {len(own)} classes ({', '.join(own)}), not {len(labels)}. Fix the labels.")
    ours, theirs = [label.casefold() for label in labels], [label.casefold() for label in own]
    if ours != theirs and set(ours) == set(theirs):
        raise AttriflowError(f"'{name}' has its classes in the order {', '.join(own)}. List the labels in that order.")
    return list(labels)
