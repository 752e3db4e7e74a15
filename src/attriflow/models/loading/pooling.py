"""How a sentence encoder turns its tokens' states into one vector, read from sentence-transformers' files."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, cast, get_args

import torch
from pydantic import BaseModel, RootModel
from safetensors.torch import load_file
from torch import Tensor, nn

from attriflow.data.readers.textfile import read_json_file
from attriflow.errors import AttriflowError, AttriflowWarning
from attriflow.models.loading.pretrained import loading
from attriflow.settings import validate

MODULES = "modules.json"
Mode = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
"""In the order in which sentence-transformers joins several."""
_FLAGS = ("cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken")
_ACTIVATIONS = {kind.__name__: kind for kind in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.Sigmoid, nn.SiLU)}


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
    """All that the library does around the network."""

    modes: list[Mode]
    after: nn.Sequential = field(default_factory=nn.Sequential)
    max_tokens: int | None = None
    prefix: str = ""
    """What it writes before each text."""
    lower_case: bool = False

    def __call__(self, states: Tensor, mask: Tensor) -> Tensor:
        """From states (texts, tokens, width) and a mask of those that are no padding, to (texts, width)."""
        return self.after(torch.cat([_pooled(mode, states, mask) for mode in self.modes], -1))


def _pooled(mode: Mode, states: Tensor, mask: Tensor) -> Tensor:
    if mode == "max":
        return states.masked_fill(~mask[..., None], torch.finfo(states.dtype).min).max(1).values
    places, count = torch.arange(1, mask.shape[1] + 1, device=mask.device), mask.sum(1, keepdim=True).double()
    weights = {
        "cls": places == torch.ones_like(count),
        "lasttoken": places == count,
        "mean": mask / count,
        "mean_sqrt_len_tokens": mask / count.sqrt(),
        "weightedmean": mask * places / (count * (count + 1) / 2),
    }[mode]
    return (states * weights[..., None].to(states.dtype)).sum(1)


def has_pooling(folder: Path) -> bool:
    return any(module.type.endswith("Pooling") for module in _modules(folder))


def read_pooling(folder: Path, name: str) -> Pooling:
    """For a folder that `has_pooling`."""
    pooling = Pooling([])
    for module in _modules(folder):
        kind, own = module.type.rpartition(".")[2], folder / module.path
        if kind == "Pooling":
            pooling.modes = _modes(own / "config.json")
        elif kind == "Dense" and pooling.modes:
            pooling.after.extend(_dense(own, name))
        elif kind == "Normalize":
            pooling.after.append(_Normalised())
        elif kind != "Transformer" or module.path:
            raise AttriflowError(
                f"'{name}' has the module {kind} at '{module.path}', which we do not compute. Choose an encoder that "
                "has its Transformer at the top of its folder, and then only Pooling, Dense and Normalize."
            )
    settings = _settings(folder / "sentence_bert_config.json") | _settings(folder / "config_sentence_transformers.json")
    limit, prompts = settings.get("max_seq_length"), settings.get("prompts")
    pooling.max_tokens, pooling.lower_case = (
        limit if isinstance(limit, int) else None,
        bool(settings.get("do_lower_case")),
    )
    pooling.prefix = _prefix(prompts if isinstance(prompts, dict) else {}, settings.get("default_prompt_name"), name)
    if pooling.prefix and any(_settings(file).get("include_prompt") is False for file in folder.glob("*/config.json")):
        raise AttriflowError(f"'{name}' leaves its prompt out of the pooling, which we do not. Choose another encoder.")
    return pooling


def _modules(folder: Path) -> list[_Module]:
    file = folder / MODULES
    return validate(_Modules, read_json_file(file), str(file)).root if file.exists() else []


def _settings(file: Path) -> dict[str, object]:
    return read_json_file(file) if file.exists() else {}


def _modes(file: Path) -> list[Mode]:
    """Newer releases name the modes, and older ones have a flag for each."""
    config = read_json_file(file)
    flagged = [mode for mode, flag in zip(get_args(Mode), _FLAGS, strict=True) if config.get(f"pooling_mode_{flag}")]
    named = config.get("pooling_mode") or flagged
    modes = [named] if isinstance(named, str) else list(named)
    if not modes or not set(modes) <= set(get_args(Mode)):
        raise AttriflowError(f"{file} names no pooling that we know. Set 'pooling_mode' to one of {get_args(Mode)}.")
    return cast(list[Mode], modes)


def _dense(folder: Path, name: str) -> list[nn.Module]:
    config = validate(_Dense, read_json_file(folder / "config.json"), str(folder / "config.json"))
    if (activation := config.activation_function.rpartition(".")[2]) not in _ACTIVATIONS:
        raise AttriflowError(
            f"'{name}' has the activation {activation}, which we do not compute. Choose another encoder."
        )
    with loading(name):
        linear = nn.Linear(config.in_features, config.out_features, config.bias, device="meta")
        weights = {key.removeprefix("linear."): value for key, value in load_file(folder / "model.safetensors").items()}
        linear.load_state_dict(weights, assign=True)
    return [linear.requires_grad_(False), _ACTIVATIONS[activation]()]


def _prefix(prompts: dict[str, str], default: object, name: str) -> str:
    if others := [f"{prompt!r} for a {use}" for use, prompt in prompts.items() if prompt and default is None]:
        message = (
            f"'{name}' has prompts that its library adds only on request: {', '.join(others)}. Write them yourself."
        )
        warnings.warn(message, AttriflowWarning, stacklevel=2)
    return prompts.get(str(default)) or ""
