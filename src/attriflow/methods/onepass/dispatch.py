"""The `TorchFunctionMode` that intercepts each operation of a forward pass, to give it a modified gradient."""

from dataclasses import dataclass
from functools import cache
from types import FunctionType, GetSetDescriptorType, MethodWrapperType, TracebackType
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from attriflow.errors import AttriflowError, UnsupportedError
from attriflow.methods.onepass import blocks, rules_attention, rules_layers, rules_shape  # noqa: F401 (they fill RULES)
from attriflow.methods.onepass.call import MULTIPLIES, RULES, Call
from attriflow.methods.onepass.gamma import with_gamma
from attriflow.methods.onepass.rules_elementwise import is_part_of_activation, with_true_gradient
from attriflow.methods.onepass.trace import (
    Role,
    Trace,
    cells_of,
    depth_of,
    is_signal,
    mark,
    note_of,
    role_of,
    set_depth,
    tensors_in,
)
from attriflow.methods.onepass.widening import widened
from attriflow.models.running.function_modes import Arguments, FunctionMode, Keywords, Operation
from attriflow.models.running.linear import linear
from attriflow.models.running.runtime import unwrapped


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READS_NO_VALUES = _names(
    "shape size dim ndim dtype device layout numel len stride is_contiguous is_floating_point is_cuda is_nested "
    "requires_grad grad_fn _version zeros_like ones_like empty_like full_like new_zeros new_ones new_full new_empty "
    "new_tensor"
)
_LEAVES_TORCH = _names("item tolist numpy array dlpack")
_RANDOM = _names("bernoulli rand rand_like randn randn_like normal uniform multinomial gumbel_softmax")
_DROPOUTS = _names("dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout")
_COMPOSITES = _names("multi_head_attention_forward")
"""torch's functions that need no rule, because the operations that they consist of are intercepted in turn."""
_CASTS = _names("to type type_as float double half bfloat16")
_GATE_MAKERS = _names("softmax sigmoid")
_SHOWS_TRAINING = _DROPOUTS | _RANDOM | _names("scaled_dot_product_attention batch_norm instance_norm")
_HAS_WEIGHTS = ("linear", "conv", "addmm")
_OPERATOR_RULES = {"radd": "add", "rmul": "mul", "rsub": "rsub", "iadd": "add", "isub": "sub", "imul": "mul"}
_OPERATOR_RULES |= {"itruediv": "div", "idiv": "div", "ipow": "pow"}
"""For Python's reflected and augmented operators, such as `__radd__` and `__iadd__`, the name of the rule."""
_EVAL_REMEDY = "Call model.eval() first."


@dataclass(frozen=True, slots=True)
class _Spelling:
    """A torch function's name, parsed into the operation's plain name and whether the function works in place."""

    name: str
    """The name that the function's rule is registered under, such as `add` for `add_` and `__iadd__`."""
    is_in_place: bool


@cache
def _spelling(torch_name: str) -> _Spelling:
    name = torch_name.strip("_") if torch_name.endswith("_") and torch_name != "requires_grad_" else torch_name
    has_suffix = torch_name.endswith("_") and not torch_name.endswith("__") and name != torch_name
    is_augmented = name in _OPERATOR_RULES and name.startswith("i")
    return _Spelling(_OPERATOR_RULES.get(name, name), has_suffix or is_augmented or name == "setitem")


def no_rule_error(cause: str, trace: Trace) -> UnsupportedError:
    """The error for a model that uses the operation `cause` in a way that the method has no rule for."""
    hint = "If the model ends in it, explain the logits instead" if "softmax" in cause else "Use another method for it"
    return UnsupportedError(
        f"{trace.rules.name} has no rule for the operation '{cause}' where this model uses it. {hint}."
    )


class RuleDispatch(FunctionMode):
    """While this mode is active, each torch operation gets the modified gradient that `trace.rules` prescribes.

    With a `dtype`, all that depends on the input is computed in that precision, whatever the weights' own is.
    """

    def __init__(self, trace: Trace, dtype: torch.dtype | None) -> None:
        self.trace, self.dtype = trace, dtype
        self.counters: list[tuple[Tensor, Tensor]] = []
        """The counters that the model has incremented, such as batch norm's `num_batches_tracked`.

        Each comes with its earlier value, which is restored if the pass fails.
        """

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        super().__exit__(error_type, error, traceback)
        if error_type:
            # Batch norm counts the batch before it makes the call that we refuse.
            for counter, before in reversed(self.counters):
                counter.copy_(before)

    def intercept(self, func: Operation, args: Arguments, kwargs: Keywords) -> object:
        # This runs thousands of times a pass, which on a short text is much of the time.
        torch_name = func.__name__
        spelling = _spelling(_property_name(func) if torch_name == "__get__" else torch_name)
        name = spelling.name
        if name in _READS_NO_VALUES:
            return func(*args, **kwargs)
        if name in _COMPOSITES:
            with self:
                return unwrapped(cast(FunctionType, func))(*args, **kwargs)
        if func is functional.linear and not kwargs:  # torch's attention calls it outside any layer.
            func = linear
        call = Call(self.trace, name, func, args, kwargs)
        if name in _SHOWS_TRAINING:
            _refuse_training_mode(call)
        if any(map(_is_trainable, call.tensors)):  # Weights are constants here, even those that require a gradient.
            call = call.mapped(lambda tensor: tensor.detach() if _is_trainable(tensor) else tensor)
        if not call.dependent:
            if spelling.is_in_place and name == "add" and call.input.ndim == 0 and call.input.dtype == torch.long:
                self.counters.append((call.input, call.input.clone()))
            return call.run()
        if name in _LEAVES_TORCH or torch_name == "__float__":
            raise no_rule_error(name, self.trace)
        if name in _DROPOUTS:
            return call.input
        rules = self.trace.rules
        if not rules.conserves and any(map(_is_untraced, call.dependent)):
            raise no_rule_error("TorchScript or compiled code", self.trace)  # No residual would show it.
        depth = _result_depth(call) if rules.residual_gamma else 0
        is_in_place = spelling.is_in_place or call.kwargs.pop("inplace", False)
        compute = self._in_place if is_in_place else self._apply
        # A model may switch gradients off itself. Entering the context costs as much as a small operation.
        result = compute(call) if torch.is_grad_enabled() else torch.enable_grad()(compute)(call)
        if depth:
            set_depth(result, depth)
        return None if name == "setitem" else result

    def _apply(self, call: Call) -> object:
        """Run an operation on input-dependent tensors through its function in `RULES`, which modifies its gradient.

        If it has none, the result is detached and tagged, so that an error is raised if it reaches the model's output.
        """
        dependent = call.dependent
        if self.dtype:
            if call.name in _CASTS and note_of(call.input):
                # A model's own casts would undo the precision that we compute in.
                probe: object = call.run_mapped(lambda t: t.new_empty(0))
                if not isinstance(probe, Tensor):
                    return probe  # `type()` without an argument names the type.
                if probe.is_floating_point():
                    call = Call(self.trace, call.name, Tensor.to, (call.input, probe.device), {})
            if call.func is linear:  # It widens its weights by itself, a tile at a time.
                call = call.with_args(self._widen(call.input), *call.args[1:])
            elif any(map(self._is_narrow, call.tensors)):
                call = call.mapped(self._widen)
            requested_dtype = call.kwargs.get("dtype")
            if isinstance(requested_dtype, torch.dtype) and requested_dtype.is_floating_point:
                call.kwargs["dtype"] = self.dtype
        # The argument with the highest role shows whether any is frozen.
        highest = note_of(dependent[0] if len(dependent) == 1 else max(dependent, key=role_of))
        assert highest is not None
        rules = self.trace.rules
        if highest.role >= Role.FROZEN_GATE and not (call.name.endswith("_as") or call.name == "to"):
            # Where softmax passes a gradient, what came before it needs a rule too.
            is_followed = call.name == "softmax" and rules.follows_attention and highest.role == Role.NO_RULE
            if call.name in _GATE_MAKERS and not is_followed:
                return call.frozen(Role.FROZEN_GATE, cells_of(call.input))
            is_mixed_with_signal = call.name not in MULTIPLIES and any(map(is_signal, dependent))
            is_in_attention_weights = call.name == "scaled_dot_product_attention" and is_signal(call.get(2, "value"))
            if (is_mixed_with_signal or highest.role == Role.NO_RULE) and not is_in_attention_weights:
                return call.frozen(Role.NO_RULE, cells_of(dependent[0]), highest.cause)
        if call.name not in RULES or call.kwargs.get("out") is not None:
            return call.frozen(Role.NO_RULE, cells_of(dependent[0]))
        if rules.true_activations and is_part_of_activation(call):
            return with_true_gradient(call)
        result = RULES[call.name](call)
        if rules.layer_gammas and isinstance(result, Tensor):
            return with_gamma(call, result, rules.layer_gammas)
        return result

    def _is_narrow(self, tensor: Tensor) -> bool:
        """Whether the tensor is a constant, such as a weight, in another precision than the one that we compute in."""
        return tensor.dtype != self.dtype and tensor.is_floating_point() and not note_of(tensor)

    def _widen(self, tensor: Tensor) -> Tensor:
        return widened(tensor, self.dtype) if self.dtype and self._is_narrow(tensor) else tensor

    def _in_place(self, call: Call) -> Tensor:
        """Compute out of place, then write the result back, so that every alias of the destination sees it."""
        destination = call.input
        if not destination.is_floating_point():
            call.run_mapped(Tensor.detach)
            return destination
        note = note_of(destination)
        linear_names = ("relu",) if self.trace.rules.residual_gamma else ("relu", "add")
        if call.name in linear_names and all(map(is_signal, call.args)) and not call.kwargs:
            # These are linear as they stand, and so common that the copies below would cost noticeable time.
            result = destination.relu_() if call.name == "relu" else destination.add_(call.tensor(1, "other"))
            mark(result, cells_of(destination), Role.ACTIVATED if call.name == "relu" else Role.PLAIN)
            return destination
        copy = destination.clone()
        set_depth(copy, depth_of(destination))
        if note:
            mark(copy, note.cells, note.role, note.cause)
        out_of_place = Call(self.trace, call.name, _out_of_place(call), (copy, *call.args[1:]), call.kwargs)
        result = cast(Tensor, self._apply(out_of_place))
        base = destination if destination._base is None else destination._base
        if is_signal(result) and not note_of(base) and base is not destination:
            mark(base.copy_(self.trace.constant_as_signal(base)), None)
            assert destination.grad_fn is not None  # Reading it attaches the view to its base's new graph.
        destination.copy_(result)
        if written := note_of(result):
            mark(destination, written.cells, written.role, written.cause)
            if base is not destination and written.role >= Role.FROZEN_GATE:
                mark(base, None, Role.NO_RULE if is_signal(base) else written.role, written.cause)
        return destination


def _result_depth(call: Call) -> int:
    """How many layers with weights lie between the model's input and the call's result."""
    deepest = max(map(depth_of, call.dependent))
    return deepest + 1 if call.name.startswith(_HAS_WEIGHTS) else deepest


def _is_untraced(tensor: Tensor) -> bool:
    """Whether a tensor that depends on the input came from operations that were not intercepted, as in TorchScript."""
    return "_omenn" not in tensor.__dict__ and tensor._base is None


def _is_trainable(tensor: Tensor) -> bool:
    return tensor.requires_grad and tensor.grad_fn is None


def _property_name(getter: object) -> str:
    """The name of a tensor's property, such as `shape`, which torch hands over as its descriptor's `__get__`."""
    return cast(GetSetDescriptorType, cast(MethodWrapperType, getter).__self__).__name__


def _out_of_place(call: Call) -> Operation:
    """A function that computes what an in-place call does, but leaves its first argument as it is."""
    func, method = call.func, getattr(Tensor, call.name, None)
    if method and (call.name in ("add", "sub", "mul", "div", "pow") or func.__name__.endswith("_")):
        return method

    def on_a_copy(destination: Tensor, *args: object, **kwargs: object) -> Tensor:
        copy = destination.clone()
        result = func(copy, *args, **kwargs)
        return copy if result is None else result

    return on_a_copy


def _refuse_training_mode(call: Call) -> None:
    """Raise an error if the call shows that the model is in training mode, or draws random numbers."""
    if call.name in _DROPOUTS and call.option(1, "p", 0.5) and call.get(2, "training", call.kwargs.get("train", True)):
        raise AttriflowError(f"The model is in training mode: its dropout is active. {_EVAL_REMEDY}")
    if call.name == "scaled_dot_product_attention" and call.option(4, "dropout_p", 0.0) > 0:
        raise AttriflowError(f"The model is in training mode: its attention dropout is active. {_EVAL_REMEDY}")
    # Weight standardisation also uses batch statistics, but of a constant and without keeping any.
    standardises_weights = call.name == "batch_norm" and not call.dependent and call.get(1, "running_mean") is None
    if call.name == "batch_norm" and call.get(5, "training") and not standardises_weights:
        raise AttriflowError(f"The model is in training mode: its batch norm mixes the rows. {_EVAL_REMEDY}")
    if call.name == "instance_norm" and call.get(5, "use_input_stats") and call.get(1, "running_mean") is not None:
        raise AttriflowError(f"The model is in training mode: its instance norm is learning. {_EVAL_REMEDY}")
    if call.name in _RANDOM:
        raise AttriflowError(f"The model draws random numbers with '{call.name}', as in training mode. {_EVAL_REMEDY}")


def refuse_frozen_output(output: Tensor, trace: Trace) -> None:
    """Raise an error if the model's output is detached from its input, as after an operation without a gradient rule.

    The error names the operation that detached it.
    """
    for tensor in tensors_in(output):
        if (note := note_of(tensor)) and note.role >= Role.FROZEN_GATE:
            raise no_rule_error(note.cause, trace)
