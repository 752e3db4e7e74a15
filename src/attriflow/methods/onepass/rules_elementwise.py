"""Rules for arithmetic, activations and gates."""

from collections.abc import Callable

import torch
from torch import Tensor

from attriflow.methods.onepass.call import RULES, Call, rule
from attriflow.methods.onepass.trace import (
    CustomGradient,
    Role,
    cells_of,
    depth_of,
    finest_cells,
    is_signal,
    mark,
    note_of,
    role_of,
    tensors_in,
)

_GATE_ROLES = {
    **dict.fromkeys(("sigmoid", "special_expit", "hardsigmoid", "erf", "erfc", "special_ndtr", "exp"), Role.GATE),
    "tanh": Role.TANH_GATE,
    "relu6": Role.CLIPPED_GATE,
}
_ARITHMETIC = ("add", "sub", "subtract", "rsub", "neg", "negative", "mul", "multiply")


def _frozen_like(call: Call, cells: Tensor | None) -> Tensor:
    """Run a call whose input-dependent arguments are all held fixed. Its detached result takes their highest `Role`."""
    return call.frozen_like(max(call.dependent, key=role_of), cells)


def broadcast_cells(call: Call) -> Tensor | None:
    """The cells (the input region behind each entry) of an elementwise operation's result.

    They are those of the argument that tells the most positions apart, or None if no argument's are known.
    """
    return finest_cells(call.dependent, max(map(Tensor.dim, call.tensors)))


@rule("add sub subtract rsub neg negative where masked_fill")
def broadcast_affine(call: Call) -> Tensor:
    """The rule for sums, `where` and `masked_fill`, which are affine and so pass their true gradient.

    A constant term b contributes b * g, where g is the result's gradient (OMENN). Holding the condition of `where` or
    `masked_fill` fixed, as ReLU's is, is our own choice.
    """
    dependent, cells = call.dependent, broadcast_cells(call)
    if not is_signal(dependent[0]):
        return _frozen_like(call, cells)
    role = min(map(role_of, dependent))
    if _is_residual_sum(call):
        return mark(_residual_sum(dependent[0], dependent[1], call.trace.rules.residual_gamma), cells, role)
    if len(dependent) == 2 or call.name.startswith("neg"):
        return mark(call.run(), cells, role)
    if call.name == "add" and not call.kwargs:
        offset = call.args[1] if call.args[0] is dependent[0] else call.args[0]
    elif call.name in ("where", "masked_fill"):
        offset = call.offset()
    else:
        offset = call.run_mapped(lambda t: t.new_zeros(()) if t is dependent[0] else t)
    return mark(call.trace.record_bias(call.run(), offset, cells), cells, role)


def _is_residual_sum(call: Call) -> bool:
    """Whether the call is the sum of a skip connection, and the method has a `residual_gamma` for such sums.

    Such a sum adds two input-dependent tensors, of which one has passed more layers than the other. The two terms of a
    rotary embedding have passed equally many, and so do not count.
    """
    if not call.trace.rules.residual_gamma or call.name != "add" or call.kwargs or len(call.dependent) != 2:
        return False
    a, b = call.dependent
    return a.shape == b.shape and depth_of(a) != depth_of(b)


def _residual_sum(a: Tensor, b: Tensor, gamma: float) -> Tensor:
    """y = a + b under ResLRP's gamma rule: g_a = g y w_a / (w_a a + w_b b), with w_a = 1 + gamma [a y > 0].

    That keeps a g_a + b g_b = y g. The factor y is our own reading of the rule.
    """
    y = a.detach() + b.detach()
    w_a, w_b = (1 + gamma * (part.detach() * y > 0).to(y.dtype) for part in (a, b))
    ratio = torch.where(y == 0, 1, y / (w_a * a.detach() + w_b * b.detach()))
    return CustomGradient.apply(a, a.detach(), torch.mul, ratio * w_a) + CustomGradient.apply(
        b, b.detach(), torch.mul, ratio * w_b
    )


def product(
    call: Call, left: Tensor, right: Tensor, multiply: Callable[[Tensor, Tensor], Tensor]
) -> tuple[Tensor, Role]:
    """Return `multiply(left, right)` with a modified gradient, and the result's `Role`.

    If both factors depend on the input, a gate (such as a sigmoid's result) is held fixed. Under `product: gate`, so is
    an activation function's result. Otherwise, or if both factors are of one kind, each gets half of the gradient. The
    halves are AttnLRP's uniform rule (proposition 3.2). Using it for OMENN, and what counts as a gate, are our own
    choices.
    """
    if not (note_of(left) and note_of(right)):
        return multiply(left, right), max(role_of(left), role_of(right))
    low, high = sorted((role_of(left), role_of(right)))
    if low != high and (high > Role.ACTIVATED or call.trace.rules.product == "gate"):
        operands = (left.detach(), right) if role_of(left) == high else (left, right.detach())
        # x times a function of x is an activation written by hand.
        by_hand = low == Role.PLAIN and Role.ACTIVATED < high < Role.FROZEN_GATE and left.shape == right.shape
        return multiply(*operands), Role.ACTIVATED if by_hand else low
    both = multiply(left, right)
    halved = CustomGradient.apply(both, both.detach(), lambda gradient: gradient / 2)
    return halved, low if low > Role.ACTIVATED else Role.PLAIN


@rule("mul multiply", multiplies=True)
def multiply(call: Call) -> Tensor:
    """The rule for an elementwise product. A gate, such as a sigmoid's result, is held fixed (our own choice).

    By default, two other input-dependent factors each get half of the gradient (AttnLRP). See `product`.
    """
    cells = broadcast_cells(call)
    if not any(map(is_signal, call.dependent)):
        return _frozen_like(call, cells)
    result, role = product(call, call.input, call.tensor(1, "other"), torch.mul)
    return mark(result, cells, role)


@rule("div divide true_divide truediv", multiplies=True)
def divide(call: Call) -> Tensor:
    """The rule for x / d: d is held fixed, since a divisor is a norm or the denominator of a sigmoid or softmax.

    It is our own choice, so that a norm written by hand gets OMENN's rule for the built-in one.
    """
    cells, divisor = broadcast_cells(call), call.tensor(1, "other")
    if call.kwargs.get("rounding_mode"):
        return call.frozen(Role.NO_RULE, cells)
    if not is_signal(call.input):
        return call.frozen(Role.FROZEN_GATE, cells)
    result = call.input / (divisor.detach() if note_of(divisor) else divisor)
    return mark(result, cells, role_of(call.input))


@rule("addcmul", multiplies=True)
def add_product(call: Call) -> Tensor:
    """The rule for `addcmul`, a + value * b * c: that for a product, followed by that for a sum."""
    factors = call.tensor(1, "tensor1"), call.tensor(2, "tensor2")
    scaled = factors[0] * factors[1]
    if any(map(note_of, factors)):
        scaled = multiply(Call(call.trace, "mul", torch.mul, factors, {}))
    if not all(is_signal(term) for term in (call.input, scaled) if note_of(term)):
        return call.frozen(Role.NO_RULE)
    alpha = {"alpha": call.kwargs["value"]} if "value" in call.kwargs else {}
    return broadcast_affine(Call(call.trace, "add", torch.add, (call.input, scaled), alpha))


@rule("relu leaky_relu prelu abs")
def piecewise_linear(call: Call) -> Tensor:
    """The rule for ReLU, leaky ReLU, PReLU and abs: the true gradient. It is OMENN's for ReLU, and else our choice."""
    if not is_signal(call.input):
        return _frozen_like(call, cells_of(call.input))
    return mark(call.run(), cells_of(call.input), Role.ACTIVATED)


@rule(
    "gelu silu mish hardswish elu selu celu softplus softsign log_sigmoid logsigmoid tanhshrink softshrink hardshrink "
    "threshold _threshold hardtanh relu6 clamp clip clamp_min clamp_max sigmoid special_expit hardsigmoid tanh erf "
    "erfc special_ndtr exp expm1 log1p sin cos atan asinh sinh cosh square nan_to_num"
)
def activation(call: Call) -> Tensor:
    """An activation f as f(0) + x (f(x) - f(0)) / x, with the quotient held fixed. At x = 0 the quotient is f'(0).

    For GELU and SiLU, which are x times a gate, the quotient is that gate. That is OMENN's rule, and AttnLRP's identity
    rule (equation 9). Extending it to other functions, with f(0) as a constant, is our own choice.
    """
    x, cells = call.input, cells_of(call.input)
    if len(call.dependent) > 1 or not note_of(x):
        return call.frozen(Role.NO_RULE, cells)
    is_relu6 = call.name in ("hardtanh", "clamp") and [*call.args[1:3], *call.kwargs.values()][:2] == [0, 6]
    role = Role.CLIPPED_GATE if is_relu6 else _GATE_ROLES.get(call.name, Role.ACTIVATED)
    if not is_signal(x):
        return call.frozen(Role.FROZEN_GATE, cells) if role > Role.ACTIVATED else _frozen_like(call, cells)
    at_zero, slope_at_zero = _at_zero(call)
    # The backward pass must not keep the call, whose arguments would keep the graph alive.
    function = call.with_args(None, *call.args[1:]).run_on
    is_silu = call.name == "silu"

    def pullback(gradient: Tensor, x: Tensor) -> Tensor:
        if is_silu:
            return x.sigmoid().mul_(gradient)
        if at_zero is None:
            return function(x).div_(x).nan_to_num_(slope_at_zero, torch.inf, -torch.inf).mul_(gradient)
        # Below this size the quotient is rounding noise.
        is_tiny = x.abs() < torch.finfo(x.dtype).eps ** 0.5
        return function(x).sub_(at_zero).div_(x).masked_fill_(is_tiny, slope_at_zero).mul_(gradient)

    result = CustomGradient.apply(x, call.run_on(x.detach()), pullback, x.detach())
    return mark(call.trace.record_bias(result, at_zero, cells), cells, role)


def _at_zero(call: Call) -> tuple[Tensor | None, float]:
    """An activation's value f(0), or None if that is zero, and its slope f'(0). Both are cached for the pass."""
    options, x = (*call.args[1:], *call.kwargs.items()), call.input
    key = (call.func, x.dtype, x.device, repr(options)) if not tensors_in(options) else None
    if key is None or key not in call.trace.at_zero:
        # A recomputed block must save the same tensors as before, so these stay out of its sight.
        with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach):
            zero = x.new_zeros(1).requires_grad_()
            value = call.run_on(zero)
            slope = float(torch.autograd.grad(value.mean(), zero)[0])
        call.trace.at_zero[key] = (value.detach() if value.any() else None, slope)
    return call.trace.at_zero[key]


@rule("pow")
def power(call: Call) -> Tensor:
    """The rule for x ** p: that of an activation function if p >= 1. A root or an inverse is held fixed, as in a norm.

    Both are our own choice.
    """
    exponent = call.get(1, "exponent")
    if isinstance(exponent, int | float) and exponent >= 1:
        return activation(call)
    return frozen_gate(call) if not note_of(exponent) else call.frozen(Role.NO_RULE)


@rule("rsqrt sqrt reciprocal rtruediv rdiv log log2 sign sgn softmin log_softmax detach data")
def frozen_gate(call: Call) -> Tensor:
    """The rule for roots, reciprocals, logarithms and the like: detach the result, which may then only be a factor.

    It is our own choice, since these functions have no affine form at 0.
    """
    return call.frozen(Role.FROZEN_GATE, cells_of(call.input))


@rule("softmax")
def softmax(call: Call) -> Tensor:
    """Softmax is held fixed (OMENN), or gives its input z the gradient s (g - sum(g s)), s = softmax(z / temperature).

    At temperature 1 that is the true gradient (AttnLRP, proposition 3.1). GIM takes it at 2.
    """
    z, temperature = call.input, call.trace.rules.softmax_temperature
    if not (call.trace.rules.follows_attention and is_signal(z)):
        return frozen_gate(call)
    if temperature == 1:
        return mark(call.run(), cells_of(z))
    return mark(tempered(call.run_on(z / temperature), call.run_on(z.detach()), temperature), cells_of(z))


def tempered(softer: Tensor, value: Tensor, temperature: float) -> Tensor:
    """`value`, but with the gradient of `softer`, which is the same computation on logits divided by `temperature`.

    GIM leaves out the chain rule's factor of 1 / temperature, so the gradient is multiplied by the temperature.
    """
    return CustomGradient.apply(softer, value, lambda gradient: gradient * temperature)


@rule("glu")
def gated_linear_unit(call: Call) -> Tensor:
    """The rule for GLU, a * sigmoid(b): the sigmoid is held fixed, as in any product (our own choice).

    Under `true_activations`, the two factors each get half of the gradient, as those of a gated MLP do in GIM.
    """
    if not is_signal(call.input):
        return _frozen_like(call, None)
    axis, cells = call.option(1, "dim", -1), cells_of(call.input)
    signal, gate = call.input.chunk(2, axis)
    cells = None if cells is None else cells.chunk(2, axis)[0]
    if call.trace.rules.true_activations:
        return mark(product(call, signal, gate.sigmoid(), torch.mul)[0], cells)
    return mark(signal * gate.detach().sigmoid(), cells)


def is_part_of_activation(call: Call) -> bool:
    """Whether the call is an activation, or one step of an activation that a model writes out in several operations.

    GPT-2 computes its GELU as a product of x and a tanh. Such a product must not be halved as a gated MLP's is. The
    difference is that both of its factors are elementwise functions of one tensor, which we call their *origin*.
    """
    signals = call.dependent
    return _is_elementwise(call) and all(map(is_signal, signals)) and len(set(map(_origin, signals))) == 1


def with_true_gradient(call: Call) -> Tensor:
    """Run an activation function, or one step of one, with its true gradient f'(x) in place of (f(x) - f(0)) / x.

    That is GIM's rule. Recognising the steps as elementwise functions of one tensor is our own choice.
    """
    result = mark(call.run(), broadcast_cells(call))
    if note := note_of(result):
        note.origin = _origin(call.dependent[0])
    return result


def _is_elementwise(call: Call) -> bool:
    """Whether the call is an elementwise function that an activation may consist of.

    Roots, and divisors that depend on the input, are left out: they belong to norms, which stay fixed.
    """
    if call.name == "pow":
        exponent = call.get(1, "exponent")
        return isinstance(exponent, int | float) and exponent >= 1
    if call.name in ("div", "divide", "true_divide", "truediv"):
        return not note_of(call.get(1, "other")) and not call.kwargs.get("rounding_mode")
    return call.name in _ARITHMETIC or RULES[call.name] in (activation, piecewise_linear)


def _origin(signal: Tensor) -> object:
    """An object that identifies the tensor of which `signal` is an elementwise function: x and tanh(x) share one.

    It is made on first use.
    """
    note = note_of(signal)
    assert note is not None
    if note.origin is None:
        note.origin = object()
    return note.origin
