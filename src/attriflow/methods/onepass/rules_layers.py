"""Rules for linear layers, matrix products, attention and normalisation."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.grad import conv2d_input

from attriflow.methods.onepass import frozen_attention
from attriflow.methods.onepass.call import Call, rule
from attriflow.methods.onepass.cells import aligned
from attriflow.methods.onepass.rules_elementwise import broadcast_affine, product
from attriflow.methods.onepass.trace import Role, Step, cells_of, is_signal, mark, note_of, role_of


def _finish(call: Call, result: Tensor, bias: Tensor | None, cells: Tensor | None) -> Tensor:
    return mark(call.trace.enter(result, bias, cells), cells)


def _without_signal(call: Call, cells: Tensor | None) -> Any:
    """A layer applied to a gate gives a gate. Weights that depend on the input have no rule."""
    note = note_of(call.input)
    if note and len(call.dependent) == 1:
        return call.frozen(note.role, cells, note.cause)
    return call.frozen(Role.NO_RULE, cause=f"{call.name} with input-dependent weights")


def _only_input_is_signal(call: Call) -> bool:
    return is_signal(call.input) and len(call.dependent) == 1


def _merged(call: Call, value: Any, axes: Any) -> Tensor | None:
    cells = cells_of(value)
    return None if cells is None else call.trace.grid.merge(cells, axes)


def _per_channel(vector: Tensor | None, ndim: int) -> Tensor | None:
    return None if vector is None else vector.reshape(-1, *[1] * (ndim - 2))


@rule("linear")
def linear(call: Call) -> Any:
    cells = _merged(call, call.input, [-1])
    if not _only_input_is_signal(call):
        return _without_signal(call, cells)
    return _finish(call, call.run(), call.get(2, "bias"), cells)


@rule("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d")
def convolution(call: Call) -> Any:
    x, weight = call.input, call.get(1, "weight")
    if not _only_input_is_signal(call):
        return _without_signal(call, None)
    if call.name == "conv2d" and x.ndim == 4 and not isinstance(call.get(4, "padding"), str):
        result = Step.apply(x, call.run_on(x.detach()), _transposed_convolution(call), weight)
    else:
        result = call.run()
    cells = _merged(call, x, [1])
    cells = None if cells is None else call.trace.grid.resample(cells, result.shape)
    return _finish(call, result, _per_channel(call.get(2, "bias"), result.ndim), cells)


def _transposed_convolution(call: Call) -> Any:
    """Autograd would keep the input, which only the weight's gradient needs."""
    shape = call.input.shape
    layout = call.get(3, "stride", 1), call.get(4, "padding", 0), call.get(5, "dilation", 1), call.get(6, "groups", 1)
    return lambda gradient, weight: conv2d_input(shape, weight, gradient, *layout)


@rule("matmul mm bmm", multiplies=True)
def matrix_product(call: Call) -> Any:
    left, right = call.input, call.get(1, "other", call.kwargs.get("mat2"))
    cells = _product_cells(call, left, right)
    if not (is_signal(left) or is_signal(right)):
        note = note_of(call.dependent[0])
        assert note is not None
        return call.frozen(note.role, cells, note.cause)
    return mark(product(call, left, right, torch.matmul)[0], cells)


def _product_cells(call: Call, left: Tensor, right: Tensor) -> Tensor | None:
    """Positions come from the left factor, as in attention, unless only the right one has any."""
    if right.ndim == 1:
        cells = _merged(call, left, [-1])
        return None if cells is None else cells.squeeze(-1)
    if left.ndim == 1:
        cells = _merged(call, right, [-2])
        return None if cells is None else cells.squeeze(-2)
    own, other = _merged(call, left, [-1]), cells_of(right)
    if other is not None and (own is None or (own.shape[-2] == 1 and other.shape[-1] > 1 and other.shape[-2] == 1)):
        own = call.trace.grid.merge(other, [-2])
    return None if own is None else aligned(own, max(left.ndim, right.ndim))


@rule("_grouped_mm grouped_mm")
def grouped_product(call: Call) -> Any:
    """A mixture of experts: each run of rows is multiplied by its own expert's weights."""
    cells, ends = _merged(call, call.input, [-1]), call.get(2, "offs")
    weights = call.get(1, "mat2", call.kwargs.get("mat_b"))
    if not _only_input_is_signal(call) or ends is None or call.input.ndim != 2 or call.kwargs.get("bias") is not None:
        return call.frozen(Role.NO_RULE, cells)
    # Plain products, since the fused kernel has no double precision and needs its gradient laid out just so.
    *runs, unrouted = call.input.tensor_split(ends.tolist())
    products = [run @ own for run, own in zip(runs, weights, strict=True) if len(run)]
    return mark(torch.cat([*products, unrouted.new_zeros(len(unrouted), weights.shape[-1])]), cells)


@rule("addmm baddbmm", multiplies=True)
def add_matrix_product(call: Call) -> Any:
    added, left, right = call.input, call.get(1, "batch1"), call.get(2, "batch2")
    beta, alpha = call.kwargs.get("beta", 1), call.kwargs.get("alpha", 1)
    cells = _product_cells(call, left, right)
    if len(call.dependent) == 1 and is_signal(left):
        return _finish(call, call.run(), added if beta == 1 else added * beta if beta else None, cells)
    if not (is_signal(left) or is_signal(right)) or (note_of(added) and not is_signal(added)):
        return call.frozen(Role.NO_RULE, cells)
    result = mark(product(call, left, right, torch.matmul)[0] * alpha, cells)
    if not beta:
        return result
    scaled = mark(added * beta, cells_of(added)) if note_of(added) else added * beta
    return broadcast_affine(Call(call.trace, "add", torch.add, (result, scaled), {}))


@rule("einsum", multiplies=True)
def einsum(call: Call) -> Any:
    equation, *operands = call.args
    operands = list(operands[0]) if isinstance(operands[0], list | tuple) else operands
    varying = [index for index, operand in enumerate(operands) if note_of(operand)]
    if len(varying) > 2 or "->" not in equation:
        return call.frozen(Role.NO_RULE)
    inputs, output = equation.replace(" ", "").split("->")
    cells, letters = cells_of(operands[varying[0]]), inputs.split(",")[varying[0]]
    if cells is not None and "." not in equation and len(set(letters)) == len(letters):
        cells = call.trace.grid.merge(cells, [axis for axis, letter in enumerate(letters) if letter not in output])
        kept = "".join(letter for letter in output if letter in letters)
        sizes = [cells.shape[letters.index(letter)] if letter in letters else 1 for letter in output]
        cells = torch.einsum(f"{letters}->{kept}", cells).reshape(sizes)
    else:
        cells = None
    if not any(map(is_signal, operands)):
        return call.frozen(Role.FROZEN_GATE, cells)
    if len(varying) == 1:
        return mark(call.run(), cells)

    def contract(*pair: Tensor) -> Tensor:
        replaced = dict(zip(varying, pair, strict=True))
        return torch.einsum(equation, *(replaced.get(index, operand) for index, operand in enumerate(operands)))

    return mark(product(call, operands[varying[0]], operands[varying[1]], contract)[0], cells)


@rule("scaled_dot_product_attention", multiplies=True)
def attention(call: Call) -> Any:
    query, key, value = (call.get(index, name) for index, name in enumerate(("query", "key", "value")))
    cells = _merged(call, query, [-1]) if note_of(query) else _merged(call, value, [-2, -1])
    if call.trace.rules.follows_attention and (broken := [t for t in (query, key) if role_of(t) == Role.NO_RULE]):
        return call.frozen(Role.NO_RULE, cells, getattr(note_of(broken[0]), "cause", None))
    if not is_signal(value):
        return call.frozen(Role.NO_RULE, cells, "attention over values that are not affine in the input")
    rest = [item.detach() if isinstance(item, Tensor) else item for item in call.args[3:]]
    options = {k: v.detach() if isinstance(v, Tensor) else v for k, v in call.kwargs.items()}
    options = {name: option for name, option in options.items() if name not in ("query", "key", "value")}
    if not call.trace.rules.follows_attention or not (is_signal(query) or is_signal(key)):
        query, key, mask = query.detach(), key.detach(), call.get(3, "attn_mask")
        if not frozen_attention.fits(query, key, value):
            return mark(call.func(query, key, value, *rest, **options), cells)
        pull = frozen_attention.to_values(call.get(5, "is_causal", False), call.get(6, "scale"))
        saved = (query, key) if mask is None else (query, key, mask.detach())
        return mark(Step.apply(value, call.func(query, key, value.detach(), *rest, **options), pull, *saved), cells)
    # Each product of two signals gives half to either: weights times values, and before that queries times keys.
    share = 1 / 4 if is_signal(query) and is_signal(key) else 1 / 2
    parts = (_passing(query, share), _passing(key, share), _passing(value, 1 / 2))
    return mark(call.func(*parts, *rest, **options), cells)


def _passing(tensor: Tensor, share: float) -> Tensor:
    return (
        Step.apply(tensor, tensor.detach(), lambda gradient: gradient * share) if is_signal(tensor) else tensor.detach()
    )


@rule("layer_norm")
def layer_norm(call: Call) -> Any:
    x, cells = call.input, cells_of(call.input)
    if not _only_input_is_signal(call):
        return _without_signal(call, cells)
    shape, weight, bias = call.get(1, "normalized_shape"), call.get(2, "weight"), call.get(3, "bias")
    value, _, inverse_scale = torch.native_layer_norm(x.detach(), shape, weight, bias, call.get(4, "eps", 1e-5))
    axes = list(range(-len(shape), 0))

    def pull(gradient: Tensor) -> Tensor:
        scaled = gradient * inverse_scale.to(gradient.dtype)
        scaled = scaled if weight is None else scaled.mul_(weight)
        return scaled.sub_(scaled.mean(axes, keepdim=True))

    return _finish(call, Step.apply(x, value, pull), bias, cells)


@rule("rms_norm normalize")
def scale_norm(call: Call) -> Any:
    x, cells = call.input, cells_of(call.input)
    if not _only_input_is_signal(call):
        return _without_signal(call, cells)
    if call.name == "normalize":
        size = x.detach().norm(call.get(1, "p", 2.0), call.get(2, "dim", 1), keepdim=True)
        return mark(x / size.clamp_min(call.get(3, "eps", 1e-12)), cells)
    axes, weight, eps = list(range(-len(call.get(1, "normalized_shape")), 0)), call.get(2, "weight"), call.get(3, "eps")
    result = (
        x * (x.detach().square().mean(axes, keepdim=True) + (torch.finfo(x.dtype).eps if eps is None else eps)).rsqrt()
    )
    return mark(result if weight is None else result * weight, cells)


@rule("group_norm instance_norm")
def group_norm(call: Call) -> Any:
    x, cells = call.input, cells_of(call.input)
    if not _only_input_is_signal(call):
        return _without_signal(call, cells)
    if call.name == "instance_norm" and not call.get(5, "use_input_stats", True):
        return batch_norm(call)
    groups, first, eps_at = (call.get(1, "num_groups"), 2, 4) if call.name == "group_norm" else (x.shape[1], 3, 7)
    weight, bias = (_per_channel(call.get(first + i, name), x.ndim) for i, name in enumerate(("weight", "bias")))
    grouped = x.reshape(len(x), groups, -1)
    inverse_scale = (grouped.detach().var(-1, correction=0, keepdim=True) + call.get(eps_at, "eps", 1e-5)).rsqrt()
    result = ((grouped - grouped.mean(-1, keepdim=True)) * inverse_scale).reshape(x.shape)
    result = result if weight is None else result * weight
    return _finish(call, result if bias is None else result + bias, bias, cells)


@rule("batch_norm")
def batch_norm(call: Call) -> Any:
    x, cells = call.input, cells_of(call.input)
    if not _only_input_is_signal(call):
        return _without_signal(call, cells)
    mean, variance = call.get(1, "running_mean"), call.get(2, "running_var")
    weight, bias = call.get(3, "weight"), call.get(4, "bias")
    scale = (variance + call.get(7, "eps", 1e-5)).rsqrt() * (1 if weight is None else weight)
    shift = _per_channel((0 if bias is None else bias) - mean * scale, x.ndim)
    result = Step.apply(x, call.run_on(x.detach()), torch.mul, _per_channel(scale, x.ndim))
    return _finish(call, result, shift, cells)
