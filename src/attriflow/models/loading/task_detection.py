"""Telling from a model's config, head and adapter which of attriflow's tasks the model was made for."""

import re
from typing import TYPE_CHECKING

import transformers

from attriflow.declarations.task import ANSWER, CLASSIFY, CLASSIFY_IMAGE, GENERATE, SIMILARITY, TaskKind
from attriflow.errors import AttriflowError
from attriflow.models.loading.checkpoints import Checkpoint, is_decoder
from attriflow.models.loading.pooling import MODULES, has_pooling
from attriflow.models.running.text_model import without_adapter

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedConfig

_TASK_BY_ADAPTER_TYPE = {
    "SEQ_CLS": CLASSIFY,
    "QUESTION_ANS": ANSWER,
    "FEATURE_EXTRACTION": SIMILARITY,
    "IMAGE_CLS": CLASSIFY_IMAGE,
}
_TASK_BY_HEAD = {
    "SequenceClassification": CLASSIFY,
    "ImageClassification": CLASSIFY_IMAGE,
    "ImageClassificationWithTeacher": CLASSIFY_IMAGE,
    "QuestionAnswering": ANSWER,
    "QuestionAnsweringSimple": ANSWER,
}
_OUR_TASKS = "We explain the class of a text or a picture, a generated text, an extracted answer, and a similarity."
_REMEDY_FOR_ENCODERS = (
    "Fine-tune this one as a classifier in a study, or set the task to 'similarity' to compare texts by the mean of "
    "its states."
)


def task_of_checkpoint(checkpoint: Checkpoint) -> TaskKind:
    """The task that a model on disk was made for. It is an error if attriflow has no such task."""
    if (adapter_type := checkpoint.card.get("task")) in _TASK_BY_ADAPTER_TYPE:
        return _TASK_BY_ADAPTER_TYPE[adapter_type]
    if adapter_type == "TOKEN_CLS":
        raise _no_task_error(
            f"The adapter {checkpoint.adapter} labels each token", "Choose an adapter for one of those."
        )
    if "labels" in checkpoint.card:
        return CLASSIFY
    config = checkpoint.config(None)
    if config.model_type == "timm_wrapper":
        return CLASSIFY_IMAGE
    return _task_of_config(
        config, (config.architectures or [""])[0], checkpoint.name, has_pooling(checkpoint.folder_with(MODULES))
    )


def task_in_memory(model: "torch.nn.Module") -> TaskKind:
    """The task that a model in memory was made for. A plain torch module counts as an image classifier."""
    network = without_adapter(model)
    if isinstance(network, transformers.PreTrainedModel):
        return _task_of_config(network.config, type(network).__name__, type(network).__name__, is_pooled=False)
    if type(network).__module__.startswith(("sentence_transformers.", "transformers.")):
        raise AttriflowError(f"A {type(network).__name__} wraps a model. Give that model's Hub id or folder.")
    return CLASSIFY_IMAGE


def refuse_another_task(checkpoint: Checkpoint, requested: TaskKind) -> None:
    """Raise an error if the checkpoint was not made for the `requested` task. The error says what it was made for."""
    if (actual := task_of_checkpoint(checkpoint)) == requested:
        return
    if actual.inputs != requested.inputs:
        fault = f"reads {actual.inputs}s, not {requested.inputs}s. Give it {actual.inputs}s, and"
    else:
        fault = f"gives {actual.output}, not {requested.output}. Set the task to '{actual.name}', or"
    raise AttriflowError(f"'{checkpoint.name}' {fault} use attriflow.load_model, which takes a checkpoint's own task.")


def _task_of_config(config: "PreTrainedConfig", architecture: str, name: str, is_pooled: bool) -> TaskKind:
    """The task that a model of the transformers class `architecture` was made for. An unsupported one is an error.

    `is_pooled` says that the model comes with a sentence-transformers pooling module.
    """
    head = architecture.rpartition("For")[2] if re.search("For[A-Z]", architecture) else ""
    reads_text = not reads_sound_or_pictures(config)
    if head in _TASK_BY_HEAD and (reads_text or _TASK_BY_HEAD[head] == CLASSIFY_IMAGE):
        return _TASK_BY_HEAD[head]
    if is_pooled:
        return SIMILARITY
    if reads_text and writes_text(config, architecture):
        return GENERATE
    is_text_encoder = reads_text and type(config) in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
    if is_text_encoder and re.search("(?<!Head)Model$", architecture):
        return SIMILARITY
    fault = "labels each token" if head == "TokenClassification" else f"is a {architecture or config.model_type}"
    raise _no_task_error(
        f"'{name}' {fault}", _REMEDY_FOR_ENCODERS if is_text_encoder else "Choose a checkpoint for one of those."
    )


def _no_task_error(fault: str, remedy: str) -> AttriflowError:
    return AttriflowError(f"{fault}, for which we have no task. {_OUR_TASKS} {remedy}")


def writes_text(config: "PreTrainedConfig", architecture: str) -> bool:
    """Whether the model generates text, by predicting each token from the earlier ones."""
    if config.is_encoder_decoder:
        is_bare = "For" not in architecture and not architecture.endswith("EncoderModel")
        is_known = type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
        return architecture.endswith("ForConditionalGeneration") or (is_bare and is_known)
    return is_decoder(config, [architecture] if architecture else []) and not sees_ahead(config)


def sees_ahead(config: "PreTrainedConfig") -> bool:
    """Whether the model's tokens attend to later ones, as in BERT, even if it has a language model's head."""
    if config.is_encoder_decoder:
        return False
    is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    return is_encoder or config.model_type == "xlnet" or getattr(config, "use_bidirectional_attention", None) is True


def reads_sound_or_pictures(config: "PreTrainedConfig") -> bool:
    """Whether the model's main input is audio or images, and not tokens."""
    encoder = getattr(config, "encoder", None) or config
    non_text_keys = ("num_mel_bins", "conv_stride", "image_size", "input_feat_per_channel")
    if any(getattr(encoder, key, None) for key in non_text_keys):
        return True
    network = getattr(transformers, (config.architectures or ["_"])[0], None)
    return getattr(network, "main_input_name", "input_ids") != "input_ids"
