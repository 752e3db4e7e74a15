"""What the engine knows about each tensor, and the ledger of constants.

A tensor that depends on the input is either a *signal*, whose autograd graph is its affine form, or *frozen*: detached,
because it has none. A frozen gate may multiply a signal. Anything frozen that reaches the output is an error.

- A constant does not depend on the input. It scales a factor, and added to a signal its share is a bias.
- A signal is affine in the input, once gates are held fixed. Two in a product share the gradient equally.
- A gate comes from a sigmoid, tanh, exp or softmax, or is a norm or a divisor. It is held fixed.
- A dead end comes from an operation without a rule. It is an error if it reaches the output.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Protocol, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd.graph import Node

from attriflow.methods.onepass.cells import Grid, aligned
from attriflow.methods.onepass.graph import bottlenecks
from attriflow.methods.onepass.rule_sets import RuleSet

T = TypeVar("T")
Pull = Callable[..., Tensor | None]
"""From a result's gradient, and the tensors that were saved for it, to the source's gradient."""
_CONTAINERS = (list, tuple, dict)


class Role(IntEnum):
    """In a product, the factor with the higher gate role is held fixed."""

    PLAIN = 0
    ACTIVATED = 1
    CLIPPED_GATE = 2
    TANH_GATE = 3
    GATE = 4
    FROZEN_GATE = 5
    NO_RULE = 6


@dataclass(slots=True)
class Note:
    cells: Tensor | None
    role: Role = Role.PLAIN
    cause: str = ""
    """The operation that froze the tensor."""
    origin: object = None
    """Shared by the elementwise functions of one tensor. Only a rule set with true activations keeps track of it."""


def note_of(value: object) -> Note | None:
    """None for a constant."""
    if not isinstance(value, Tensor):
        return None
    note = value.__dict__.get("_omenn")
    if note is None and value.grad_fn is not None:
        return Note(None)  # A view, taken before a signal was written into its base.
    return note


def is_signal(value: object) -> bool:
    note = note_of(value)
    return note is not None and note.role < Role.FROZEN_GATE


def mark(tensor: Tensor, cells: Tensor | None, role: Role = Role.PLAIN, cause: str = "") -> Tensor:
    tensor.__dict__["_omenn"] = Note(cells, role, cause)
    return tensor


def cells_of(value: object) -> Tensor | None:
    note = note_of(value)
    return note.cells if note else None


def role_of(value: object) -> Role:
    note = note_of(value)
    return note.role if note else Role.PLAIN


def depth_of(value: Tensor) -> int:
    """How many layers with weights lie between the input and this tensor. Only a rule for residual sums counts them."""
    return value.__dict__.get("_depth", 0)


def set_depth(value: object, depth: int) -> None:
    for tensor in tensors_in(value):
        tensor.__dict__["_depth"] = depth


def finest_cells(values: Iterable[Tensor], ndim: int) -> Tensor | None:
    finest = None
    for cells in map(cells_of, values):
        if cells is not None and cells.ndim <= ndim and (finest is None or cells.numel() > finest.numel()):
            finest = cells
    return None if finest is None else aligned(finest, ndim)


def tensors_in(value: object) -> list[Tensor]:
    if not isinstance(value, _CONTAINERS):
        return [value] if isinstance(value, Tensor) else []
    tensors = []
    # This runs several times for each of a model's operations, so it calls itself only where it must.
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, Tensor):
            tensors.append(item)
        elif isinstance(item, _CONTAINERS):
            tensors += tensors_in(item)
    return tensors


def map_tensors(function: Callable[[Tensor], Tensor], value: T) -> T:
    """The same lists, tuples and dicts, with each tensor changed."""
    return cast(T, _mapped(function, value))


def _mapped(function: Callable[[Tensor], Tensor], value: object) -> object:
    if isinstance(value, Tensor):
        return function(value)
    if type(value) is list or type(value) is tuple:
        return type(value)([_mapped(function, item) for item in value])
    return {key: _mapped(function, item) for key, item in value.items()} if type(value) is dict else value


class _StepContext(Protocol):
    """What autograd keeps from a step's forward pass for its backward pass."""

    pull: Pull
    saved_tensors: tuple[Tensor, ...]

    def save_for_backward(self, *tensors: Tensor) -> None: ...


class Step(torch.autograd.Function):
    """`value`, with `pull` as its linear map back to `source`.

    A tensor hook would not do: it is bypassed once a slice of a view is changed in place.
    """

    @staticmethod
    def forward(ctx: _StepContext, source: Tensor, value: Tensor, pull: Pull, *saved: Tensor) -> Tensor:
        ctx.pull = pull
        ctx.save_for_backward(*saved)
        return value.detach()

    @staticmethod
    def backward(ctx: _StepContext, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        return ctx.pull(gradient, *saved), None, None, *[None] * len(saved)


class Trace:
    """The state of one decomposition."""

    def __init__(self, grid: Grid, source: Tensor, rules: RuleSet) -> None:
        self.grid, self.source, self.rules = grid, source, rules
        self.ledger: dict[int, tuple[Tensor, Tensor]] = {}
        """For each set of cells, what constants have contributed there."""
        self.at_zero: dict[Hashable, tuple[Tensor | None, float]] = {}
        """Each activation's value and slope at zero."""
        self.start: Tensor | None = None
        self._cuts: list[Node] = []
        self._lifted: list[Node] = []
        self.cut_weights = [1.0]
        """Each cut's weight in the mean over cuts, the input's first. One that the signal can bypass has none."""

    def enter(self, signal: Tensor, offset: object, cells: Tensor | None) -> Tensor:
        """Record that `signal` includes the constant `offset`. Its share is reduced as the backward pass goes by."""
        is_zero = offset is None or (isinstance(offset, int | float) and offset == 0)
        if is_zero or not signal.numel() or not self.rules.conserves:
            return signal
        # A constant belongs to the sum of each cut before it.
        constant = torch.as_tensor(offset, dtype=signal.dtype, device=signal.device).detach()
        return Step.apply(signal, signal.detach(), self._recorder(signal, cells, slice(len(self._cuts) + 1)), constant)

    def cut(self, signal: Tensor, cells: Tensor | None) -> Tensor:
        """Record x * g here, should this turn out to be a cut."""
        number = len(self._cuts) + 1
        # The value is not saved through autograd, so that a block can be recomputed without its cuts.
        pull = partial(self._recorder(signal, cells, slice(number, number + 1)), constant=signal.detach().clone())
        result = Step.apply(signal, signal.detach(), pull)
        assert result.grad_fn is not None
        self._cuts.append(result.grad_fn)
        return result

    def is_cut(self, signal: Tensor) -> bool:
        return signal is self.start or signal.grad_fn in self._cuts[-1:]

    def settle_cuts(self, output: Tensor) -> None:
        valid = [True, *(bottlenecks(output, self._cuts, self._lifted) if self._cuts else ())]
        self.cut_weights = [is_valid / sum(valid) for is_valid in valid]
        self.start, self._cuts, self._lifted = None, [], []  # The graph refers to this trace, so this would be a cycle.

    def _recorder(self, signal: Tensor, cells: Tensor | None, cuts: slice) -> Callable[..., Tensor]:
        where = self._rows_only(signal) if cells is None else cells

        def pull(gradient: Tensor, constant: Tensor) -> Tensor:
            if weight := sum(self.cut_weights[cuts]):
                _, earlier = self.ledger.get(id(where), (where, 0))
                self.ledger[id(where)] = (where, weight * _share(gradient, constant, where.shape).double() + earlier)
            return gradient

        return pull

    def lift(self, constant: Tensor) -> Tensor:
        """A constant as a signal, for a buffer that signals are about to be written into."""
        signal = Step.apply(self.source, constant.clone(), lambda gradient: None)
        if self.start is not None:  # Otherwise this is a recomputation, whose graph is not used.
            self._lifted.append(signal.grad_fn)
        return self.enter(signal, constant.clone(), None) if constant.any() else signal

    def _rows_only(self, signal: Tensor) -> Tensor:
        """Without cells, the first axis is taken to run through the rows. The residual shows it if not."""
        count = signal.shape[0] if signal.ndim else 1
        rows = torch.arange(count, device=signal.device) * self.grid.rows // count
        shape = [count, *[1] * (signal.ndim - 1)][: signal.ndim]
        return self.grid.pack(rows, 0, self.grid.height, 0, self.grid.width).reshape(shape)


def _share(gradient: Tensor, constant: Tensor, shape: torch.Size) -> Tensor:
    """The sum of gradient x constant in each cell. A bias vector needs no product of the full size."""
    constant = aligned(constant, gradient.ndim)
    axes = [axis for axis, size in enumerate(constant.shape) if size > 1]
    if len(axes) == 1 and shape[axes[0]] == 1:
        axis, vector = axes[0], constant.flatten()
        if gradient.movedim(axis, -1).is_contiguous():
            return (gradient.movedim(axis, -1) @ vector).unsqueeze(axis).sum_to_size(shape)
        blocks = gradient.reshape(gradient.shape[:axis].numel(), len(vector), -1)
        summed = torch.bmm(vector.expand(len(blocks), 1, -1), blocks)
        return summed.reshape(*gradient.shape[:axis], 1, *gradient.shape[axis + 1 :]).sum_to_size(shape)
    # A mask's minus infinity meets a gradient of exactly zero.
    return (gradient * constant.nan_to_num(nan=float("nan"))).sum_to_size(shape)
