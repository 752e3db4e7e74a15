"""Rules for operations that move, select, join or reduce entries. Most are linear, and keep autograd's gradient.

So these rules mainly work out a result's *cells*: the region of the input that each entry stands for. A bias that is
added later is credited to that region. Each such placement is our own choice.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import torch
from torch import Tensor

from attriflow.methods.onepass import cells as geometry
from attriflow.methods.onepass.call import Call, rule
from attriflow.methods.onepass.rules_elementwise import activation, broadcast_affine
from attriflow.methods.onepass.trace import Role, cells_of, is_signal, mark, note_of, role_of, tensors_in

T = TypeVar("T")


def _marked_like(result: Tensor, source: Tensor, cells: Tensor | None) -> Tensor:
    """Tag `result` with `cells` (the input region behind each entry), and with the `Role` and `cause` of `source`.

    The result stays untagged if `source` is a constant, or if the result is not floating-point.
    """
    note = note_of(source)
    # Without a note, only the shape or type came from the input, as in `constant.expand_as(signal)`.
    return mark(result, cells, note.role, note.cause) if note and result.is_floating_point() else result


def _cached_cells(call: Call, cells: Tensor, compute: Callable[[], T]) -> T:
    """Return `compute()`, which applies the call to `cells`, the input regions behind its first argument's entries.

    The result is cached if the other arguments hold no tensor and `repr` shows them in full.
    """
    if len(call.tensors) > 1:
        return compute()
    arguments = repr((call.args[1:], call.kwargs))
    if "..." in arguments:
        return compute()
    return call.trace.grid.cached((call.name, call.input.shape, arguments), [cells], compute)


@rule("clone contiguous to type type_as float double half bfloat16 cpu cuda positive requires_grad_")
def copy_or_cast(call: Call) -> Tensor:
    """The rule for a copy or a cast: the gradient passes unchanged, and the result is tagged as its argument is."""
    result: object = call.run()  # `type()` without an argument names the type.
    return (
        _marked_like(result, call.input, cells_of(call.input)) if isinstance(result, Tensor) else cast(Tensor, result)
    )


@rule("view reshape flatten unflatten squeeze unsqueeze view_as reshape_as ravel")
def reshape(call: Call) -> Tensor:
    """The rule for a reshape: the true gradient. Each entry still stands for the same pixels or tokens."""
    x, result = call.input, call.run()
    if (cells := cells_of(x)) is None:
        return _marked_like(result, x, None)
    shapes = (x.shape, result.shape)
    return _marked_like(result, x, call.trace.grid.cached(shapes, [cells], lambda: geometry.reshaped(cells, *shapes)))


@rule("permute transpose t T mT swapaxes swapdims movedim moveaxis")
def reorder(call: Call) -> Tensor:
    """The rule for a permutation of axes: the true gradient. Each entry still stands for the same pixels or tokens."""
    cells = cells_of(call.input)
    return _marked_like(
        call.run(), call.input, None if cells is None else _cached_cells(call, cells, lambda: call.run_on(cells))
    )


@rule("expand expand_as broadcast_to")
def expand(call: Call) -> Tensor:
    """The rule for `expand`: the gradients of an entry's copies add up. All stand for that entry's pixels or tokens."""
    result, cells = call.run(), cells_of(call.input)
    return _marked_like(result, call.input, None if cells is None else geometry.aligned(cells, result.ndim))


@rule(
    "getitem split split_with_sizes tensor_split chunk unbind narrow select index_select gather take_along_dim roll "
    "flip rot90 repeat tile repeat_interleave diagonal masked_select pixel_shuffle pixel_unshuffle channel_shuffle"
)
def move(call: Call) -> Tensor:
    """The rule for indexing, splitting and the like, with the indices held fixed.

    Each entry still stands for the same pixels or tokens in its new place.
    """
    x, result, cells = call.input, call.run(), cells_of(call.input)
    moved = None if cells is None else _cached_cells(call, cells, lambda: geometry.moved(cells, x.shape, call.run_on))
    for index, part in enumerate(tensors_in(result)):
        _marked_like(part, x, moved[index] if moved else None)
    return result


@rule("unfold")
def unfold(call: Call) -> Tensor:
    """The rule for sliding windows: each copy of an entry stands for that entry's pixels or tokens.

    Padding stands for the whole input.
    """
    if call.func is Tensor.unfold:
        return move(call)
    result, cells = call.run(), cells_of(call.input)
    if cells is not None:
        # The image version takes floats only, and pads with zeros; doubles hold the packed cells exactly.
        shifted = call.run_on((cells + 1).double().expand(call.input.shape)).long() - 1
        cells = geometry.compact(call.trace.grid.place_constants(shifted))
    return _marked_like(result, call.input, cells)


@rule("cat concat concatenate stack")
def join(call: Call) -> Tensor:
    """The rule for `cat` and `stack`: each part gets its slice of the gradient.

    A constant part, such as a class token, contributes its value times its gradient, to no particular pixel or token.
    """
    result = call.run()
    axis = call.option(1, "dim", cast(int, call.kwargs.get("axis", 0))) % result.ndim
    parts = [part for part in call.tensors if part.numel()]
    cells = _joined_cells(call, parts, result, axis)
    signals = list(map(is_signal, parts))
    if not any(signals):
        return _marked_like(result, call.dependent[0], cells)
    offset = None if all(signals) else call.offset()
    return mark(call.trace.record_bias(result, offset, cells), cells, min(map(role_of, parts)))


def _joined_cells(call: Call, parts: list[Tensor], result: Tensor, axis: int) -> Tensor | None:
    """The cells (the input region behind each entry) of a concatenation or a stack.

    The result is None if the regions of an input-dependent part are not known.
    """
    if any(cells_of(part) is None for part in parts if note_of(part)):
        return None
    is_stack = call.name == "stack"
    grid = call.trace.grid
    by_part = list(map(cells_of, parts))
    lengths = tuple(1 if is_stack else part.shape[axis] for part in parts)

    def compute() -> Tensor:
        part_ndim = result.ndim - 1 if is_stack else result.ndim
        nowhere = torch.full([1] * part_ndim, geometry.NOWHERE, device=result.device)
        known = [nowhere if cells is None else cells for cells in by_part]
        known = [cells.unsqueeze(axis) for cells in known] if is_stack else known
        return grid.place_constants(geometry.joined(known, lengths, axis))

    operation = (is_stack, axis, result.ndim, lengths, *(cells is None for cells in by_part))
    return grid.cached(operation, [cells for cells in by_part if cells is not None], compute)


@rule("pad")
def pad(call: Call) -> Tensor:
    """The rule for padding: the padded tensor gets its slice of the gradient.

    A padding value other than zero contributes that value times its gradient, to the nearest edge's pixels or tokens.
    """
    result, cells = call.run(), cells_of(call.input)
    if cells is not None:
        widths = list(cast(Sequence[int], call.get(1, "pad")))
        for axis, before in enumerate(widths[::2], 1):
            if cells.shape[-axis] > 1:  # Padding takes the cells of the edge.
                positions = torch.arange(result.shape[-axis], device=cells.device) - before
                cells = cells.index_select(-axis, positions.clamp(0, cells.shape[-axis] - 1))
    if is_signal(call.input) and call.get(3, "value"):
        result = call.trace.record_bias(result, call.offset(), cells)
    return _marked_like(result, call.input, cells)


@rule("setitem copy index_put index_add index_copy index_fill scatter scatter_add masked_scatter slice_scatter")
def write(call: Call) -> Tensor:
    """The rule for a write into a tensor, such as `x[i] = y` or `scatter`, which is affine with the indices fixed.

    After an assignment, `copy_` or `index_add`, written entries can stand for the pixels or tokens that they stood for
    before. For an in-place write, the call's first argument is a copy of the destination.
    """
    destination = call.input
    cells = cells_of(destination)
    written = next((t for t in call.dependent if t is not destination and cells_of(t) is not None), None)
    if written is not None and (cells is None or call.name in ("setitem", "copy")):
        start = torch.tensor(geometry.NOWHERE, device=destination.device) if cells is None else cells
        target = start.expand(destination.shape).clone()
        written_cells = cells_of(written)
        assert written_cells is not None
        if call.name in ("setitem", "copy"):
            target[call.tensor(1, "index") if call.name == "setitem" else ...] = written_cells.expand(written.shape)
            cells = geometry.compact(call.trace.grid.place_constants(target))
        elif call.name == "index_add":
            target.index_copy_(call.option(1, "dim", 0), call.tensor(2, "index"), written_cells.expand(written.shape))
            cells = geometry.compact(call.trace.grid.place_constants(target))
    if not any(map(is_signal, call.dependent)):
        return _marked_like(call.run(), call.dependent[0], cells)
    offset = call.offset()
    return mark(call.trace.record_bias(call.run(), offset, cells), cells)


def _reduced_cells(call: Call, result: Tensor, dim: object) -> Tensor | None:
    """The cells (the input region behind each entry) of a reduction's result, or None if they are not known.

    Each region is the bounding box of those that are reduced. A `dim` of None means all axes.
    """
    cells = cells_of(call.input)
    if cells is None:
        return None
    axes = [dim] if isinstance(dim, int) else list(cast(Sequence[int] | None, dim) or range(cells.ndim))
    merged = call.trace.grid.merge(cells, axes)
    return merged if result.ndim == merged.ndim else merged.squeeze(tuple(axes))


@rule("sum mean amax amin max min median")
def reduce(call: Call) -> Tensor:
    """A sum or a mean is linear. An extreme or a median holds its selection fixed, as OMENN's max pooling does.

    Each entry of the result stands for the bounding box of the pixels or tokens behind the entries that it reduces.
    """
    if isinstance(call.get(1, "other"), Tensor):
        return select_between(call)
    result = call.run()
    values = tensors_in(result)[0]
    note = note_of(call.input)
    assert note is not None
    cells = _reduced_cells(call, values, call.get(1, "dim", call.kwargs.get("axis")))
    mark(values, cells, note.role if note.role >= Role.FROZEN_GATE else Role.PLAIN, note.cause)
    return result


@rule("maximum minimum")
def select_between(call: Call) -> Tensor:
    """The rule for `maximum` and `minimum`. Of two input-dependent tensors, the chosen entry gets the gradient.

    With a constant as the other argument, the call is treated as an activation function.
    """
    if len(call.dependent) == 2 or not is_signal(call.dependent[0]):
        return broadcast_affine(call)
    if not is_signal(call.input):
        call = call.with_args(*call.args[::-1])
    return activation(call)


@rule("var std norm linalg_norm linalg_vector_norm var_mean std_mean logsumexp")
def variance_or_norm(call: Call) -> Tensor | tuple[Tensor, Tensor]:
    """A variance or a norm is held fixed, so that a norm written by hand gets OMENN's rule. A mean stays linear."""
    result = call.frozen(Role.FROZEN_GATE)
    axes = call.get(2 if "norm" in call.name else 1, "dim")
    first = tensors_in(result)[0]
    cells = _reduced_cells(call, first, None if isinstance(axes, bool) else axes)
    mark(first, cells, Role.FROZEN_GATE, call.name)
    if call.name.endswith("_mean"):
        return first, mark(call.input.mean(cast(list[int] | None, axes), keepdim=first.ndim == call.input.ndim), cells)
    return result


@rule("topk sort cumsum tril triu")
def along_axis(call: Call) -> Tensor:
    """The rule for `cumsum`, `tril` and `triu`, which are linear, and for `sort` and `topk`, whose order is held fixed.

    A sorted entry stands for all the pixels or tokens along the sorted axis. Other entries keep their own.
    """
    result, cells = call.run(), cells_of(call.input)
    if cells is not None and call.name in ("topk", "sort"):
        cells = call.trace.grid.merge(cells, [call.option(2 if call.name == "topk" else 1, "dim", -1)])
    _marked_like(tensors_in(result)[0], call.input, cells)
    return result


@rule(
    "avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d max_pool1d "
    "max_pool2d max_pool3d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d interpolate"
)
def pool(call: Call) -> Tensor:
    """Averaging and resizing are linear, and max pooling holds its selection fixed (OMENN).

    The pixels or tokens are divided evenly among the result's positions, whatever the kernel's size.
    """
    result, cells = call.run(), cells_of(call.input)
    values = tensors_in(result)[0]
    _marked_like(values, call.input, None if cells is None else call.trace.grid.resample(cells, values.shape))
    return result
