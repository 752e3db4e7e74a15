"""What the engine notes about each tensor during a forward pass, and its record of what the constants contribute.

- A *constant* does not depend on the input. As a factor it scales a signal. Added to a signal, it is a bias.
- A *signal* is affine in the input, once the gates are held fixed, and its autograd graph is that affine form. Two
  signals in a product share the gradient equally.
- A *gate* comes from a sigmoid, tanh, exp or softmax, or is a norm or a divisor. In a product it is held fixed.
- A *frozen* tensor depends on the input but has no affine form, so it is detached. It is either a frozen gate, which
  may multiply a signal, or the result of an operation without a rule. If it reaches the output, that is an error.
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
Pullback = Callable[..., Tensor | None]
"""A backward function: from the gradient of an operation's result, and any saved tensors, to that of its input."""
_CONTAINERS = (list, tuple, dict)


class Role(IntEnum):
    """The kind of operation that an input-dependent tensor came from, which decides its gradient in a product.

    Of two factors with different roles, the higher one is held fixed if it is a gate. A tensor with a role below
    `FROZEN_GATE` still passes a gradient in other operations, such as sums. From that role on, it is detached.
    """

    PLAIN = 0
    ACTIVATED = 1
    """The result of an activation such as ReLU or SiLU. It is held fixed only under the option `product: gate`."""
    CLIPPED_GATE = 2
    """A value clipped to the range 0 to 6, as in a hard swish."""
    TANH_GATE = 3
    GATE = 4
    """The result of a sigmoid, an error function or an exponential."""
    FROZEN_GATE = 5
    """A tensor that is always held fixed, such as a norm or attention's weights in OMENN. It may only be a factor."""
    NO_RULE = 6
    """The result of an operation that has no rule, or anything computed from such a result."""


@dataclass(slots=True)
class Note:
    """The tag that `mark` attaches to a tensor that depends on the model's input: where and how the tensor arose."""

    cells: Tensor | None
    """The pixels or tokens that each entry stands for, if they are known."""
    role: Role = Role.PLAIN
    cause: str = ""
    """For a detached tensor, the operation that detached it. An error names it if the tensor reaches the output."""
    origin: object = None
    """A marker that all elementwise functions of one tensor share. Only a rule set with `true_activations` sets it."""


def note_of(value: object) -> Note | None:
    """The `Note` that tags a tensor as depending on the model's input. None for a constant, or for a non-tensor."""
    if not isinstance(value, Tensor):
        return None
    note = value.__dict__.get("_omenn")
    if note is None and value.grad_fn is not None:
        return Note(None)  # A view, taken before a signal was written into its base.
    return note


def is_signal(value: object) -> bool:
    """Whether the value is a tensor that depends on the input and passes a gradient back to it."""
    note = note_of(value)
    return note is not None and note.role < Role.FROZEN_GATE


def mark(tensor: Tensor, cells: Tensor | None, role: Role = Role.PLAIN, cause: str = "") -> Tensor:
    """Attach a `Note` to a tensor that depends on the input, and return the tensor."""
    tensor.__dict__["_omenn"] = Note(cells, role, cause)
    return tensor


def cells_of(value: object) -> Tensor | None:
    note = note_of(value)
    return note.cells if note else None


def role_of(value: object) -> Role:
    note = note_of(value)
    return note.role if note else Role.PLAIN


def depth_of(value: Tensor) -> int:
    """How many layers with weights lie between the input and this tensor. Without a `residual_gamma`, it is 0."""
    return value.__dict__.get("_depth", 0)


def set_depth(value: object, depth: int) -> None:
    for tensor in tensors_in(value):
        tensor.__dict__["_depth"] = depth


def finest_cells(values: Iterable[Tensor], ndim: int) -> Tensor | None:
    """The cells (the input region behind each entry) of whichever of these tensors tells the most positions apart.

    They are given `ndim` axes. The result is None if no tensor's regions are known.
    """
    finest = None
    for cells in map(cells_of, values):
        if cells is not None and cells.ndim <= ndim and (finest is None or cells.numel() > finest.numel()):
            finest = cells
    return None if finest is None else aligned(finest, ndim)


def tensors_in(value: object) -> list[Tensor]:
    """All the tensors in a value, which may be a tensor or nested lists, tuples and dicts."""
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
    """A copy of nested lists, tuples and dicts, with `function` applied to each tensor in them."""
    return cast(T, _mapped(function, value))


def _mapped(function: Callable[[Tensor], Tensor], value: object) -> object:
    if isinstance(value, Tensor):
        return function(value)
    if type(value) is list or type(value) is tuple:
        return type(value)([_mapped(function, item) for item in value])
    return {key: _mapped(function, item) for key, item in value.items()} if type(value) is dict else value


class _GradientContext(Protocol):
    """What autograd keeps from the forward pass of a `CustomGradient` for its backward pass."""

    pullback: Pullback
    saved_tensors: tuple[Tensor, ...]

    def save_for_backward(self, *tensors: Tensor) -> None: ...


class CustomGradient(torch.autograd.Function):
    """`apply(source, value, pullback, *saved)` gives `value`, whose gradient goes back to `source` through `pullback`.

    A tensor hook would not do: it is bypassed once a slice of a view is changed in place.
    """

    @staticmethod
    def forward(ctx: _GradientContext, source: Tensor, value: Tensor, pullback: Pullback, *saved: Tensor) -> Tensor:
        ctx.pullback = pullback
        ctx.save_for_backward(*saved)
        return value.detach()

    @staticmethod
    def backward(ctx: _GradientContext, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        return ctx.pullback(gradient, *saved), None, None, *[None] * len(saved)


class Trace:
    """The state of one decomposition: its input (`source`), its rules, and what the constants have contributed.

    A *cut* is a tensor on every path from the input to the output. The input is one, and a block's input may be one.
    """

    def __init__(self, grid: Grid, source: Tensor, rules: RuleSet) -> None:
        self.grid, self.source, self.rules = grid, source, rules
        self.ledger: dict[int, tuple[Tensor, Tensor]] = {}
        """What the biases have contributed to the output so far in this backward pass, by region of the input.

        Each value is a tensor of cells (codes for regions) and the amount for each. Its key is that tensor's `id`.
        """
        self.at_zero: dict[Hashable, tuple[Tensor | None, float]] = {}
        """Each activation function's value and slope at zero, which are computed once a pass."""
        self.start: Tensor | None = None
        """The copy of the input that the model is given. It is None once the forward pass is over."""
        self._cuts: list[Node] = []
        self._constant_signals: list[Node] = []
        self.cut_weights = [1.0]
        """The weights with which the decompositions at the model's input (first) and at blocks' inputs are averaged.

        A block's input has weight 0 if some path to the output bypasses it.
        """

    def record_bias(self, signal: Tensor, offset: object, cells: Tensor | None) -> Tensor:
        """Return `signal`, a tensor that includes the constant term `offset`.

        If `rules.conserves`, the backward pass then credits offset x gradient to the input regions in `cells`.
        """
        is_zero = offset is None or (isinstance(offset, int | float) and offset == 0)
        if is_zero or not signal.numel() or not self.rules.conserves:
            return signal
        # A constant belongs to the sum of each cut before it.
        constant = torch.as_tensor(offset, dtype=signal.dtype, device=signal.device).detach()
        return CustomGradient.apply(
            signal, signal.detach(), self._recorder(signal, cells, slice(len(self._cuts) + 1)), constant
        )

    def record_cut(self, signal: Tensor, cells: Tensor | None) -> Tensor:
        """Return `signal`, a block's input, and have the backward pass record its value times its gradient.

        That counts only if `weigh_cuts` finds that no path to the output bypasses this tensor.
        """
        number = len(self._cuts) + 1
        # The value is not saved through autograd, so that a block can be recomputed without its cuts.
        pullback = partial(self._recorder(signal, cells, slice(number, number + 1)), constant=signal.detach().clone())
        result = CustomGradient.apply(signal, signal.detach(), pullback)
        assert result.grad_fn is not None
        self._cuts.append(result.grad_fn)
        return result

    def is_cut(self, signal: Tensor) -> bool:
        """Whether this tensor is the model's input or the latest result of `record_cut`, and so is recorded already."""
        return signal is self.start or signal.grad_fn in self._cuts[-1:]

    def weigh_cuts(self, output: Tensor) -> None:
        """After the forward pass, set `cut_weights`: equal for the input and each block input that no path bypasses."""
        valid = [True, *(bottlenecks(output, self._cuts, self._constant_signals) if self._cuts else ())]
        self.cut_weights = [is_valid / sum(valid) for is_valid in valid]
        # The graph refers to this trace, so keeping any of its nodes would make a reference cycle.
        self.start = None
        self._cuts = []
        self._constant_signals = []

    def _recorder(self, signal: Tensor, cells: Tensor | None, cuts: slice) -> Callable[..., Tensor]:
        """Return a backward function that passes the gradient unchanged, and adds constant x gradient to `ledger`.

        The amount is multiplied by the sum of `cut_weights[cuts]`.
        """
        known_cells = self._whole_row_cells(signal) if cells is None else cells

        def pullback(gradient: Tensor, constant: Tensor) -> Tensor:
            if weight := sum(self.cut_weights[cuts]):
                _, earlier = self.ledger.get(id(known_cells), (known_cells, 0))
                share = _share(gradient, constant, known_cells.shape).double()
                self.ledger[id(known_cells)] = (known_cells, weight * share + earlier)
            return gradient

        return pullback

    def constant_as_signal(self, constant: Tensor) -> Tensor:
        """Attach a constant to autograd's graph, so that its whole value counts as a bias. The input gets no gradient.

        It is for a buffer that input-dependent values are about to be written into, and for logits that are constant.
        """
        signal = CustomGradient.apply(self.source, constant.clone(), lambda gradient: None)
        if self.start is not None:  # Otherwise this is a recomputation, whose graph is not used.
            self._constant_signals.append(signal.grad_fn)
        return self.record_bias(signal, constant.clone(), None) if constant.any() else signal

    def _whole_row_cells(self, signal: Tensor) -> Tensor:
        """Fallback cells (the input region behind each entry), in which each entry stands for its row's whole input.

        The first axis is taken to run through the rows of the batch. If it does not, the parts will miss the output.
        """
        count = signal.shape[0] if signal.ndim else 1
        rows = torch.arange(count, device=signal.device) * self.grid.rows // count
        shape = [count, *[1] * (signal.ndim - 1)][: signal.ndim]
        return self.grid.pack(rows, 0, self.grid.height, 0, self.grid.width).reshape(shape)


def _share(gradient: Tensor, constant: Tensor, shape: torch.Size) -> Tensor:
    """Return gradient x constant, summed down to `shape`. For a bias vector, the full-size product is never built."""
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
