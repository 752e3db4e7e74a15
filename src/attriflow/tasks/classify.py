"""The task of classifying a text: by a classification head, or by the label with which a decoder answers a prompt."""

import os
import warnings
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, cast

import transformers

from attriflow.data.records import Record
from attriflow.data.text.parts import Input
from attriflow.declarations.task import CLASSIFY
from attriflow.errors import AttriflowError, AttriflowWarning
from attriflow.methods.examples import Example, ScoredUnits, TextExample
from attriflow.models.config import Finetune
from attriflow.models.inputs.class_names import class_order
from attriflow.models.inputs.label_tokens import AnswerTokens, SharedTokenError, choose_answer_tokens
from attriflow.models.inputs.prompting import Prompter, warn_of_cuts
from attriflow.models.loading import adapters
from attriflow.models.loading.checkpoints import Checkpoint, causal_loader, is_decoder, require_one_stack
from attriflow.models.loading.task_detection import reads_sound_or_pictures, refuse_another_task
from attriflow.models.loading.text import Wording
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.models.running.text_model import without_adapter
from attriflow.tasks.protocol import LoadOptions, Prediction, Progress, StudyModel, Trainable
from attriflow.tasks.text_task import TextTask, requested_wording, was_trained_by_attriflow

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

_PROMPT_KEYS = ("prompt", "chat_template", "system")
"""The keys of `attriflow.json` that describe a trained model's prompt. A model with a classification head is trained
without a prompt, so its file omits them."""
_ANSWER_TOKENS = "answer_tokens"
"""The key of `attriflow.json` that gives each label's token, if a decoder was trained on labels that start alike."""


class Classify(TextTask[TextClassifier], Trainable[TextClassifier]):
    """Loads, fine-tunes and saves text classifiers, and builds their examples."""

    kind = CLASSIFY

    def build(self, checkpoint: Checkpoint, options: LoadOptions) -> TextClassifier:
        return _build_classifier(checkpoint, options)

    def build_for_study(self, checkpoint: Checkpoint, stored: StudyModel) -> TextClassifier:
        options = stored.options
        # Weights that attriflow trained elsewhere keep their own prompt, unless they are trained again here.
        if was_trained_by_attriflow(checkpoint) and not (stored.trained or stored.is_trained_next):
            options = options | {"prompt": None, "system": None, "chat_template": None}
        return _build_classifier(checkpoint, options, new_head=stored.is_trained_next, prompt_heads=False)

    def wrap(
        self, network: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", options: LoadOptions
    ) -> TextClassifier:
        labels = _checked_labels(options.get("labels"))
        wording = requested_wording(options)
        name = type(without_adapter(network)).__name__
        has_head = not network.can_generate()
        if has_head and not name.endswith("Classification"):
            raise AttriflowError(
                f"A {name} neither classifies nor generates. Load it with AutoModelForSequenceClassification."
            )
        if name.endswith("TokenClassification"):
            raise AttriflowError(f"A {name} labels each token, and we explain one output for the whole text.")
        if not has_head:
            require_one_stack(network.config, name)
            names, order = _decoder_labels(wording, labels, name), None
        else:
            names, order = _head_labels(_class_names(network.config), labels, name)
        return TextClassifier(network, wording.prompter(network, tokenizer, has_head), names, not has_head, order)

    def example(
        self,
        model: TextClassifier,
        source: object,
        prediction: Prediction,
        scored: ScoredUnits,
        batch_size: int | None = None,
    ) -> TextExample:
        example = TextExample(model, cast(Input, source), prediction.target, batch_size, scored)
        example.settled_class = prediction.predicted
        return example

    def judge(self, example: Example, record: Record) -> int:
        return example.predicted

    def class_names(self, model: TextClassifier, labels: list[str]) -> list[str]:
        return model.labels

    def train(
        self,
        model: TextClassifier,
        data: list[Record],
        settings: Finetune,
        seed: int,
        checkpoint: Path,
        progress: Progress,
    ) -> list[float]:
        from attriflow.models.training import lora, whole

        texts = model.checked([record.content for record in data])
        labels = [record.label for record in data]
        trainer = whole.finetune if settings.method == "whole" else lora.finetune
        return trainer(model, texts, labels, settings, seed, checkpoint, progress)

    def predicted_classes(self, model: TextClassifier, data: list[Record]) -> list[int]:
        sources = model.checked([record.content for record in data])
        words_cut = [model.encode(source).words_cut for source in sources]
        warn_of_cuts(words_cut, model.prompter.max_tokens, "validation input")
        with model.ready():
            return model.query(sources).argmax(axis=1).tolist()

    def save(self, model: TextClassifier, settings: Finetune, card: adapters.Card, folder: Path, home: Path) -> None:
        """Save the adapter or the whole model, with an `attriflow.json` that holds the description `card`. From that
        file, the loaders restore the prompt and labels of the training."""
        from attriflow.models.training import whole

        if model.label_ids:  # A decoder that answers a prompt with a label.
            card = card | {adapters.JOINS_LABELS: True}
            if model.answer_tokens:
                card[_ANSWER_TOKENS] = {label: model.answer_tokens[label] for label in model.labels}
        else:
            card = {key: value for key, value in card.items() if key not in _PROMPT_KEYS}
        card["labels"] = model.labels_in_head_order
        local_base = card.pop("base_from_here", None)
        if settings.method == "whole":
            card.pop("layers", None)  # The saved config already has the number of layers.
            whole.save(model, folder / "whole", card)
            return
        if local_base:
            card["base_from_here"] = os.path.relpath(local_base, (home / "adapter").resolve())
        adapters.save(model.model, folder / "adapter", card)


TASK = Classify()


def _build_classifier(
    checkpoint: Checkpoint, options: LoadOptions, *, new_head: bool = False, prompt_heads: bool = True
) -> TextClassifier:
    """Load a classifier from a checkpoint: with a classification head, or as a decoder that answers a prompt.

    `new_head` says that the model is fine-tuned next, which allows an untrained head, or a decoder's labels that start
    alike. If `prompt_heads` is false, a model with a head ignores the prompt.
    """
    card, name = checkpoint.card, checkpoint.name
    config = checkpoint.config(options.get("layers"))
    wording = requested_wording(options).completed(card)
    labels = options.get("labels")
    labels = _checked_labels(card.get("labels") if labels is None else labels)
    adapter_has_head = card.get("task") == "SEQ_CLS"
    has_head = adapter_has_head or not is_decoder(config)
    needs_stored_head = has_head and not (new_head or adapter_has_head)
    # A head that labels each token has weights of the same shape as a classifier's, so it would load without an error.
    classifies_tokens = needs_stored_head and (config.architectures or [""])[0].endswith("TokenClassification")
    reads_no_text = config.model_type == "timm_wrapper" or reads_sound_or_pictures(config)
    if classifies_tokens or reads_no_text or card.get("task") in ("TOKEN_CLS", "QUESTION_ANS"):
        refuse_another_task(checkpoint, CLASSIFY)
    tokenizer = checkpoint.tokenizer()
    if has_head:
        if checkpoint.adapter and adapter_has_head:
            adapters.describe_head(config, checkpoint.adapter)
        if new_head and labels:
            config.num_labels = len(labels)
        if new_head or "labels" in card:
            config.problem_type = None  # We train classes that exclude each other, whatever the base was made for.
        trained_names = card.get("labels", ())
        head_names = trained_names if len(trained_names) == config.num_labels else _class_names(config)
        names, order = _head_labels(head_names, labels, name, is_trained_next=new_head)
        if not prompt_heads:
            wording = Wording()
    else:
        require_one_stack(config, name)
        names, order = _decoder_labels(wording, labels, name), None
    try:
        network = checkpoint.network(
            transformers.AutoModelForSequenceClassification if has_head else causal_loader(config),
            config,
            len(tokenizer),
            has_head=has_head,
            device=options.get("device"),
            dtype=options.get("dtype"),
            is_trained_next=new_head,
        )
    except AttriflowError:
        # A config may name any architecture, so only a failure to load the weights shows that they have no head.
        # The architecture's name then gives the clearer message.
        if needs_stored_head and config.architectures and not checkpoint.adapter:
            refuse_another_task(checkpoint, CLASSIFY)
        raise
    prompter = wording.prompter(network, tokenizer, has_head)
    if has_head:
        return TextClassifier(network, prompter, names, False, order)
    answer_tokens = card.get(_ANSWER_TOKENS)
    if new_head and not set(names) <= set(answer_tokens or ()):
        answer_tokens = _new_answer_tokens(prompter, names)
    return TextClassifier(network, prompter, names, True, answer_tokens=answer_tokens)


def _new_answer_tokens(prompter: Prompter, labels: list[str]) -> AnswerTokens | None:
    """For a decoder that is about to be fine-tuned, a token for each label. None if their first tokens will do."""
    try:
        with warnings.catch_warnings(action="ignore"):  # The classifier binds the labels again, and warns then.
            copy(prompter).bind_labels(labels)
    except SharedTokenError:
        message = (
            "Some labels start with the same token, so the model is trained to answer with a different token for each "
            f"label. Its {adapters.CARD} lists them under '{_ANSWER_TOKENS}'."
        )
        warnings.warn(message, AttriflowWarning, stacklevel=2)
        return choose_answer_tokens(prompter.tokenizer, labels)
    return None


def _checked_labels(labels: Sequence[str] | None) -> list[str] | None:
    if labels is None:
        return None
    names = [] if isinstance(labels, str) else [str(label) for label in labels]
    if not names or len(set(names)) < len(names):
        raise AttriflowError(f"The labels {labels!r} must be a list of two or more different words.")
    return names


def _decoder_labels(wording: Wording, labels: list[str] | None, name: str) -> list[str]:
    """Return `labels`, the words that a decoder may answer with. Raise an error if there is no prompt, or if there are
    fewer than two labels."""
    if wording.prompt is None or labels is None:
        raise AttriflowError(
            f"'{name}' is a decoder, which classifies by answering a prompt. Give a prompt such as "
            "'Review: {text}\\nSentiment:' and labels such as negative, positive. "
            "To explain what it writes, load it as a language model."
        )
    if len(labels) < 2:
        raise AttriflowError(f"The labels {labels!r} must be a list of two or more different words.")
    return labels


def _class_names(config: "PreTrainedConfig") -> list[str]:
    return [str(config.id2label[index]) for index in range(config.num_labels)]


def _head_labels(
    head_names: list[str], labels: list[str] | None, name: str, is_trained_next: bool = False
) -> tuple[list[str], list[int] | None]:
    """Match the user's `labels` to a head's classes. Return the labels, and the index of each one's class in the head.

    Without `labels`, the head's own names are returned. The indices are then `None`, as they are if training is about
    to give the head's classes new meanings.
    """
    if labels is None:
        return head_names, None
    if len(labels) != len(head_names):
        raise AttriflowError(
            f"'{name}' has {len(head_names)} classes ({', '.join(head_names)}), not {len(labels)}. Fix the labels."
        )
    if is_trained_next and {label.casefold() for label in labels} != {label.casefold() for label in head_names}:
        return labels, None  # Training gives the head's classes their new meaning.
    return labels, class_order(head_names, labels, name)
