"""One forward and one backward pass that split a network's output into weight and bias parts.

A torch function mode sees each operation, so the model is left unchanged, and only one layer has code of its own. That
is transformers' delta attention, which is taken as one operation, so that no score depends on where its chunks of 64
tokens end. One forward and one backward pass give the weights. Each constant contributes its value times the gradient
where it enters: biases, norm shifts, position embeddings and the class token.

The residual is checked on every example. The tolerance, times max(1, |output|), is 1e-3 in float32 and 1e-6 in float64.
A miss in float32 is redone in float64, and a miss there is an error. Half-precision models are explained in float32;
`precision: model` keeps their own, and warns. An operation with no rule, active dropout and batch norm in training mode
are errors that name the cause.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from attriflow.errors import AttriflowError, require_type, suggest
from attriflow.methods.onepass.cells import Grid
from attriflow.methods.onepass.cuts import marking_blocks
from attriflow.methods.onepass.delta_rule import delta_attention_as_one_operation
from attriflow.methods.onepass.graph import foreign_function
from attriflow.methods.onepass.mode import Linearise, no_rule, require_signal
from attriflow.methods.onepass.recomputing import recomputing_blocks, refusing_changed_blocks
from attriflow.methods.onepass.rule_sets import OMENN, RuleSet
from attriflow.methods.onepass.trace import Step, Trace, is_signal, mark
from attriflow.methods.onepass.widening import keeping_weights_narrow
from attriflow.models.running.precision import without_autocast
from attriflow.models.running.runtime import full_precision

PRODUCTS = ("symmetric", "gate")
TOLERANCE = {torch.float64: 1e-6, torch.float32: 1e-3}
"""The largest residual allowed, relative to max(1, |output|)."""
Selector = Callable[[Tensor], Sequence[Tensor]]
"""From the logits (n, classes) to their weights (n, classes) in each explained output. Each takes a backward pass."""


class HasLogits(Protocol):
    """A model's output, as transformers wraps it."""

    @property
    def logits(self) -> Tensor: ...


Network = Callable[[Tensor], Tensor | HasLogits]


@dataclass
class Decomposition:
    """For each row, output = sum(weight) + bias + residual."""

    weight: Tensor
    """C_w * X, in the input's shape."""
    bias: Tensor
    """What the constants contribute to each row: measured, not inferred."""
    output: Tensor
    residual: Tensor
    """output - sum(weight) - bias, for each row."""


@dataclass
class Placed(Decomposition):
    """A decomposition whose biases are placed in the input."""

    logits: Tensor
    bias_map: Tensor
    """Biases with a position: (n, height, width) for images, (n, tokens, 1) for text."""
    bias_unplaced: Tensor
    cuts: Tensor
    """For each row, how many cuts the parts are a mean over. The input is one."""


@dataclass(frozen=True)
class Pass:
    """How one decomposition is made."""

    rules: RuleSet = OMENN
    axes: Sequence[int] = ()
    """The input's positions: tokens, or height and width."""
    blocks_of: torch.nn.Module | None = None
    """The model, if the parts are to be a mean over the cuts between its blocks."""
    recomputed: torch.nn.Module | None = None
    """The model, if its blocks are to run again in the backward pass, which saves keeping their insides."""
    baseline: Tensor | None = None
    """What is taken from the input before it multiplies its gradient. Only for rules that do not conserve."""
    summed_axis: int | None = None
    """An axis of the input whose weight parts are wanted only as their sum, such as an embedding's."""


def decompose(
    function: Network, tensor: Tensor, target: int | Sequence[int] | np.ndarray | Tensor, *, product: str = "symmetric"
) -> Decomposition:
    """OMENN for any torch callable that maps `tensor` to (n, classes); `target` is a class, or one for each row.

    Raises an AttriflowError that names the operation it has no rule for. Half precision is explained in float32.
    """
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point() or not tensor.ndim or not tensor.numel():
        raise AttriflowError(
            "decompose needs a floating-point tensor with one row an example. For text, pass embeddings."
        )
    if not callable(function):
        raise AttriflowError(f"decompose needs a torch module or a function, not a {type(function).__name__}.")
    require_type("product", product, str, "the name of a product rule")
    try:
        targets = torch.as_tensor(target).flatten()
    except (TypeError, ValueError, RuntimeError):
        raise AttriflowError(f"The target must be one class index, or one for each row, not {target!r}.") from None

    def select(logits: Tensor) -> list[Tensor]:
        classes = targets.to(logits.device)
        if classes.is_floating_point() or len(classes) not in (1, len(logits)):
            raise AttriflowError(f"The target must be one class index, or {len(logits)}, not {target!r}.")
        if classes.min() < 0 or classes.max() >= logits.shape[1]:
            raise AttriflowError(f"The target {target!r} is not among the classes 0 to {logits.shape[1] - 1}.")
        return [torch.nn.functional.one_hot(classes.long().expand(len(logits)), logits.shape[1])]

    if product not in PRODUCTS:
        raise AttriflowError(f"Unknown product rule '{product}'. {suggest(product, PRODUCTS)}")
    with without_autocast(function, tensor.dtype) if isinstance(function, torch.nn.Module) else nullcontext():
        (placed,) = decompose_checked(lambda dtype: function, tensor, select, Pass(replace(OMENN, product=product)))
    return Decomposition(placed.weight, placed.bias, placed.output, placed.residual)


def decompose_checked(
    prepare: Callable[[torch.dtype], Network],
    tensor: Tensor,
    select: Selector,
    how: Pass,
    *,
    keep_half: bool = False,
    redo: Callable[[int], list[Placed]] | None = None,
) -> list[Placed]:
    """Decompose, and redo in float64 what misses the tolerance: the whole batch, or each row through `redo`.

    `prepare` gives the function for a precision.
    """
    dtype = tensor.dtype if tensor.dtype in TOLERANCE or keep_half else torch.float32
    results = decompose_once(prepare(dtype), tensor, select, how, dtype)
    if not how.rules.conserves:
        return results
    if dtype not in TOLERANCE:
        worst = float(_residuals(results).max())
        if not math.isfinite(worst):
            raise AttriflowError(f"OMENN overflows in {dtype}. Leave its option 'precision' at 'full'.")
        warnings.warn(f"OMENN is not exact in {dtype}: the residual reaches {worst:.3g}.", stacklevel=2)
        return results
    missed = _missed(results, dtype)
    if missed and dtype != torch.float64:
        if redo is None:
            results = decompose_once(prepare(torch.float64), tensor, select, how, torch.float64)
        else:
            for row in missed:
                # The row may have fewer outputs than its batch.
                for result, redone in zip(results, redo(row), strict=False):
                    _replace_row(result, row, redone)
        missed = [row for row in _missed(results, torch.float64) if redo is None or row in missed]
    if missed:
        raise AttriflowError(
            f"OMENN's parts miss the output of row {missed[0]} by {float(_residuals(results)[missed[0]]):.3g}, even in "
            "float64. The model is not finite there, mixes its rows, or uses a custom autograd function or TorchScript."
        )
    return results


def _residuals(results: list[Placed]) -> Tensor:
    """Each row's largest, in size."""
    return torch.stack([result.residual.abs() for result in results]).amax(0)


def _missed(results: list[Placed], dtype: torch.dtype) -> list[int]:
    within = [one.residual.abs() <= TOLERANCE[dtype] * one.output.abs().clamp(min=1) for one in results]
    return (~torch.stack(within).all(0)).nonzero().flatten().tolist()


def _replace_row(result: Placed, row: int, redone: Placed) -> None:
    for field in fields(result):
        new = getattr(redone, field.name)[0]
        whole = getattr(result, field.name).to(new.dtype)
        whole[row] = 0
        whole[(row, *map(slice, new.shape))] = new
        setattr(result, field.name, whole)


def decompose_once(
    function: Network,
    tensor: Tensor,
    select: Selector,
    how: Pass,
    dtype: torch.dtype,
) -> list[Placed]:
    axes, widens = how.axes, dtype != tensor.dtype or dtype == torch.float64
    height, width, *_ = (*(tensor.shape[axis] for axis in axes), 1, 1)
    grid = Grid(len(tensor), height, width, tensor.device)
    with torch.inference_mode(False), torch.enable_grad(), full_precision(), delta_attention_as_one_operation():
        source = tensor.detach().to(dtype, copy=True).requires_grad_()
        trace = Trace(grid, source, how.rules)
        trace.start = mark(source.clone(), grid.of_input(source.ndim, axes))
        rules = partial(Linearise, trace, dtype if widens else None)
        with ExitStack() as stack:
            if widens:
                stack.enter_context(keeping_weights_narrow())
            if how.blocks_of is not None:
                stack.enter_context(marking_blocks(how.blocks_of))
            if how.recomputed is not None:
                stack.enter_context(recomputing_blocks(how.recomputed, rules))
            stack.enter_context(rules())
            returned = function(trace.start)
        logits = getattr(returned, "logits", returned)
        if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != len(tensor):
            given = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise AttriflowError(f"The function must return a tensor shaped ({len(tensor)}, classes), not {given}.")
        require_signal(logits, trace)
        if not how.rules.conserves and (name := foreign_function(logits, Step)):
            raise no_rule(name, trace)  # No residual would show it.
        if not is_signal(logits):
            logits = trace.lift(logits.detach())
        trace.settle_cuts(logits)
        outputs = select(logits.detach())
        return [
            _backward(trace, logits, weights.to(logits.dtype), how, is_last=number == len(outputs))
            for number, weights in enumerate(outputs, 1)
        ]


def _backward(trace: Trace, logits: Tensor, weights: Tensor, how: Pass, is_last: bool) -> Placed:
    """The parts of one explained output."""
    source, axes = trace.source, how.axes
    with refusing_changed_blocks(how.recomputed is not None):
        (gradient,) = torch.autograd.grad(logits, source, weights, retain_graph=not is_last, materialize_grads=True)
    change = source.detach() if how.baseline is None else source.detach() - how.baseline
    weight, logits = gradient * change * trace.cut_weights[0], logits.detach()
    if how.summed_axis is not None:
        weight = weight.sum(how.summed_axis, dtype=torch.float64)
    bias_map, unplaced = _place(trace, spread_boxes=len(axes) == 2, spread_whole=how.blocks_of is None)
    output, bias = (logits.double() * weights).sum(1), bias_map.sum((1, 2)) + unplaced
    residual = output - weight.reshape(len(weight), -1).sum(1, dtype=torch.float64) - bias
    cuts = torch.full([len(weight)], sum(map(bool, trace.cut_weights)))
    return Placed(weight, bias, output, residual, logits, bias_map, unplaced, cuts)


def _place(trace: Trace, spread_boxes: bool, spread_whole: bool) -> tuple[Tensor, Tensor]:
    grid = trace.grid
    bias_map = torch.zeros(grid.rows, grid.height, grid.width, dtype=torch.float64, device=grid.device)
    unplaced = bias_map.new_zeros(grid.rows)
    if not trace.ledger:
        return bias_map, unplaced
    entries = trace.ledger.values()
    cells, amounts = (torch.cat([entry[part].flatten() for entry in entries]) for part in (0, 1))
    # With a single cell a row, as in a head, there is no position left to speak of.
    placed = torch.cat(
        [torch.full_like(where.flatten(), where.numel() > grid.rows, dtype=torch.bool) for where, _ in entries]
    )
    row, top, bottom, left, right = grid.unpack(cells)
    if not spread_boxes:
        placed &= bottom - top == 1
    if not spread_whole:  # A class token stands for the whole picture.
        placed &= (bottom - top) * (right - left) < max(grid.height * grid.width, 2)
    trace.ledger.clear()
    return grid.spread(cells[placed], amounts[placed]), unplaced.index_add_(0, row[~placed], amounts[~placed])
