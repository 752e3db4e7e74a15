"""Rules for linear layers, convolutions, matrix products and normalisation."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor
from torch.nn.grad import conv2d_input

from attriflow.methods.onepass.call import Call, rule
from attriflow.methods.onepass.cells import aligned
from attriflow.methods.onepass.rules_elementwise import broadcast_affine, product
from attriflow.methods.onepass.trace import CustomGradient, Pullback, Role, cells_of, is_signal, mark, note_of
from attriflow.models.running.linear import linear as fast_linear


def _layer_result(call: Call, result: Tensor, bias: Tensor | None, cells: Tensor | None) -> Tensor:
    """Tag a layer's result as input-dependent, and have the backward pass record `bias` times the result's gradient."""
    return mark(call.trace.record_bias(result, bias, cells), cells)


def _without_signal(call: Call, cells: Tensor | None) -> Tensor:
    """Run a layer through which no gradient may pass, and return its detached result.

    If the layer's input is held fixed, so is its result. If its weights depend on the model's input, the result is
    tagged as having no rule, which is an error if it reaches the model's output.
    """
    if note_of(call.input) and len(call.dependent) == 1:
        return call.frozen_like(call.input, cells)
    return call.frozen(Role.NO_RULE, cause=f"{call.name} with input-dependent weights")


def _only_input_is_signal(call: Call) -> bool:
    return is_signal(call.input) and len(call.dependent) == 1


def _per_channel(vector: Tensor | None, ndim: int) -> Tensor | None:
    return None if vector is None else vector.reshape(-1, *[1] * (ndim - 2))


@rule("linear")
def linear(call: Call) -> Tensor:
    """W x + b is affine as it stands: x gets Wᵀ g, and b contributes b * g at each position (OMENN)."""
    cells = call.merged_cells(call.input, [-1])
    if not _only_input_is_signal(call):
        return _without_signal(call, cells)
    return _layer_result(call, call.run(), call.optional_tensor(2, "bias"), cells)


@rule("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d")
def convolution(call: Call) -> Tensor:
    """A convolution is affine as it stands: x gets the true gradient, and the bias contributes b * g (OMENN).

    Crediting b * g to the pixels or tokens that each output position covers is our own choice.
    """
    x, weight = call.input, call.tensor(1, "weight")
    if not _only_input_is_signal(call):
        return _without_signal(call, None)
    if call.name == "conv2d" and x.ndim == 4 and not isinstance(call.get(4, "padding"), str):
        result = CustomGradient.apply(x, call.run_on(x.detach()), _transposed_convolution(call), weight)
    else:
        result = call.run()
    cells = call.merged_cells(x, [1])
    cells = None if cells is None else call.trace.grid.resample(cells, result.shape)
    return _layer_result(call, result, _per_channel(call.optional_tensor(2, "bias"), result.ndim), cells)


def _transposed_convolution(call: Call) -> Pullback:
    """Return a function from the gradient of a 2D convolution's result, and its weight, to the input's gradient.

    Autograd's own backward would keep the input, which only the weight's gradient needs.
    """
    shape = call.input.shape
    layout = call.get(3, "stride", 1), call.get(4, "padding", 0), call.get(5, "dilation", 1), call.get(6, "groups", 1)
    kernel = call.tensor(1, "weight").shape[2:]
    is_whole_patches = shape[2] % kernel[0] == shape[3] % kernel[1] == 0
    if layout == (kernel, (0, 0), (1, 1), 1) and is_whole_patches and min(kernel) > 1:
        return _patches_gradient
    return lambda gradient, weight: conv2d_input(shape, weight, gradient, *layout)


def _patches_gradient(gradient: Tensor, weight: Tensor) -> Tensor:
    """The input's gradient for a convolution over patches that tile the picture, as a ViT's first layer is.

    That is one matrix product, and many times as fast as torch's general routine.
    """
    rows, _, down, across = gradient.shape
    _, channels, height, width = weight.shape
    patches = fast_linear(gradient.movedim(1, -1).contiguous(), weight.flatten(1).T)
    by_patch = patches.view(rows, down, across, channels, height, width)
    return by_patch.permute(0, 3, 1, 4, 2, 5).reshape(rows, channels, down * height, across * width)


@rule("matmul mm bmm", multiplies=True)
def matrix_product(call: Call) -> Tensor:
    """The rule for a matrix product. A factor such as attention's weights is held fixed, so it is linear (OMENN).

    If both factors depend on the input and neither is held fixed, each gets half of the gradient (AttnLRP, proposition
    3.3).
    """
    left, right = call.input, call.tensor(1, "other", "mat2")
    cells = _product_cells(call, left, right)
    if not (is_signal(left) or is_signal(right)):
        return call.frozen_like(call.dependent[0], cells)
    return mark(product(call, left, right, torch.matmul)[0], cells)


def _product_cells(call: Call, left: Tensor, right: Tensor) -> Tensor | None:
    """The cells (the input region behind each entry) of a matrix product, or None if they are not known.

    They come from the left factor's rows, as in attention, unless only the right factor tells positions apart.
    """
    if right.ndim == 1:
        cells = call.merged_cells(left, [-1])
        return None if cells is None else cells.squeeze(-1)
    if left.ndim == 1:
        cells = call.merged_cells(right, [-2])
        return None if cells is None else cells.squeeze(-2)
    cells, other = call.merged_cells(left, [-1]), cells_of(right)
    if other is not None and (cells is None or (cells.shape[-2] == other.shape[-2] == 1 and other.shape[-1] > 1)):
        cells = call.trace.grid.merge(other, [-2])
    return None if cells is None else aligned(cells, max(left.ndim, right.ndim))


@rule("_grouped_mm grouped_mm")
def grouped_product(call: Call) -> Tensor:
    """The rule for a mixture of experts' product, in which each group of consecutive rows has its expert's weights.

    It is linear once the routing is held fixed. Holding it fixed, as ReLU's selection is, is our own choice.
    """
    cells, ends = call.merged_cells(call.input, [-1]), call.optional_tensor(2, "offs")
    weights = call.tensor(1, "mat2", "mat_b")
    if not _only_input_is_signal(call) or ends is None or call.input.ndim != 2 or call.kwargs.get("bias") is not None:
        return call.frozen(Role.NO_RULE, cells)
    # Plain products, since the fused kernel has no double precision and needs its gradient laid out just so.
    *runs, unrouted = call.input.tensor_split(ends.tolist())
    products = [run @ expert for run, expert in zip(runs, weights, strict=True) if len(run)]
    return mark(torch.cat([*products, unrouted.new_zeros(len(unrouted), weights.shape[-1])]), cells)


@rule("addmm baddbmm", multiplies=True)
def add_matrix_product(call: Call) -> Tensor:
    """The rule for `addmm` and `baddbmm`, beta * a + alpha * B C: that for a matrix product, then that for a sum."""
    added, left, right = call.input, call.tensor(1, "batch1", "mat1"), call.tensor(2, "batch2", "mat2")
    beta, alpha = call.option(3, "beta", 1.0), call.option(4, "alpha", 1.0)
    cells = _product_cells(call, left, right)
    if len(call.dependent) == 1 and is_signal(left):
        bias = None
        if beta:
            bias = added if beta == 1 else added * beta
        return _layer_result(call, call.run(), bias, cells)
    if not (is_signal(left) or is_signal(right)) or (note_of(added) and not is_signal(added)):
        return call.frozen(Role.NO_RULE, cells)
    result = mark(product(call, left, right, torch.matmul)[0] * alpha, cells)
    if not beta:
        return result
    scaled = mark(added * beta, cells_of(added)) if note_of(added) else added * beta
    return broadcast_affine(Call(call.trace, "add", torch.add, (result, scaled), {}))


@rule("einsum", multiplies=True)
def einsum(call: Call) -> Tensor:
    """The rule for `einsum` with up to two input-dependent operands: that of a matrix product (our own choice)."""
    equation, operands = call.option(0, "equation", ""), call.tensors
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


@rule("linalg_solve_triangular", multiplies=True)
def triangular_solve(call: Call) -> Tensor:
    """X = A⁻¹ B with A held fixed, as a divisor is, so that X is linear in B. It is our own choice."""
    system, sides = call.input, call.tensor(1, "B")
    if not is_signal(sides):
        return call.frozen(Role.FROZEN_GATE)
    result, cells = call.run_on(system.detach()), cells_of(sides)
    return mark(result, None if cells is None else aligned(cells, result.ndim))


def _normalised_shape(call: Call) -> Sequence[int]:
    return cast(Sequence[int], call.get(1, "normalized_shape"))


@rule("layer_norm")
def layer_norm(call: Call) -> Tensor:
    """The rule for layer norm: the standard deviation is held fixed, centring stays linear, and the bias is a constant.

    That is OMENN's rule, and AttnLRP's proposition 3.4.
    """
    x, cells = call.input, cells_of(call.input)
    if not _only_input_is_signal(call):
        return _without_signal(call, cells)
    shape, weight, bias = _normalised_shape(call), call.optional_tensor(2, "weight"), call.optional_tensor(3, "bias")
    value, _, inverse_scale = torch.native_layer_norm(x.detach(), shape, weight, bias, call.option(4, "eps", 1e-5))
    axes = list(range(-len(shape), 0))

    def pullback(gradient: Tensor) -> Tensor:
        scaled = gradient * inverse_scale.to(gradient.dtype)
        scaled = scaled if weight is None else scaled.mul_(weight)
        return scaled.sub_(scaled.mean(axes, keepdim=True))

    return _layer_result(call, CustomGradient.apply(x, value, pullback), bias, cells)


@rule("rms_norm normalize")
def scale_norm(call: Call) -> Tensor:
    """The rule for RMSNorm and `normalize`, x / norm(x): the norm is held fixed (OMENN; AttnLRP, proposition 3.4)."""
    x, cells = call.input, cells_of(call.input)
    if not _only_input_is_signal(call):
        return _without_signal(call, cells)
    if call.name == "normalize":
        size = x.detach().norm(call.option(1, "p", 2.0), call.get(2, "dim", 1), keepdim=True)
        return mark(x / size.clamp_min(call.option(3, "eps", 1e-12)), cells)
    axes, weight = list(range(-len(_normalised_shape(call)), 0)), call.optional_tensor(2, "weight")
    eps = torch.finfo(x.dtype).eps if call.get(3, "eps") is None else call.option(3, "eps", 0.0)
    result = x * (x.detach().square().mean(axes, keepdim=True) + eps).rsqrt()
    return mark(result if weight is None else result * weight, cells)


@rule("group_norm instance_norm")
def group_norm(call: Call) -> Tensor:
    """The rule for a layer norm, within each group of channels. Carrying it over is our own choice."""
    x, cells = call.input, cells_of(call.input)
    if not _only_input_is_signal(call):
        return _without_signal(call, cells)
    if call.name == "instance_norm" and not call.get(5, "use_input_stats", True):
        return batch_norm(call)
    if call.name == "group_norm":
        groups = call.option(1, "num_groups", 1)
        weight, bias = call.optional_tensor(2, "weight"), call.optional_tensor(3, "bias")
        eps = call.option(4, "eps", 1e-5)
    else:
        groups = x.shape[1]
        weight, bias = call.optional_tensor(3, "weight"), call.optional_tensor(4, "bias")
        eps = call.option(7, "eps", 1e-5)
    weight, bias = _per_channel(weight, x.ndim), _per_channel(bias, x.ndim)
    grouped = x.reshape(len(x), groups, -1)
    inverse_scale = (grouped.detach().var(-1, correction=0, keepdim=True) + eps).rsqrt()
    result = ((grouped - grouped.mean(-1, keepdim=True)) * inverse_scale).reshape(x.shape)
    result = result if weight is None else result * weight
    return _layer_result(call, result if bias is None else result + bias, bias, cells)


@rule("batch_norm")
def batch_norm(call: Call) -> Tensor:
    """Batch norm on running statistics is affine: x gets scale * g, and bias - mean * scale is constant (OMENN)."""
    x, cells = call.input, cells_of(call.input)
    if not _only_input_is_signal(call):
        return _without_signal(call, cells)
    mean, variance = call.tensor(1, "running_mean"), call.tensor(2, "running_var")
    weight, bias = call.optional_tensor(3, "weight"), call.optional_tensor(4, "bias")
    scale = (variance + call.option(7, "eps", 1e-5)).rsqrt() * (1 if weight is None else weight)
    shift = _per_channel((0 if bias is None else bias) - mean * scale, x.ndim)
    result = CustomGradient.apply(x, call.run_on(x.detach()), torch.mul, _per_channel(scale, x.ndim))
    return _layer_result(call, result, shift, cells)
