"""Loading and saving PEFT adapters, with the prompt and labels that they were trained for."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from attriflow.errors import AttriflowError, first_line
from attriflow.files import read_model_json, write_json
from attriflow.settings import validate

if TYPE_CHECKING:
    from peft import PeftModel
    from transformers import PreTrainedConfig, PreTrainedModel

CARD = "attriflow.json"
"""The name of the file in which attriflow describes the weights that it has trained."""
Card = dict[str, Any]
"""A description of trained weights, such as an `attriflow.json` holds: their base model and task and, if known, their
prompt and labels. It is not a Hugging Face model card."""
JOINS_LABELS = "joins_labels"
"""The key in `attriflow.json` which says that, in training, the labels were tokenized together with the prompt. A
decoder whose file lacks it was trained on labels that were tokenized apart from the prompt."""
_SAMPLES_PER_WEIGHT = 8
_CLASS_LAYER = re.compile(
    r"(^|\.)(classifier(\.\d+)?|score|logits_proj|(classifier|classification_head)\.out_proj)\.weight$"
)
"""Matches the name of the weight that has one row for each class, in the heads of transformers' models."""
_TASK_OF_CLASS = {
    "SequenceClassification": "SEQ_CLS",
    "TokenClassification": "TOKEN_CLS",
    "QuestionAnswering": "QUESTION_ANS",
    "ImageClassification": "IMAGE_CLS",  # PEFT has no task type for pictures.
}
"""PEFT's task type for each ending of a transformers class's name."""
_WEIGHTS = "adapter_model.safetensors"


class _TrainedConfig(BaseModel):
    """What the config.json beside an adapter says about how its head was trained."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    architectures: list[str] | None = None
    num_labels: int = 2
    id2label: dict[int, str] | None = None
    problem_type: Literal["regression", "single_label_classification", "multi_label_classification"] | None = None
    pad_token_id: int | None = None


def is_adapter(folder: Path) -> bool:
    return (folder / "adapter_config.json").exists()


def is_adapter_alone(folder: Path) -> bool:
    """Whether the folder holds an adapter whose base model lies elsewhere.

    That is so even if the folder has a config.json, or a full model's weights, unless the adapter names this folder as
    its base. Such weights are often the merged model, to which the adapter must not be added again.
    """
    if not is_adapter(folder):
        return False
    if not has_whole_weights(folder):
        return True
    base = read_card(folder)["base"]
    return not base or Path(base).resolve() != folder.resolve()


def has_whole_weights(folder: Path) -> bool:
    """Whether the folder holds a full model's weights as safetensors, as opposed to only an adapter's."""
    return any(folder.glob("model*.safetensors"))


def read_card(folder: Path) -> Card:
    """Describe the adapter in `folder`: its base model and task and, if attriflow trained it, its prompt and labels."""
    if not is_adapter(folder):
        raise AttriflowError(f"{folder} holds no adapter_config.json. Give the folder of a PEFT adapter.")
    config = read_model_json(folder / "adapter_config.json")
    # An adapter without a task type notes the class that it was trained in, and so may a config.json beside it.
    trained_in = (config.get("auto_mapping") or {}).get("base_model_class")
    if not trained_in and (trained := _trained_config(folder)) and trained.architectures:
        trained_in = trained.architectures[0]
    head = (trained_in or "").rpartition("For")[2]
    card = {
        "base": config.get("base_model_name_or_path"),
        "revision": config.get("revision"),
        "task": config.get("task_type") or _TASK_OF_CLASS.get(head),
        **read_attriflow_card(folder),
    }
    # A local base model is looked for beside the adapter first, since the two may have moved together.
    if "base_from_here" in card and (folder / card["base_from_here"] / "config.json").exists():
        card["base"] = str((folder / card["base_from_here"]).resolve())
    return card


def read_attriflow_card(folder: Path) -> Card:
    """The contents of the `attriflow.json` that attriflow saves beside weights that it has trained, or `{}` if the
    folder has none."""
    return read_model_json(folder / CARD) if (folder / CARD).exists() else {}


def fingerprint(model: "PreTrainedModel") -> list[float]:
    """A few values of the model's token embeddings, which distinguish it from other models of its name and shape."""
    weight = model.get_input_embeddings().weight
    return weight[:: max(1, len(weight) // 8), :8].flatten().tolist()


def weight_samples(model: "PreTrainedModel") -> dict[str, list[float]]:
    """A few values of each weight that is not the adapter's, which tell a base model from a fine-tuned copy."""
    samples = {}
    for name, weight in model.named_parameters():
        if not any(part in name for part in ("lora_", "modules_to_save", "original_module")):
            values = weight.detach().flatten()
            stride = max(1, len(values) // _SAMPLES_PER_WEIGHT) | 1  # Odd, so that it does not stay in one column.
            samples[_base_name(name)] = values[::stride][:_SAMPLES_PER_WEIGHT].tolist()
    return samples


def _base_name(name: str) -> str:
    """A weight's name as in the base model, without the parts that PEFT adds, such as "base_model.model."."""
    return re.sub(r"^base_model\.model\.|\.(base_layer|token_adapter)(?=\.)", "", name)


def stored_weights(folder: Path) -> dict[str, list[int]]:
    """The shape of each tensor in the adapter, by its name in the base model."""
    from safetensors import SafetensorError, safe_open

    if not (folder / _WEIGHTS).exists():
        raise AttriflowError(f"{folder} holds no {_WEIGHTS}. Pickled weights are not loaded; save it as safetensors.")
    try:
        with safe_open(folder / _WEIGHTS, "pt") as stored:
            return {_base_name(name): stored.get_slice(name).get_shape() for name in stored.offset_keys()}
    except SafetensorError as error:
        raise AttriflowError(f"The adapter {folder} is damaged ({first_line(error)}). Check its files.") from None


def trained_tokens(folder: Path, layer: str, is_lookup: bool) -> set[int]:
    """The ids of the tokens whose rows in `layer` the adapter replaces, by PEFT's `trainable_token_indices`.

    `is_lookup` says that `layer` is the input embedding, which is the only one that a plain list of ids applies to.
    """
    tokens = read_model_json(folder / "adapter_config.json").get("trainable_token_indices") or {}
    if isinstance(tokens, dict):
        return {token for name, layer_tokens in tokens.items() if layer.endswith(name) for token in layer_tokens}
    return set(tokens) if is_lookup else set()


def _are_same_weights(ours: list[float], theirs: list[float]) -> bool:
    """Whether two samples of weights are equal, apart from rounding to half precision."""
    return len(ours) == len(theirs) and np.allclose(ours, theirs, rtol=2**-7, atol=1e-6)


def attach(model: "PreTrainedModel", folder: Path, base: str) -> "PeftModel":
    """Load the adapter in `folder` onto `model`, whose name is `base`. An adapter for another base model is refused."""
    from peft import PeftModel, get_peft_model_state_dict
    from safetensors import SafetensorError, safe_open

    card = read_card(folder)
    wrong_base_error = AttriflowError(
        f"The adapter {folder} was trained for '{card['base']}', not '{base}'. Load it with its own base model."
    )
    if "fingerprint" in card:
        ours, theirs = weight_samples(model), card.get("weight_samples", {})
        pairs = [
            (fingerprint(model), card["fingerprint"]),
            *((ours[name], theirs[name]) for name in ours.keys() & theirs),
        ]
        if not all(_are_same_weights(*pair) for pair in pairs):
            raise AttriflowError(
                f"The adapter {folder} was trained for other weights than '{base}' has now: those of '{card['base']}' "
                "at the time. Load it with its own base model."
            )
    elif card["base"] and _short_name(card["base"]) != _short_name(base):
        raise wrong_base_error
    try:
        adapted = PeftModel.from_pretrained(model, str(folder), torch_device="cpu")
        with safe_open(folder / _WEIGHTS, "pt") as stored:
            missing = set(get_peft_model_state_dict(adapted, save_embedding_layers=False)) - set(stored.keys())
    except (ValueError, RuntimeError, KeyError, SafetensorError) as error:
        raise AttriflowError(
            f"The adapter {folder} does not fit '{base}' ({first_line(error)}). Check its files and its base model."
        ) from None
    if missing:
        raise wrong_base_error
    if adapted.active_peft_config.is_prompt_learning:
        raise AttriflowError(f"{folder} adds virtual tokens, which have no words to explain. Use a LoRA adapter.")
    return adapted


def describe_head(config: "PreTrainedConfig", folder: Path) -> None:
    """Change the base model's `config` so that it describes the classification head of the adapter in `folder`.

    The base model's class names and problem type hold only for a head of the same size. A config.json beside the
    adapter describes the model as it was trained, and so takes precedence.
    """
    classes = head_size(folder) or config.num_labels
    if classes != config.num_labels:
        config.problem_type, config.num_labels = None, classes
    if (trained := _trained_config(folder)) is None:
        return
    # Transformers saves no names for two unnamed classes. Another count shows a mere copy of the base's config.
    names = trained.id2label or {index: f"LABEL_{index}" for index in range(trained.num_labels)}
    if sorted(names) == list(range(classes)):
        config.id2label, config.problem_type = names, trained.problem_type
    if trained.pad_token_id is not None:
        config.get_text_config().pad_token_id = trained.pad_token_id


def _trained_config(folder: Path) -> _TrainedConfig | None:
    file = folder / "config.json"
    return validate(_TrainedConfig, read_model_json(file), str(file)) if file.exists() else None


def head_size(folder: Path) -> int | None:
    """The number of classes of the classification head that an adapter stores, or None if it stores no head."""
    # Other layers may be saved too, such as the table of token types, so the size alone does not tell.
    return next((shape[0] for name, shape in stored_weights(folder).items() if _CLASS_LAYER.search(name)), None)


def _short_name(name: str) -> str:
    """A model's name in lower case and without its owner, from its Hub id, its folder or its path in the Hub's
    cache."""
    parts = Path(name).parts
    cached = next((part for part in parts if part.startswith("models--")), None)
    return (cached.split("--")[-1] if cached else parts[-1]).casefold()


def save(model: "PeftModel", folder: Path, card: Card) -> None:
    """Save the model's adapter in `folder`, with an `attriflow.json` that holds the description `card` and samples that
    identify the base model's weights."""
    config = model.active_peft_config
    config.base_model_name_or_path, config.revision = card["base"], card["revision"]
    config.target_modules = sorted(config.target_modules)  # A set would be written in a new order each time.
    model.save_pretrained(str(folder), save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # PEFT's blank model card.
    write_json(folder / CARD, {**card, "fingerprint": fingerprint(model), "weight_samples": weight_samples(model)})
