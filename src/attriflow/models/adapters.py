"""Loading and saving PEFT adapters, with the prompt and labels that they were trained for."""

from pathlib import Path
from typing import Any

from attriflow.data.textfile import read_json_file
from attriflow.errors import AttriflowError, first_line
from attriflow.files import write_json

CARD = "attriflow.json"
_WEIGHTS = "adapter_model.safetensors"


def is_adapter(folder: Path) -> bool:
    return (folder / "adapter_config.json").exists()


def is_adapter_alone(folder: Path) -> bool:
    """Whether the folder holds an adapter and no model."""
    return is_adapter(folder) and not (folder / "config.json").exists()


def read_card(folder: Path) -> dict[str, Any]:
    """What the adapter says about itself: its base model and task and, if we trained it, its prompt and labels."""
    if not is_adapter(folder):
        raise AttriflowError(f"{folder} holds no adapter_config.json. Give the folder of a PEFT adapter.")
    config = read_json_file(folder / "adapter_config.json")
    card = {
        "base": config.get("base_model_name_or_path"),
        "revision": config.get("revision"),
        "task": config.get("task_type"),
        **own_card(folder),
    }
    # A local base model is looked for beside the adapter first, since the two may have moved together.
    if "base_from_here" in card and (folder / card["base_from_here"] / "config.json").exists():
        card["base"] = str((folder / card["base_from_here"]).resolve())
    return card


def own_card(folder: Path) -> dict[str, Any]:
    """What attriflow noted beside the weights that it trained; empty for all others."""
    return read_json_file(folder / CARD) if (folder / CARD).exists() else {}


def fingerprint(model: Any) -> list[float]:
    """A few of the base model's weights, which tell it from its namesakes of the same shape."""
    weight = model.get_input_embeddings().weight
    return weight[:: max(1, len(weight) // 8), :8].flatten().tolist()


def attach(model: Any, folder: Path, base: str) -> Any:
    import torch
    from peft import PeftModel, get_peft_model_state_dict
    from safetensors import SafetensorError, safe_open

    card = read_card(folder)
    other_base = AttriflowError(
        f"The adapter {folder} was trained for '{card['base']}', not '{base}'. Load it with its own base model."
    )
    if "fingerprint" in card:
        ours, theirs = torch.tensor(fingerprint(model)), torch.tensor(card["fingerprint"])
        # The tolerance admits the same weights in half precision.
        if ours.shape != theirs.shape or not torch.allclose(ours, theirs, rtol=2**-7, atol=1e-6):
            raise other_base
    elif card["base"] and _short_name(card["base"]) != _short_name(base):
        raise other_base
    if not (folder / _WEIGHTS).exists():
        raise AttriflowError(f"{folder} holds no {_WEIGHTS}. Pickled weights are not loaded; save it as safetensors.")
    try:
        adapted = PeftModel.from_pretrained(model, str(folder), torch_device="cpu")
        with safe_open(folder / _WEIGHTS, "pt") as stored:
            missing = set(get_peft_model_state_dict(adapted, save_embedding_layers=False)) - set(stored.keys())
    except (ValueError, RuntimeError, KeyError, SafetensorError) as error:
        raise AttriflowError(
            f"The adapter {folder} does not fit '{base}' ({first_line(error)}). Check its files and its base model."
        ) from None
    if missing:
        raise other_base
    if adapted.active_peft_config.is_prompt_learning:
        raise AttriflowError(f"{folder} adds virtual tokens, which have no words to explain. Use a LoRA adapter.")
    return adapted


def head_size(folder: Path) -> int | None:
    """The number of classes of an adapter's own classification head."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(folder / _WEIGHTS, "pt") as stored:
            names = [name for name in stored.offset_keys() if "lora_" not in name and name.endswith("weight")]
            return min((stored.get_slice(name).get_shape()[0] for name in names), default=None)
    except (OSError, SafetensorError):
        return None  # `attach` reports the missing or damaged file.


def _short_name(name: str) -> str:
    parts = Path(name).parts
    cached = next((part for part in parts if part.startswith("models--")), None)
    return (cached.split("--")[-1] if cached else parts[-1]).casefold()


def save(model: Any, folder: Path, card: dict[str, Any]) -> None:
    config = model.active_peft_config
    config.base_model_name_or_path, config.revision = card["base"], card["revision"]
    config.target_modules = sorted(config.target_modules)  # A set would be written in a new order each time.
    model.save_pretrained(str(folder), save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # PEFT's blank model card.
    write_json(folder / CARD, {**card, "fingerprint": fingerprint(model)})
