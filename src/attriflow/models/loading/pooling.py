"""How a sentence encoder turns its tokens' states into one vector, read from sentence-transformers' files."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, cast, get_args

import torch
from pydantic import BaseModel, RootModel
from safetensors.torch import load_file
from torch import Tensor, nn

from attriflow.errors import AttriflowError, AttriflowWarning
from attriflow.files import read_model_json
from attriflow.models.loading.pretrained import while_loading
from attriflow.settings import validate

MODULES = "modules.json"
"""The name of the file in which sentence-transformers lists a model's modules."""
Mode = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
"""The ways to pool tokens' states, in the order in which sentence-transformers concatenates several of them."""
_FLAGS = ("cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken")
"""For each `Mode`, the ending of the config key with which older sentence-transformers releases switch it on."""
_ACTIVATIONS = {layer.__name__: layer for layer in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.Sigmoid, nn.SiLU)}


class _Module(BaseModel):
    path: str
    type: str


class _Modules(RootModel[list[_Module]]):
    pass


class _Dense(BaseModel):
    in_features: int
    out_features: int
    bias: bool = True
    activation_function: str = "Tanh"


class _Normalised(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=-1)


@dataclass
class Pooling:
    """The steps that sentence-transformers adds around a network: preparing a text, and pooling its states."""

    modes: list[Mode]
    after: nn.Sequential = field(default_factory=nn.Sequential)
    """The layers that follow the pooling: dense layers and normalisation."""
    max_tokens: int | None = None
    prefix: str = ""
    """The prompt that sentence-transformers writes before each text."""
    lower_case: bool = False

    def __call__(self, states: Tensor, mask: Tensor) -> Tensor:
        """Pool `states` (texts, tokens, width) into vectors (texts, width). `mask` is true where there is no
        padding."""
        return self.after(torch.cat([_pool(mode, states, mask) for mode in self.modes], -1))


def _pool(mode: Mode, states: Tensor, mask: Tensor) -> Tensor:
    if mode == "max":
        return states.masked_fill(~mask[..., None], torch.finfo(states.dtype).min).max(1).values
    positions = torch.arange(1, mask.shape[1] + 1, device=mask.device)
    count = mask.sum(1, keepdim=True).double()
    weights = {
        "cls": positions == torch.ones_like(count),
        "lasttoken": positions == count,
        "mean": mask / count,
        "mean_sqrt_len_tokens": mask / count.sqrt(),
        "weightedmean": mask * positions / (count * (count + 1) / 2),
    }[mode]
    return (states * weights[..., None].to(states.dtype)).sum(1)


def has_pooling(folder: Path) -> bool:
    """Whether the folder holds a sentence-transformers model with a pooling module."""
    return any(module.type.endswith("Pooling") for module in _read_modules(folder))


def read_pooling(folder: Path, name: str) -> Pooling:
    """Read the pooling, and the layers after it, from a sentence-transformers folder that `has_pooling`."""
    pooling = Pooling([])
    for module in _read_modules(folder):
        class_name = module.type.rpartition(".")[2]
        module_folder = folder / module.path
        if class_name == "Pooling":
            pooling.modes = _read_modes(module_folder / "config.json")
        elif class_name == "Dense" and pooling.modes:
            pooling.after.extend(_read_dense_layers(module_folder, name))
        elif class_name == "Normalize":
            pooling.after.append(_Normalised())
        elif class_name != "Transformer" or module.path:
            raise AttriflowError(
                f"'{name}' has the module {class_name} at '{module.path}', which we do not compute. "
                "Choose an encoder that has its Transformer at the top of its folder, and then only Pooling, Dense "
                "and Normalize."
            )
    settings = _read_optional_json(folder / "sentence_bert_config.json")
    settings |= _read_optional_json(folder / "config_sentence_transformers.json")
    if isinstance(limit := settings.get("max_seq_length"), int):
        pooling.max_tokens = limit
    pooling.lower_case = bool(settings.get("do_lower_case"))
    if isinstance(prompts := settings.get("prompts"), dict):
        pooling.prefix = _default_prompt(prompts, settings.get("default_prompt_name"), name)
    module_configs = map(_read_optional_json, folder.glob("*/config.json"))
    if pooling.prefix and any(config.get("include_prompt") is False for config in module_configs):
        raise AttriflowError(f"'{name}' leaves its prompt out of the pooling, which we do not. Choose another encoder.")
    return pooling


def _read_modules(folder: Path) -> list[_Module]:
    file = folder / MODULES
    return validate(_Modules, read_model_json(file), str(file)).root if file.exists() else []


def _read_optional_json(file: Path) -> dict[str, object]:
    return read_model_json(file) if file.exists() else {}


def _read_modes(file: Path) -> list[Mode]:
    """The modes in a pooling module's config. Newer releases name them, and older ones have a flag for each."""
    config = read_model_json(file)
    flagged = [mode for mode, flag in zip(get_args(Mode), _FLAGS, strict=True) if config.get(f"pooling_mode_{flag}")]
    named = config.get("pooling_mode") or flagged
    modes = [named] if isinstance(named, str) else list(named)
    if not modes or not set(modes) <= set(get_args(Mode)):
        raise AttriflowError(f"{file} names no pooling that we know. Set 'pooling_mode' to one of {get_args(Mode)}.")
    return cast(list[Mode], modes)


def _read_dense_layers(folder: Path, name: str) -> list[nn.Module]:
    config = validate(_Dense, read_model_json(folder / "config.json"), str(folder / "config.json"))
    if (activation := config.activation_function.rpartition(".")[2]) not in _ACTIVATIONS:
        raise AttriflowError(
            f"'{name}' has the activation {activation}, which we do not compute. Choose another encoder."
        )
    with while_loading(name):
        linear = nn.Linear(config.in_features, config.out_features, config.bias, device="meta")
        weights = {key.removeprefix("linear."): value for key, value in load_file(folder / "model.safetensors").items()}
        linear.load_state_dict(weights, assign=True)
    return [linear.requires_grad_(False), _ACTIVATIONS[activation]()]


def _default_prompt(prompts: dict[str, str], default: object, name: str) -> str:
    """The text of the sentence-transformers prompt named `default`, or "" if there is none.

    If the model has prompts but no default, a warning lists them.
    """
    if unused := [f"{prompt!r} for a {use}" for use, prompt in prompts.items() if prompt and default is None]:
        message = (
            f"'{name}' has prompts that its library adds only on request: {', '.join(unused)}. Write them yourself."
        )
        warnings.warn(message, AttriflowWarning, stacklevel=2)
    return prompts.get(str(default)) or ""
