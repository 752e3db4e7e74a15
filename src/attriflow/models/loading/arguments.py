"""Checking the types of the arguments of the public loaders, such as `load_model`."""

from collections.abc import Callable, Collection, KeysView, Mapping, Set
from numbers import Integral
from pathlib import Path
from types import UnionType
from typing import cast

import numpy as np
import torch

from attriflow.errors import AttriflowError, require_type

_ALLOWED: dict[str, tuple[type | UnionType, str]] = {
    "model": (str | Path | torch.nn.Module, "a Hub id, a folder or a torch module"),
    "task": (str | None, "the name of a task"),
    "tokenizer": (str | Path | cast(type, Callable) | None, "a Hub id, a folder or a tokenizer"),
    "prompt": (str | None, "a text"),
    "system": (str | None, "a text"),
    "chat_template": (bool | np.bool_ | None, "True or False"),
    "labels": (Collection | None, "a list of the classes' names"),
    "adapter": (str | Path | None, "a Hub id or a folder"),
    "layers": (Integral | None, "a whole number"),
    "preprocess": (cast(type, Callable) | None, "a transform or an image processor"),
    "device": (str | int | torch.device | None, "a device, such as 'cpu' or 'cuda'"),
    "dtype": (str | torch.dtype | None, "a dtype, such as 'float32'"),
    "revision": (str | None, "a commit or a tag"),
    "trust_remote_code": (bool | None, "True or False"),  # The text "false" would count as true.
}
"""For each argument, its allowed types and the words with which an error message describes them."""


def check_loader_arguments(**arguments: object) -> None:
    """Raise an error that names the first of these arguments of a loader that has the wrong type."""
    for name, value in arguments.items():
        require_type(name, value, *_ALLOWED[name])
    # A set has no order, and a mapping such as `id2label` would give its keys.
    if isinstance(labels := arguments.get("labels"), Mapping | Set) and not isinstance(labels, KeysView):
        raise AttriflowError(f"'labels' must be a list of the classes' names, not a {type(labels).__name__}.")
