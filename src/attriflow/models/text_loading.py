"""Loading a text classifier from the Hub, a folder or an adapter."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from attriflow.errors import AttriflowError, AttriflowWarning
from attriflow.models import adapters
from attriflow.models.devices import pick_device
from attriflow.models.hub import locate
from attriflow.models.pretrained import context_length, keep_first_layers, read_config, read_tokenizer, read_weights
from attriflow.models.prompting import Prompter
from attriflow.models.runtime import pick_dtype
from attriflow.models.text import TextClassifier


def load_text_classifier(
    model: str | Path,
    *,
    prompt: str | None = None,
    labels: Sequence[str] | None = None,
    adapter: str | Path | None = None,
    chat_template: bool | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    system: str | None = None,
    layers: int | None = None,
) -> TextClassifier:
    """Load a Hub id, a folder, or a PEFT adapter, which names its own base model.

    A decoder needs a `prompt` that holds `{text}`, and the `labels` it may answer with. It uses its chat template,
    if it has one, unless `chat_template` is false, and `system` is its system message. `layers` keeps only
    the model's first layers. A model or adapter trained by attriflow brings all these.
    """
    folder = locate(model, revision, with_code=trust_remote_code)
    adapter_folder = locate(adapter) if adapter else None
    if adapter_folder is None and adapters.is_adapter_alone(folder):
        adapter_folder, card = folder, adapters.read_card(folder)
        if not card["base"]:
            raise AttriflowError(f"The adapter {model} names no base model. Give the base, and this as `adapter`.")
        model = card["base"]
        folder = locate(model, card["revision"], with_code=trust_remote_code)
    if adapters.own_card(adapter_folder or folder).get("plain_text"):
        message = "This model was trained on texts in lower case and without punctuation. Give it such texts."
        warnings.warn(message, AttriflowWarning, stacklevel=2)
    return build_classifier(
        folder,
        name=str(model),
        prompt=prompt,
        labels=labels,
        adapter=adapter_folder,
        chat_template=chat_template,
        device=device,
        dtype=dtype,
        trust_remote_code=trust_remote_code,
        system=system,
        layers=layers,
    )


def build_classifier(
    folder: Path,
    *,
    name: str,
    prompt: str | None,
    labels: Sequence[str] | None,
    adapter: Path | None = None,
    chat_template: bool | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    trust_remote_code: bool = False,
    system: str | None = None,
    layers: int | None = None,
    new_head: bool = False,
    prompt_heads: bool = True,
) -> TextClassifier:
    """`new_head` allows an untrained head, for fine-tuning. Without `prompt_heads`, only decoders get the prompt."""
    card = adapters.read_card(adapter) if adapter else adapters.own_card(folder)
    system = card.get("system") if system is None else system
    prompt = card.get("prompt") if prompt is None else prompt
    labels = card.get("labels") if labels is None else labels
    if labels is not None and (isinstance(labels, str) or len(set(labels)) < max(2, len(labels))):
        raise AttriflowError(f"The labels {labels!r} must be a list of two or more different words.")
    torch_device, torch_dtype = pick_device(device), pick_dtype(dtype)
    config, tokenizer = read_config(folder, name, trust_remote_code), read_tokenizer(folder, name, trust_remote_code)
    if layers is not None and card.get("layers", layers) != layers:
        raise AttriflowError(f"The adapter {adapter} was trained on {card['layers']} layers. Leave 'layers' out.")
    if (layers := card.get("layers", layers)) is not None:
        keep_first_layers(config, layers, name)
    prompted = _is_decoder(config) and card.get("task") != "SEQ_CLS"
    if prompted and (prompt is None or labels is None):
        raise AttriflowError(
            f"'{name}' is a decoder, which classifies by answering a prompt. Give a prompt such as "
            "'Review: {text}\\nSentiment:' and labels such as negative, positive."
        )
    brings_head = card.get("task") == "SEQ_CLS"
    if not prompted:
        classes = (adapters.head_size(adapter) if adapter and brings_head else None) or config.num_labels
        config.num_labels = len(labels) if new_head and labels else classes
        labels = _head_labels(config, labels, name)
    network = _load_weights(folder, name, config, prompted, torch_dtype, trust_remote_code, new_head or brings_head)
    chat = card.get("chat_template", True) if chat_template is None else chat_template
    if not (prompted or prompt_heads):
        prompt = system = None
    chat = chat and (prompted or prompt is not None)
    prompter = Prompter(tokenizer, prompt, chat, context_length(config, tokenizer), system)
    if not prompted and getattr(network.config, "pad_token_id", None) != prompter.filler_id:
        network.config.pad_token_id = prompter.filler_id  # A decoder's head reads the last token that is not this one.
    if adapter:
        network = adapters.attach(network, adapter, name)
    network = network.to(torch_device).eval().requires_grad_(False)
    return TextClassifier(network, prompter, [str(label) for label in labels or []], prompted)


def _is_decoder(config: Any) -> bool:
    names = config.architectures or []
    if names and not all(name.endswith("Model") and "LMHead" not in name for name in names):
        return any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in names)
    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    return type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not masked


def _head_labels(config: Any, labels: Sequence[str] | None, name: str) -> list[str]:
    own = [str(config.id2label[index]) for index in range(config.num_labels)]
    if len(own) < 2:
        raise AttriflowError(f"'{name}' has a single output. Use a classifier with two or more classes.")
    if labels is None:
        return own
    if len(labels) != len(own):
        raise AttriflowError(f"'{name}' has {len(own)} classes ({', '.join(own)}), not {len(labels)}. Fix the labels.")
    ours, theirs = [label.casefold() for label in labels], [label.casefold() for label in own]
    if ours != theirs and set(ours) == set(theirs):
        raise AttriflowError(f"'{name}' has its classes in the order {', '.join(own)}. List the labels in that order.")
    return list(labels)


def _load_weights(
    folder: Path, name: str, config: Any, prompted: bool, dtype: torch.dtype, trust: bool, head_follows: bool
) -> Any:
    kind = transformers.AutoModelForCausalLM if prompted else transformers.AutoModelForSequenceClassification
    if config.is_encoder_decoder:
        raise AttriflowError(
            f"'{name}' is an encoder-decoder, which reads each word twice. Use an encoder or a decoder."
        )
    network, missing = read_weights(
        kind, folder, name, config, dtype=dtype, trust_remote_code=trust, new_head=head_follows
    )
    if missing and (prompted or not head_follows):
        raise AttriflowError(
            f"'{name}' has no trained weights for {missing[0]}, so its predictions would be random. "
            "Use a fine-tuned classifier, or fine-tune this model in a study."
        )
    return network
