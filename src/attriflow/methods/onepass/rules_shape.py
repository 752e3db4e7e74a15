"""Rules for operations that move, select, join or reduce entries. Autograd already has their linear map."""

from typing import Any

import torch
from torch import Tensor

from attriflow.methods.onepass import cells as geometry
from attriflow.methods.onepass.call import Call, rule
from attriflow.methods.onepass.rules_elementwise import activation, broadcast_affine
from attriflow.methods.onepass.trace import Role, cells_of, is_signal, mark, note_of, role_of, tensors_in


def _like(result: Any, source: Tensor, cells: Any) -> Any:
    note = note_of(source)
    if note is None:
        return result  # Only the shape or type came from the input, as in `constant.expand_as(signal)`.
    if isinstance(result, Tensor):
        return mark(result, cells, note.role, note.cause) if result.is_floating_point() else result
    for index, part in enumerate(result):
        mark(part, cells and cells[index], note.role, note.cause)
    return result


@rule("clone contiguous to type type_as float double half bfloat16 cpu cuda positive requires_grad_")
def same(call: Call) -> Any:
    return _like(call.run(), call.input, cells_of(call.input))


@rule("view reshape flatten unflatten squeeze unsqueeze view_as reshape_as ravel")
def reshape(call: Call) -> Any:
    result, cells = call.run(), cells_of(call.input)
    return _like(
        result, call.input, None if cells is None else geometry.reshaped(cells, call.input.shape, result.shape)
    )


@rule("permute transpose t T mT swapaxes swapdims movedim moveaxis")
def reorder(call: Call) -> Any:
    cells = cells_of(call.input)
    return _like(call.run(), call.input, None if cells is None else call.run_on(cells))


@rule("expand expand_as broadcast_to")
def expand(call: Call) -> Any:
    result, cells = call.run(), cells_of(call.input)
    return _like(result, call.input, None if cells is None else geometry.aligned(cells, result.ndim))


@rule(
    "getitem split split_with_sizes tensor_split chunk unbind narrow select index_select gather take_along_dim roll "
    "flip rot90 repeat tile repeat_interleave diagonal masked_select pixel_shuffle pixel_unshuffle channel_shuffle"
)
def move(call: Call) -> Any:
    cells = cells_of(call.input)
    moved = None if cells is None else geometry.moved(cells, call.input.shape, call.run_on)
    return _like(call.run(), call.input, moved)


@rule("unfold")
def unfold(call: Call) -> Any:
    if call.func is Tensor.unfold:
        return move(call)
    result, cells = call.run(), cells_of(call.input)
    if cells is not None:
        # The image version takes floats only, and pads with zeros; doubles hold the packed cells exactly.
        shifted = call.run_on((cells + 1).double().expand(call.input.shape)).long() - 1
        cells = geometry.compact(call.trace.grid.adopt(shifted))
    return _like(result, call.input, cells)


@rule("cat concat concatenate stack")
def join(call: Call) -> Any:
    result = call.run()
    axis = call.get(1, "dim", call.kwargs.get("axis", 0)) % result.ndim
    parts = [part for part in call.get(0, "tensors") if part.numel()]
    stacks = call.name == "stack"
    cells = None
    if all(cells_of(part) is not None for part in parts if note_of(part)):
        nowhere = torch.full([1] * (result.ndim - stacks), geometry.NOWHERE, device=result.device)
        known = [nowhere if (own := cells_of(part)) is None else own for part in parts]
        known = [own.unsqueeze(axis) for own in known] if stacks else known
        cells = call.trace.grid.adopt(geometry.joined(known, [1 if stacks else p.shape[axis] for p in parts], axis))
    if not any(map(is_signal, parts)):
        return _like(result, call.dependent[0], cells)
    offset = call.offset() if not all(map(is_signal, parts)) else None
    return mark(call.trace.enter(result, offset, cells), cells, min(map(role_of, parts)))


@rule("pad")
def pad(call: Call) -> Any:
    result, cells = call.run(), cells_of(call.input)
    if cells is not None:
        widths = list(call.get(1, "pad"))
        for axis, before in enumerate(widths[::2], 1):
            if cells.shape[-axis] > 1:  # Padding takes the cells of the edge.
                nearest = (torch.arange(result.shape[-axis], device=cells.device) - before).clamp(
                    0, cells.shape[-axis] - 1
                )
                cells = cells.index_select(-axis, nearest)
    if is_signal(call.input) and call.get(3, "value"):
        result = call.trace.enter(result, call.offset(), cells)
    return _like(result, call.input, cells)


@rule("setitem copy index_put index_add index_copy index_fill scatter scatter_add masked_scatter slice_scatter")
def write(call: Call) -> Any:
    """Jointly affine in the destination and what is written. The engine hands in a copy of the destination."""
    destination = call.input
    cells = cells_of(destination)
    written = next((t for t in call.dependent if t is not destination and cells_of(t) is not None), None)
    if written is not None and (cells is None or call.name in ("setitem", "copy")):
        start = torch.tensor(geometry.NOWHERE, device=destination.device) if cells is None else cells
        target = start.expand(destination.shape).clone()
        own = cells_of(written)
        assert own is not None
        if call.name in ("setitem", "copy"):
            target[call.args[1] if call.name == "setitem" else ...] = own.expand(written.shape)
            cells = geometry.compact(call.trace.grid.adopt(target))
        elif call.name == "index_add":
            target.index_copy_(call.get(1, "dim"), call.get(2, "index"), own.expand(written.shape))
            cells = geometry.compact(call.trace.grid.adopt(target))
    if not any(map(is_signal, call.dependent)):
        return _like(call.run(), call.dependent[0], cells)
    offset = call.offset()
    return mark(call.trace.enter(call.run(), offset, cells), cells)


def reduced_cells(call: Call, result: Tensor, axes: Any) -> Tensor | None:
    cells = cells_of(call.input)
    if cells is None:
        return None
    axes = [axes] if isinstance(axes, int) else list(axes or range(cells.ndim))
    merged = call.trace.grid.merge(cells, axes)
    return merged if result.ndim == merged.ndim else merged.squeeze(tuple(axes))


@rule("sum mean amax amin max min median")
def reduce(call: Call) -> Any:
    if isinstance(call.get(1, "other"), Tensor):
        return select_between(call)
    result = call.run()
    values = tensors_in(result)[0]
    note = note_of(call.input)
    assert note is not None
    cells = reduced_cells(call, values, call.get(1, "dim", call.kwargs.get("axis")))
    mark(values, cells, note.role if note.role >= Role.FROZEN_GATE else Role.PLAIN, note.cause)
    return result


@rule("maximum minimum")
def select_between(call: Call) -> Any:
    if len(call.dependent) == 2 or not is_signal(call.dependent[0]):
        return broadcast_affine(call)
    if not is_signal(call.input):
        call.args = call.args[::-1]
    return activation(call)


@rule("var std norm linalg_norm linalg_vector_norm var_mean std_mean logsumexp")
def spread(call: Call) -> Any:
    result = call.frozen(Role.FROZEN_GATE)
    axes = call.get(2 if "norm" in call.name else 1, "dim")
    first = tensors_in(result)[0]
    cells = reduced_cells(call, first, None if isinstance(axes, bool) else axes)
    mark(first, cells, Role.FROZEN_GATE, call.name)
    if call.name.endswith("_mean"):
        return first, mark(call.input.mean(axes, keepdim=first.ndim == call.input.ndim), cells)
    return result


@rule("topk sort cumsum tril triu")
def along_axis(call: Call) -> Any:
    result, cells = call.run(), cells_of(call.input)
    if cells is not None and call.name in ("topk", "sort"):
        cells = call.trace.grid.merge(cells, [call.get(2 if call.name == "topk" else 1, "dim", -1)])
    _like(tensors_in(result)[0], call.input, cells)
    return result


@rule(
    "avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d max_pool1d "
    "max_pool2d max_pool3d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d interpolate"
)
def pool(call: Call) -> Any:
    result, cells = call.run(), cells_of(call.input)
    values = tensors_in(result)[0]
    _like(values, call.input, None if cells is None else call.trace.grid.resample(cells, values.shape))
    return result
