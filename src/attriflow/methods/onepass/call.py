"""One intercepted torch call, and the table of rules."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from attriflow.methods.onepass.trace import Role, Trace, is_signal, map_tensors, mark, note_of, tensors_in


@dataclass(slots=True)
class Call:
    trace: Trace
    name: str
    func: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def get(self, index: int, name: str, default: Any = None) -> Any:
        return self.args[index] if index < len(self.args) else self.kwargs.get(name, default)

    @property
    def input(self) -> Tensor:
        return self.get(0, "input")

    @property
    def dependent(self) -> list[Tensor]:
        return [tensor for tensor in tensors_in((*self.args, *self.kwargs.values())) if note_of(tensor)]

    def run(self) -> Any:
        return self.func(*self.args, **self.kwargs)

    def run_on(self, replacement: Tensor) -> Any:
        """The same call with another first argument."""
        if self.args:
            return self.func(replacement, *self.args[1:], **self.kwargs)
        return self.func(**{**self.kwargs, "input": replacement})

    def run_mapped(self, change: Callable[[Tensor], Any]) -> Any:
        return self.func(*map_tensors(change, self.args), **map_tensors(change, self.kwargs))

    def offset(self) -> Tensor | None:
        """What an affine call returns when its signals are zero."""
        value = self.run_mapped(lambda t: torch.zeros_like(t) if is_signal(t) else t.clone())
        return value if value.any() else None

    def frozen(self, role: Role, cells: Tensor | None = None, cause: str | None = None) -> Any:
        """The call's plain result, with no affine form."""
        result = self.run_mapped(Tensor.detach)
        for tensor in tensors_in(result):
            if tensor.is_floating_point() or tensor.is_complex():
                fits = cells is not None and cells.ndim == tensor.ndim and _broadcasts(cells.shape, tensor.shape)
                mark(tensor, cells if fits else None, role, cause or self.name)
        return result


def _broadcasts(small: torch.Size, large: torch.Size) -> bool:
    return all(a in (1, b) for a, b in zip(small, large, strict=True))


Rule = Callable[[Call], Any]
RULES: dict[str, Rule] = {}
MULTIPLIES: set[str] = set()
"""Operations in which a frozen gate may meet a signal."""


def rule(names: str, *, multiplies: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        MULTIPLIES.update(names.split() if multiplies else ())
        return function

    return register
