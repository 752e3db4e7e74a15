"""One forward and one backward pass that split a network's output into what its input and its constants contribute.

The input's *weight part* is the input times a modified gradient. In the *bias part*, each constant contributes its
value times the gradient where it enters: biases, norm shifts, position embeddings and the class token.

A torch function mode sees each operation, so the model is left unchanged, and only one layer has code of its own. That
is transformers' delta attention, which is taken as one operation, so that no score depends on where its chunks of 64
tokens end.

The *residual* is the output minus both parts. Under OMENN's rules it is checked on every example. The tolerance, times
max(1, |output|), is 1e-3 in float32 and 1e-6 in float64. A miss in float32 is redone in float64, and a miss there is an
error. Half-precision models are explained in float32; `precision: model` keeps their own, and warns. An operation with
no rule, active dropout and batch norm in training mode are errors that name the cause.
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

from attriflow.errors import AttriflowError, AttriflowWarning, NotFiniteError, require_type, suggest
from attriflow.methods.onepass.blocks import marking_blocks, recomputing_blocks, refusing_changed_blocks
from attriflow.methods.onepass.cells import Grid
from attriflow.methods.onepass.dispatch import RuleDispatch, no_rule_error, refuse_frozen_output
from attriflow.methods.onepass.graph import foreign_function
from attriflow.methods.onepass.rule_sets import OMENN, RuleSet
from attriflow.methods.onepass.rules_attention import delta_attention_as_one_operation
from attriflow.methods.onepass.trace import CustomGradient, Trace, is_signal, mark
from attriflow.methods.onepass.widening import keeping_weights_narrow
from attriflow.models.running.linear import FusedLinear
from attriflow.models.running.precision import without_autocast
from attriflow.models.running.runtime import full_precision

PRODUCTS = ("symmetric", "gate")
TOLERANCE = {torch.float64: 1e-6, torch.float32: 1e-3}
"""For each precision, how far the sum of all contributions may miss the output, relative to max(1, |output|)."""
Selector = Callable[[Tensor], Sequence[Tensor]]
"""A function that defines the explained outputs, given the logits (n, classes). For each output, it returns the weights
(n, classes) that the logits have in it. Each output takes one backward pass."""


class HasLogits(Protocol):
    """A model's output, as transformers wraps it."""

    @property
    def logits(self) -> Tensor: ...


Network = Callable[[Tensor], Tensor | HasLogits]


@dataclass
class Decomposition:
    """A network's output, split into parts. For each of the n rows, output = sum(weight) + bias + residual."""

    weight: Tensor
    """What each entry of the input contributes, in the input's shape: the entry times its gradient under the rules."""
    bias: Tensor
    """What the network's constants contribute, shaped (n,). It is measured, and not inferred from the output."""
    output: Tensor
    """The explained output, shaped (n,)."""
    residual: Tensor
    """output - sum(weight) - bias, shaped (n,). Under OMENN's rules it is zero but for rounding."""


@dataclass
class PlacedDecomposition(Decomposition):
    """A decomposition that also says to which pixels or tokens the contributions of the network's biases belong."""

    logits: Tensor
    bias_map: Tensor
    """What the constants contribute at each position: (n, height, width) for images, (n, tokens, 1) for text."""
    bias_unplaced: Tensor
    """What the constants contribute at no particular pixel or token, as the bias of the model's head does: (n,)."""
    cuts: Tensor
    """For each row, how many decompositions were averaged: one at the model's input, and any at blocks' inputs."""


@dataclass(frozen=True)
class PassSettings:
    """The settings of one forward and backward pass."""

    rules: RuleSet = OMENN
    axes: Sequence[int] = ()
    """The axes of the input that hold its positions: that of the tokens, or those of height and width."""
    blocks_of: torch.nn.Module | None = None
    """The model, to average the decompositions at its input and at its blocks' inputs. None uses its input only."""
    recomputed: torch.nn.Module | None = None
    """The model, if its blocks are to run again in the backward pass, so that their activations are not kept."""
    baseline: Tensor | None = None
    """What is subtracted from the input before it multiplies its gradient.

    It is only for methods whose scores need not sum to the output, such as GIM.
    """
    summed_axis: int | None = None
    """An axis of the input over which input x gradient is summed, such as that of the embedding's dimensions."""


def decompose(
    function: Network, tensor: Tensor, target: int | Sequence[int] | np.ndarray | Tensor, *, product: str = "symmetric"
) -> Decomposition:
    """Split a network's output exactly into what each entry of its input contributes, and what its constants do.

    This is OMENN for any torch module or function, with no model loader and no pooling to words or pixels. Half
    precision is explained in float32. If the parts miss the output in float32, they are computed again in float64.

    Args:
        function: Maps `tensor` to logits shaped (n, classes), or to an object that has them as `logits`. A module must
            be in evaluation mode.
        tensor: The floating-point input, with one of its n rows for each example. For text, pass the embeddings.
        target: The index of the class whose logit is explained, or one index for each row.
        product: The rule for a product of two factors that both depend on the input, as in SwiGLU. `symmetric` gives
            half to each factor. `gate` holds the activated factor fixed.

    Returns:
        A `Decomposition`, whose `weight` has the input's shape, and whose `bias`, `output` and `residual` have one
            entry for each row. In each row, output = sum(weight) + bias + residual.

    Raises:
        AttriflowError: If an argument is wrong, the network is in training mode, or the parts miss the output even in
            float64. Also if the network uses an operation that has no rule, which the message names.

    Example:
        >>> network = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.GELU(), torch.nn.Linear(8, 2))
        >>> parts = attriflow.decompose(network, torch.randn(3, 4), target=1)
        >>> torch.allclose(parts.weight.sum(1) + parts.bias, parts.output, atol=1e-5)
        True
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
        (placed,) = decompose_checked(
            lambda dtype: function, tensor, select, PassSettings(replace(OMENN, product=product))
        )
    return Decomposition(placed.weight, placed.bias, placed.output, placed.residual)


def decompose_checked(
    prepare: Callable[[torch.dtype], Network],
    tensor: Tensor,
    select: Selector,
    settings: PassSettings,
    *,
    keep_half: bool = False,
    redo: Callable[[int], list[PlacedDecomposition]] | None = None,
) -> list[PlacedDecomposition]:
    """Decompose each output that `select` defines. If `settings.rules.conserves`, check that the parts sum to it.

    After a miss beyond `TOLERANCE`, the whole batch is decomposed again in float64, or with `redo` only each row that
    missed. A miss in float64 is an error. `prepare` gives the network for a precision. Half precision is widened to
    float32, unless `keep_half` is set, in which case the check only warns.
    """
    dtype = tensor.dtype if tensor.dtype in TOLERANCE or keep_half else torch.float32
    results = decompose_once(prepare(dtype), tensor, select, settings, dtype)
    if not settings.rules.conserves:
        return results
    if dtype not in TOLERANCE:
        worst = float(_largest_residuals(results).max())
        if not math.isfinite(worst):
            raise NotFiniteError(f"OMENN overflows in {dtype}. Leave its option 'precision' at 'full'.")
        message = f"OMENN is not exact in {dtype}: the residual reaches {worst:.3g}."
        warnings.warn(message, AttriflowWarning, stacklevel=2)
        return results
    missed = _rows_beyond_tolerance(results, dtype)
    if missed and dtype != torch.float64:
        if redo is None:
            results = decompose_once(prepare(torch.float64), tensor, select, settings, torch.float64)
        else:
            for row in missed:
                # The row may have fewer outputs than its batch.
                for result, redone in zip(results, redo(row), strict=False):
                    _replace_row(result, row, redone)
        missed = [row for row in _rows_beyond_tolerance(results, torch.float64) if redo is None or row in missed]
    if missed:
        residual = float(_largest_residuals(results)[missed[0]])
        error = AttriflowError if math.isfinite(residual) else NotFiniteError
        raise error(
            f"OMENN's parts miss the output of row {missed[0]} by {residual:.3g}, even in "
            "float64. The model is not finite there, mixes its rows, or uses a custom autograd function or TorchScript."
        )
    return results


def _largest_residuals(results: list[PlacedDecomposition]) -> Tensor:
    """For each row, the largest absolute residual among its explained outputs."""
    return torch.stack([result.residual.abs() for result in results]).amax(0)


def _rows_beyond_tolerance(results: list[PlacedDecomposition], dtype: torch.dtype) -> list[int]:
    """The rows in which some output's residual is beyond the tolerance of this precision."""
    within = [result.residual.abs() <= TOLERANCE[dtype] * result.output.abs().clamp(min=1) for result in results]
    return (~torch.stack(within).all(0)).nonzero().flatten().tolist()


def _replace_row(result: PlacedDecomposition, row: int, redone: PlacedDecomposition) -> None:
    """Overwrite one row of a batch's `result` with `redone`, the result of running that row alone.

    `redone` may have less padding and a wider dtype.
    """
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
    settings: PassSettings,
    dtype: torch.dtype,
) -> list[PlacedDecomposition]:
    """Run the network once in `dtype` under the rules, and decompose each output that `select` defines.

    The residuals are not checked.
    """
    axes = settings.axes
    widens = dtype != tensor.dtype or dtype == torch.float64
    height, width, *_ = (*(tensor.shape[axis] for axis in axes), 1, 1)
    grid = Grid(len(tensor), height, width, tensor.device)
    with torch.inference_mode(False), torch.enable_grad(), full_precision(), delta_attention_as_one_operation():
        source = tensor.detach().to(dtype, copy=True).requires_grad_()
        trace = Trace(grid, source, settings.rules)
        trace.start = mark(source.clone(), grid.input_cells(source.ndim, axes))
        dispatch_to_rules = partial(RuleDispatch, trace, dtype if widens else None)
        with ExitStack() as stack:
            if widens:
                stack.enter_context(keeping_weights_narrow())
            if settings.blocks_of is not None:
                stack.enter_context(marking_blocks(settings.blocks_of))
            if settings.recomputed is not None:
                stack.enter_context(recomputing_blocks(settings.recomputed, dispatch_to_rules))
            stack.enter_context(dispatch_to_rules())
            returned = function(trace.start)
        logits = getattr(returned, "logits", returned)
        if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != len(tensor):
            actual = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise AttriflowError(f"The function must return a tensor shaped ({len(tensor)}, classes), not {actual}.")
        refuse_frozen_output(logits, trace)
        if not settings.rules.conserves and (name := foreign_function(logits, (CustomGradient, FusedLinear))):
            raise no_rule_error(name, trace)  # No residual would show it.
        if not is_signal(logits):
            logits = trace.constant_as_signal(logits.detach())
        trace.weigh_cuts(logits)
        outputs = select(logits.detach())
        return [
            _backward(trace, logits, weights.to(logits.dtype), settings, is_last=number == len(outputs))
            for number, weights in enumerate(outputs, 1)
        ]


def _backward(
    trace: Trace, logits: Tensor, weights: Tensor, settings: PassSettings, is_last: bool
) -> PlacedDecomposition:
    """Run the backward pass for one explained output, which is the sum of the logits times `weights`."""
    source, axes = trace.source, settings.axes
    with refusing_changed_blocks(settings.recomputed is not None):
        (gradient,) = torch.autograd.grad(logits, source, weights, retain_graph=not is_last, materialize_grads=True)
    change = source.detach() if settings.baseline is None else source.detach() - settings.baseline
    weight = gradient * change * trace.cut_weights[0]
    logits = logits.detach()
    if settings.summed_axis is not None:
        weight = weight.sum(settings.summed_axis, dtype=torch.float64)
    bias_map, unplaced = _place_biases(trace, spread_boxes=len(axes) == 2, spread_whole=settings.blocks_of is None)
    output = (logits.double() * weights).sum(1)
    bias = bias_map.sum((1, 2)) + unplaced
    residual = output - weight.reshape(len(weight), -1).sum(1, dtype=torch.float64) - bias
    cuts = torch.full([len(weight)], sum(map(bool, trace.cut_weights)))
    return PlacedDecomposition(weight, bias, output, residual, logits, bias_map, unplaced, cuts)


def _place_biases(trace: Trace, spread_boxes: bool, spread_whole: bool) -> tuple[Tensor, Tensor]:
    """Turn the biases' contributions in `trace.ledger` into a map (rows, height, width), and clear the ledger.

    Also return each row's sum of the contributions that have no position. Without `spread_boxes`, a contribution has a
    position only if it belongs to a single token. Without `spread_whole`, one that belongs to the whole input has none.
    """
    grid = trace.grid
    bias_map = torch.zeros(grid.rows, grid.height, grid.width, dtype=torch.float64, device=grid.device)
    unplaced = bias_map.new_zeros(grid.rows)
    if not trace.ledger:
        return bias_map, unplaced
    entries = trace.ledger.values()
    cells = torch.cat([entry_cells.flatten() for entry_cells, _ in entries])
    amounts = torch.cat([entry_amounts.flatten() for _, entry_amounts in entries])
    # With a single cell a row, as in a head, there is no position left to speak of.
    placed = torch.cat(
        [
            torch.full_like(entry_cells.flatten(), entry_cells.numel() > grid.rows, dtype=torch.bool)
            for entry_cells, _ in entries
        ]
    )
    row, top, bottom, left, right = grid.unpack(cells)
    if not spread_boxes:
        placed &= bottom - top == 1
    if not spread_whole:  # A class token stands for the whole picture.
        placed &= (bottom - top) * (right - left) < max(grid.height * grid.width, 2)
    trace.ledger.clear()
    return grid.spread(cells[placed], amounts[placed]), unplaced.index_add_(0, row[~placed], amounts[~placed])
