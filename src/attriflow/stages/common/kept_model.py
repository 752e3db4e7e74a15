"""The model that a worker (`run/worker.py`) keeps in memory from one job to the next.

No job gets the kept model itself. Each gets a copy that shares only the memory of the weights, so that the hooks,
caches, batch limits and buffers that a job leaves behind end with its copy.
"""

import copy
import gc
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from attriflow.cache.peak_memory import peak_memory_mb
from attriflow.methods.examples import Model

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass
class _Kept:
    key: str
    model: Model
    checksums: list[int]
    warned: list[warnings.WarningMessage]
    """The warnings that loading gave, which each job gives again."""


class ModelKeeper:
    """Loads a job's model and, if `is_on`, keeps it for the process's next job."""

    def __init__(self) -> None:
        self.is_on = False
        self.loading_peak_mb = 0
        """The process's peak memory once the kept model was loaded."""
        self._kept: _Kept | None = None

    def get(self, key: str, load: Callable[[], Model]) -> Model:
        """The model that `load` returns, as good as new. `key` stands for everything that `load` depends on."""
        if not self.is_on:
            return load()
        if self._kept and self._kept.key == key and self._kept.checksums == _checksums(self._kept.model):
            print("The model is in memory from an earlier job.")
        else:
            self._kept = None
            gc.collect()  # Two models may not fit.
            with warnings.catch_warnings(record=True, action="always") as warned:
                model = load()
            self._kept, self.loading_peak_mb = _Kept(key, model, _checksums(model), warned), peak_memory_mb()
        for warning in self._kept.warned:
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
        model = self._kept.model
        try:
            return _copy_sharing_weights(model)
        except (TypeError, RuntimeError):  # Some models cannot be copied, such as those with torch's `weight_norm`.
            self._kept = None
            return model


KEEPER = ModelKeeper()


def _copy_sharing_weights(model: Model) -> Model:
    shared: dict[int, object] = {}
    for weight in model.model.parameters():
        if type(weight) is not nn.Parameter:
            raise TypeError("A quantised weight holds more than its data.")
        shared[id(weight)] = twin = nn.Parameter(weight.data, weight.requires_grad)
        vars(twin).update(vars(weight))
    return copy.deepcopy(model, shared)


def _checksums(model: Model) -> list[int]:
    """The sum of each weight's bits, which shows whether a job has left the shared weights changed.

    Each sum overflows in the weight's own width, since a wider one would need a wider copy of the weight.
    """
    plain_weights = (weight.data for weight in model.model.parameters() if type(weight) is nn.Parameter)
    bits = (weight.view(_INTEGERS[weight.itemsize]) for weight in plain_weights)
    return [int(integers.sum(dtype=integers.dtype)) for integers in bits]
