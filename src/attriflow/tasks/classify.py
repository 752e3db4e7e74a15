"""Classifying a text: by a head, or by the label with which a decoder answers a prompt."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import transformers

from attriflow.data.records import Record
from attriflow.data.text.parts import Input
from attriflow.declarations.task import CLASSIFY
from attriflow.errors import AttriflowError
from attriflow.methods.examples import Example, Ranked, TextExample
from attriflow.models.config import Finetune
from attriflow.models.inputs.class_names import class_order
from attriflow.models.inputs.prompting import warn_of_cuts
from attriflow.models.loading import adapters
from attriflow.models.loading.checkpoints import Checkpoint, causal_loader, is_decoder, require_one_stack
from attriflow.models.loading.own_task import reads_sound_or_pictures, refuse_another_task
from attriflow.models.loading.text import Wording
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.models.running.text_model import without_adapter
from attriflow.tasks.protocol import Loading, Prediction, Progress, StudyModel, Trainable
from attriflow.tasks.text_task import TextTask, has_own_card, wording_of

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

_WORDING = ("prompt", "chat_template", "system")


class Classify(TextTask[TextClassifier], Trainable[TextClassifier]):
    kind = CLASSIFY

    def build(self, checkpoint: Checkpoint, options: Loading) -> TextClassifier:
        return build_classifier(checkpoint, options)

    def build_for_study(self, checkpoint: Checkpoint, stored: StudyModel) -> TextClassifier:
        options = stored.options
        # Weights that attriflow trained elsewhere keep their own prompt, unless they are trained again here.
        if has_own_card(checkpoint) and not (stored.trained or stored.is_trained_next):
            options = replace(options, prompt=None, system=None, chat_template=None)
        return build_classifier(checkpoint, options, new_head=stored.is_trained_next, prompt_heads=False)

    def wrap(
        self, network: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", options: Loading
    ) -> TextClassifier:
        labels, wording = _checked_labels(options.labels), wording_of(options)
        name, has_head = type(without_adapter(network)).__name__, not network.can_generate()
        if has_head and not name.endswith("Classification"):
            raise AttriflowError(
                f"A {name} neither classifies nor generates. Load it with AutoModelForSequenceClassification."
            )
        if name.endswith("TokenClassification"):
            raise AttriflowError(f"A {name} labels each token, and we explain one output for the whole text.")
        if not has_head:
            require_one_stack(network.config, name)
            names, order = _answers(wording, labels, name), None
        else:
            names, order = _head_labels(_class_names(network.config), labels, name)
        return TextClassifier(network, wording.prompter(network, tokenizer, has_head), names, not has_head, order)

    def example(
        self,
        model: TextClassifier,
        source: object,
        prediction: Prediction,
        ranked: Ranked,
        batch_size: int | None = None,
    ) -> TextExample:
        example = TextExample(model, cast(Input, source), prediction.target, batch_size, ranked)
        example.settled_class = prediction.predicted
        return example

    def judge(self, example: Example, record: Record) -> int:
        return example.predicted

    def class_names(self, model: TextClassifier, labels: list[str]) -> list[str]:
        return model.labels

    def train(
        self, model: TextClassifier, data: list[Record], how: Finetune, seed: int, checkpoint: Path, progress: Progress
    ) -> list[float]:
        from attriflow.models.training import lora, whole

        texts, labels = model.checked([record.content for record in data]), [record.label for record in data]
        trainer = whole.finetune if how.method == "whole" else lora.finetune
        return trainer(model, texts, labels, how, seed, checkpoint, progress)

    def predicted_classes(self, model: TextClassifier, data: list[Record]) -> list[int]:
        sources = model.checked([record.content for record in data])
        words_cut = [model.encode(source).words_cut for source in sources]
        warn_of_cuts(words_cut, model.prompter.max_tokens, "validation input")
        with model.ready():
            return model.query(sources).argmax(axis=1).tolist()

    def save(self, model: TextClassifier, how: Finetune, card: adapters.Card, folder: Path, home: Path) -> None:
        """With a card from which the library loads it as it was trained."""
        from attriflow.models.training import whole

        card = {key: value for key, value in card.items() if model.label_ids or key not in _WORDING}
        card |= {adapters.JOINS_LABELS: True} if model.label_ids else {}
        card["labels"], local_base = model.labels_in_head_order, card.pop("base_from_here", None)
        if how.method == "whole":
            card.pop("layers", None)  # The saved config has them.
            whole.save(model, folder / "whole", card)
            return
        if local_base:
            card["base_from_here"] = os.path.relpath(local_base, (home / "adapter").resolve())
        adapters.save(model.model, folder / "adapter", card)


TASK = Classify()


def build_classifier(
    checkpoint: Checkpoint, options: Loading, *, new_head: bool = False, prompt_heads: bool = True
) -> TextClassifier:
    """`new_head` allows an untrained head, for fine-tuning. Without `prompt_heads`, only decoders get the prompt."""
    card, name, config = checkpoint.card, checkpoint.name, checkpoint.config(options.layers)
    wording = wording_of(options).completed(card)
    labels = _checked_labels(card.get("labels") if options.labels is None else options.labels)
    brings_head = card.get("task") == "SEQ_CLS"
    has_head = brings_head or not is_decoder(config)
    needs_own_head = has_head and not (new_head or brings_head)
    # A head for each token has the same weights as a classifier's, and so would load.
    labels_tokens = needs_own_head and (config.architectures or [""])[0].endswith("TokenClassification")
    reads_no_text = config.model_type == "timm_wrapper" or reads_sound_or_pictures(config)
    if labels_tokens or reads_no_text or card.get("task") in ("TOKEN_CLS", "QUESTION_ANS"):
        refuse_another_task(checkpoint, CLASSIFY)
    tokenizer = checkpoint.tokenizer()
    if has_head:
        if checkpoint.adapter and brings_head:
            adapters.describe_head(config, checkpoint.adapter)
        if new_head and labels:
            config.num_labels = len(labels)
        if new_head or "labels" in card:
            config.problem_type = None  # We train classes that exclude each other, whatever the base was made for.
        trained_names = card.get("labels", ())
        head_names = trained_names if len(trained_names) == config.num_labels else _class_names(config)
        names, order = _head_labels(head_names, labels, name, is_trained_next=new_head)
        wording = wording if prompt_heads else Wording()
    else:
        require_one_stack(config, name)
        names, order = _answers(wording, labels, name), None
    try:
        network = checkpoint.network(
            transformers.AutoModelForSequenceClassification if has_head else causal_loader(config),
            config,
            len(tokenizer),
            has_head=has_head,
            device=options.device,
            dtype=options.dtype,
            is_trained_next=new_head,
        )
    except AttriflowError:
        # A config may name any class, so only the weights show that there is no head. The name then says why.
        if needs_own_head and config.architectures and not checkpoint.adapter:
            refuse_another_task(checkpoint, CLASSIFY)
        raise
    return TextClassifier(network, wording.prompter(network, tokenizer, has_head), names, not has_head, order)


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


def _class_names(config: "PreTrainedConfig") -> list[str]:
    return [str(config.id2label[index]) for index in range(config.num_labels)]


def _head_labels(
    head_names: list[str], labels: list[str] | None, name: str, is_trained_next: bool = False
) -> tuple[list[str], list[int] | None]:
    """The classifier's labels, and for each the index of its class in the head. None stands for the head's order."""
    if labels is None:
        return head_names, None
    if len(labels) != len(head_names):
        raise AttriflowError(
            f"'{name}' has {len(head_names)} classes ({', '.join(head_names)}), not {len(labels)}. Fix the labels."
        )
    if is_trained_next and {label.casefold() for label in labels} != {label.casefold() for label in head_names}:
        return labels, None  # Training gives the head's classes their new meaning.
    return labels, class_order(head_names, labels, name)
