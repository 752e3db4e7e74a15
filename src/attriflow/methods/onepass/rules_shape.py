"""Rules for operations that move, select, join or reduce entries. Autograd already has their linear map.

So these rules choose only where a result stands in the input, which decides where later biases are placed. Each
placement is our own choice.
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
    """Mark the result with these cells, and with the role and the cause of the tensor that it was made from."""
    note = note_of(source)
    # Without a note, only the shape or type came from the input, as in `constant.expand_as(signal)`.
    return mark(result, cells, note.role, note.cause) if note and result.is_floating_point() else result


def _cached_cells(call: Call, cells: Tensor, compute: Callable[[], T]) -> T:
    """The result of `compute` on the input's cells. It is cached, if `repr` shows the other arguments in full."""
    if len(call.tensors) > 1:
        return compute()
    arguments = repr((call.args[1:], call.kwargs))
    if "..." in arguments:
        return compute()
    return call.trace.grid.cached((call.name, call.input.shape, arguments), [cells], compute)


@rule("clone contiguous to type type_as float double half bfloat16 cpu cuda positive requires_grad_")
def copy_or_cast(call: Call) -> Tensor:
    """A copy or a cast passes the gradient unchanged, and keeps its input's cells and role."""
    result: object = call.run()  # `type()` without an argument names the type.
    return (
        _marked_like(result, call.input, cells_of(call.input)) if isinstance(result, Tensor) else cast(Tensor, result)
    )


@rule("view reshape flatten unflatten squeeze unsqueeze view_as reshape_as ravel")
def reshape(call: Call) -> Tensor:
    """A reshape keeps the entries and their order, so the cells are reshaped with them."""
    x, result = call.input, call.run()
    if (cells := cells_of(x)) is None:
        return _marked_like(result, x, None)
    shapes = (x.shape, result.shape)
    return _marked_like(result, x, call.trace.grid.cached(shapes, [cells], lambda: geometry.reshaped(cells, *shapes)))


@rule("permute transpose t T mT swapaxes swapdims movedim moveaxis")
def reorder(call: Call) -> Tensor:
    """A permutation of the axes is applied to the cells too."""
    cells = cells_of(call.input)
    return _marked_like(
        call.run(), call.input, None if cells is None else _cached_cells(call, cells, lambda: call.run_on(cells))
    )


@rule("expand expand_as broadcast_to")
def expand(call: Call) -> Tensor:
    """Each entry is repeated, and its copies' gradients add up. They all keep its cell."""
    result, cells = call.run(), cells_of(call.input)
    return _marked_like(result, call.input, None if cells is None else geometry.aligned(cells, result.ndim))


@rule(
    "getitem split split_with_sizes tensor_split chunk unbind narrow select index_select gather take_along_dim roll "
    "flip rot90 repeat tile repeat_interleave diagonal masked_select pixel_shuffle pixel_unshuffle channel_shuffle"
)
def move(call: Call) -> Tensor:
    """Entries are picked or rearranged, with the indices held fixed. Each takes its cell along."""
    x, result, cells = call.input, call.run(), cells_of(call.input)
    moved = None if cells is None else _cached_cells(call, cells, lambda: geometry.moved(cells, x.shape, call.run_on))
    for index, part in enumerate(tensors_in(result)):
        _marked_like(part, x, moved[index] if moved else None)
    return result


@rule("unfold")
def unfold(call: Call) -> Tensor:
    """Sliding windows, which copy entries with their cells. Padding has no position."""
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
    """Each part gets its slice of g. A constant part, such as a class token, contributes b * g and has no position."""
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
    """The cells of a concatenation or a stack, or None if a part that depends on the input has none."""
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
    """The input gets its slice of g. Padding with a constant b other than zero adds b * g, at the nearest edge."""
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
    """A write into a tensor is affine in the destination and in what is written, with the indices held fixed.

    Written entries bring their cells. The engine hands in a copy of the destination.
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
    """The cells of a reduction along `dim`: the smallest box around what is reduced. None stands for all axes."""
    cells = cells_of(call.input)
    if cells is None:
        return None
    axes = [dim] if isinstance(dim, int) else list(cast(Sequence[int] | None, dim) or range(cells.ndim))
    merged = call.trace.grid.merge(cells, axes)
    return merged if result.ndim == merged.ndim else merged.squeeze(tuple(axes))


@rule("sum mean amax amin max min median")
def reduce(call: Call) -> Tensor:
    """A sum or a mean is linear. An extreme or a median holds its selection fixed, as OMENN's max pooling does.

    The result stands for the smallest box around what it reduces.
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
    """The larger or smaller of two signals holds its selection fixed. Against a constant, it is an `activation`."""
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
    """Running sums and triangular parts of a matrix are linear, and keep their cells.

    A sort holds its order fixed, and each entry of it stands for the whole axis.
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

    The result's cells divide the input's evenly.
    """
    result, cells = call.run(), cells_of(call.input)
    values = tensors_in(result)[0]
    _marked_like(values, call.input, None if cells is None else call.trace.grid.resample(cells, values.shape))
    return result
