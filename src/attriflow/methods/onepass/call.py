"""`Call`, an intercepted torch operation, and `RULES`, the functions that give operations modified gradients."""

from collections.abc import Callable, Iterable
from typing import TypeVar, cast

import torch
from torch import Tensor

from attriflow.methods.onepass.trace import Role, Trace, cells_of, is_signal, map_tensors, mark, note_of, tensors_in
from attriflow.models.running.function_modes import Arguments, Keywords, Operation

T = TypeVar("T")


class Call:
    """An intercepted torch operation with its arguments, which a rule reads by position or by name, as torch does."""

    __slots__ = ("args", "dependent", "func", "kwargs", "name", "tensors", "trace")

    def __init__(self, trace: Trace, name: str, func: Operation, args: Arguments, kwargs: Keywords) -> None:
        self.trace, self.name, self.func, self.args, self.kwargs = trace, name, func, args, kwargs
        self.tensors = tensors_in((*args, *kwargs.values()) if kwargs else args)
        self.dependent = [tensor for tensor in self.tensors if note_of(tensor)]
        """The arguments that depend on the model's input."""

    def get(self, index: int, name: str, default: object = None) -> object:
        """The argument at position `index`, or else the keyword `name`, or else the default."""
        return self.args[index] if index < len(self.args) else self.kwargs.get(name, default)

    def option(self, index: int, name: str, default: T) -> T:
        """An argument as `get` gives it, with the static type of its default."""
        return cast(T, self.get(index, name, default))

    def tensor(self, index: int, name: str, other_name: str = "") -> Tensor:
        """A tensor argument. `other_name` is its keyword in other torch functions that share the rule."""
        return cast(Tensor, self.get(index, name, self.kwargs.get(other_name)))

    def optional_tensor(self, index: int, name: str) -> Tensor | None:
        return cast(Tensor | None, self.get(index, name))

    @property
    def input(self) -> Tensor:
        """The operation's first argument."""
        return cast(Tensor, self.args[0] if self.args else self.kwargs.get("input"))

    def with_args(self, *args: object) -> "Call":
        """A copy of this call with other positional arguments."""
        return Call(self.trace, self.name, self.func, args, self.kwargs)

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Call":
        """A copy of this call, with `change` applied to each tensor among the arguments."""
        return Call(self.trace, self.name, self.func, map_tensors(change, self.args), map_tensors(change, self.kwargs))

    def run(self) -> Tensor:
        return self.func(*self.args, **self.kwargs)

    def run_on(self, replacement: Tensor) -> Tensor:
        """Run the operation with `replacement` as its first argument."""
        if self.args:
            return self.func(replacement, *self.args[1:], **self.kwargs)
        return self.func(**{**self.kwargs, "input": replacement})

    def run_mapped(self, change: Callable[[Tensor], Tensor]) -> Tensor:
        """Run the operation with `change` applied to each tensor among the arguments."""
        if self.args and len(self.tensors) == 1 and self.tensors[0] is self.args[0]:
            return self.run_on(change(self.tensors[0]))
        return self.func(*map_tensors(change, self.args), **map_tensors(change, self.kwargs))

    def offset(self) -> Tensor | None:
        """The constant term b of an affine operation: its result when the input-dependent arguments are zero.

        Arguments that are held fixed keep their values. The result is None if b is all zero.
        """
        value = self.run_mapped(lambda t: torch.zeros_like(t) if is_signal(t) else t.clone())
        return value if value.any() else None

    def frozen(self, role: Role, cells: Tensor | None = None, cause: str | None = None) -> Tensor:
        """Run the operation on detached arguments, so that no gradient passes, and tag the result with `role`.

        The result is also tagged with `cells` (the input region behind each entry), if they fit its shape. `cause` is
        the operation that an error names if the result reaches the model's output. By default it is this operation.
        """
        result = self.run_mapped(Tensor.detach)
        for tensor in tensors_in(result):
            if tensor.is_floating_point() or tensor.is_complex():
                fits = cells is not None and cells.ndim == tensor.ndim and _broadcasts(cells.shape, tensor.shape)
                mark(tensor, cells if fits else None, role, cause or self.name)
        return result

    def frozen_like(self, source: Tensor, cells: Tensor | None) -> Tensor:
        """Run the operation on detached arguments, and tag the result with the `Role` of the argument `source`.

        An error about the result then blames the same operation as one about `source` would.
        """
        note = note_of(source)
        assert note is not None
        return self.frozen(note.role, cells, note.cause)

    def merged_cells(self, argument: Tensor, axes: Iterable[int]) -> Tensor | None:
        """An argument's cells (the input region behind each entry), merged to bounding boxes along `axes`.

        `axes` are those that the operation sums over. The result is None if the argument's regions are not known.
        """
        cells = cells_of(argument)
        return None if cells is None else self.trace.grid.merge(cells, axes)


def _broadcasts(small: torch.Size, large: torch.Size) -> bool:
    return all(a in (1, b) for a, b in zip(small, large, strict=True))


Rule = Callable[[Call], Tensor | tuple[Tensor, ...]]
"""A function that runs a call. Its result has the model's own value, but passes the gradient that the rule defines."""
R = TypeVar("R", bound=Rule)
RULES: dict[str, Rule] = {}
"""For each torch operation's name, the function that runs the operation with its modified gradient."""
MULTIPLIES: set[str] = set()
"""The names of the operations that multiply or divide.

Only these may combine a tensor that is held fixed, such as attention's weights, with one that passes a gradient.
"""


def rule(names: str, *, multiplies: bool = False) -> Callable[[R], R]:
    """A decorator that registers a function in `RULES`, to run in place of some torch operations.

    `names` lists the operations, separated by spaces. `multiplies` also adds them to `MULTIPLIES`.
    """

    def register(function: R) -> R:
        RULES.update(dict.fromkeys(names.split(), function))
        if multiplies:
            MULTIPLIES.update(names.split())
        return function

    return register
