"""The torch function mode that sends each operation to its rule."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from attriflow.errors import AttriflowError, UnsupportedError
from attriflow.methods.onepass import cuts, rules_elementwise, rules_layers, rules_shape  # noqa: F401 (they fill RULES)
from attriflow.methods.onepass.call import MULTIPLIES, RULES, Call
from attriflow.methods.onepass.trace import (
    Role,
    Trace,
    cells_of,
    depth_of,
    is_signal,
    map_tensors,
    mark,
    note_of,
    role_of,
    set_depth,
    tensors_in,
)
from attriflow.methods.onepass.widening import widened
from attriflow.models.runtime import unwrapped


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
_CASTS = _names("to type type_as float double half bfloat16")
_GATE_MAKERS = _names("softmax sigmoid")
_HAS_WEIGHTS = ("linear", "conv", "addmm")
_REFLECTED = {"radd": "add", "rmul": "mul", "rsub": "rsub", "iadd": "add", "isub": "sub", "imul": "mul"}
_REFLECTED |= {"itruediv": "div", "idiv": "div", "ipow": "pow"}
_EVAL_REMEDY = "Call model.eval() first."


def no_rule(cause: str, trace: Trace) -> UnsupportedError:
    hint = "If the model ends in it, explain the logits instead" if "softmax" in cause else "Use another method for it"
    return UnsupportedError(
        f"{trace.rules.name} has no rule for the operation '{cause}' where this model uses it. {hint}."
    )


class Linearise(TorchFunctionMode):
    def __init__(self, trace: Trace, dtype: torch.dtype | None) -> None:
        self.trace, self.dtype = trace, dtype
        self.counters: list[tuple[Tensor, Tensor]] = []

    def __exit__(self, kind: Any, *details: Any) -> None:
        super().__exit__(kind, *details)
        if kind:
            # Batch norm counts the batch before it makes the call that we refuse.
            for counter, before in reversed(self.counters):
                counter.copy_(before)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        raw = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        name = raw.strip("_") if raw.endswith("_") and raw != "requires_grad_" else raw
        if name in _READS_NO_VALUES:
            return func(*args, **kwargs)
        if name in _COMPOSITES:
            with self:
                return unwrapped(func)(*args, **kwargs)
        in_place = (raw.endswith("_") and not raw.endswith("__") and name != raw) or name == "setitem"
        in_place = in_place or (name in _REFLECTED and name[0] == "i")
        call = Call(self.trace, _REFLECTED.get(name, name), func, args, kwargs)
        _refuse_randomness(call)
        # Weights are constants here, even those that require a gradient.
        call.args, call.kwargs = map_tensors(_without_gradient, args), map_tensors(_without_gradient, kwargs)
        if not call.dependent:
            if in_place and name == "add" and args[0].ndim == 0 and args[0].dtype == torch.long:
                self.counters.append((args[0], args[0].clone()))
            return call.run()
        if name in _LEAVES_TORCH or raw == "__float__":
            raise no_rule(name, self.trace)
        if name in _DROPOUTS:
            return call.input
        if not self.trace.rules.conserves and any(map(_is_untraced, call.dependent)):
            raise no_rule("TorchScript or compiled code", self.trace)  # No residual would show it.
        depth = (
            max(map(depth_of, call.dependent)) + name.startswith(_HAS_WEIGHTS) if self.trace.rules.residual_gamma else 0
        )
        with torch.enable_grad():
            if in_place or _take_inplace_flag(call):
                self._in_place(call)
                result = args[0]
            else:
                result = self._apply(call)
        if depth:
            set_depth(result, depth)
        return None if name == "setitem" else result

    def _apply(self, call: Call) -> Any:
        dependent = call.dependent
        if call.name in _CASTS and note_of(call.input) and self.dtype:
            # A model's own casts would undo the precision that we compute in.
            cast = call.run_mapped(lambda t: t.new_empty(0))
            if not isinstance(cast, Tensor):
                return cast  # `type()` without an argument names the type.
            if cast.is_floating_point():
                call.func, call.args, call.kwargs = Tensor.to, (call.input, cast.device), {}
        if self.dtype:
            call.args, call.kwargs = map_tensors(self._widen, call.args), map_tensors(self._widen, call.kwargs)
            if isinstance(call.kwargs.get("dtype"), torch.dtype) and call.kwargs["dtype"].is_floating_point:
                call.kwargs["dtype"] = self.dtype
        worst = note_of(max(dependent, key=role_of))
        assert worst is not None
        shapes_only = call.name.endswith("_as") or call.name == "to"
        if worst.role >= Role.FROZEN_GATE and not shapes_only:
            # Where softmax passes a gradient, what came before it needs a rule too.
            is_followed = call.name == "softmax" and self.trace.rules.follows_attention and worst.role == Role.NO_RULE
            if call.name in _GATE_MAKERS and not is_followed:
                return call.frozen(Role.FROZEN_GATE, cells_of(call.input))
            mixed = any(map(is_signal, dependent)) and call.name not in MULTIPLIES
            only_weights = call.name == "scaled_dot_product_attention" and is_signal(call.get(2, "value"))
            if (mixed or worst.role == Role.NO_RULE) and not only_weights:
                return call.frozen(Role.NO_RULE, cells_of(dependent[0]), worst.cause)
        if call.name not in RULES or call.kwargs.get("out") is not None:
            return call.frozen(Role.NO_RULE, cells_of(dependent[0]))
        return RULES[call.name](call)

    def _widen(self, tensor: Tensor) -> Tensor:
        narrow = tensor.is_floating_point() and tensor.dtype != self.dtype and not note_of(tensor)
        return widened(tensor, self.dtype) if narrow and self.dtype else tensor

    def _in_place(self, call: Call) -> None:
        """Compute out of place, then write the result back, so that every alias of the destination sees it."""
        destination = call.input
        if not destination.is_floating_point():
            call.run_mapped(Tensor.detach)
            return
        note = note_of(destination)
        plain = ("relu",) if self.trace.rules.residual_gamma else ("relu", "add")
        if call.name in plain and all(map(is_signal, call.args)) and not call.kwargs:
            # Linear as they stand, and common enough that the copies would show.
            result = destination.relu_() if call.name == "relu" else destination.add_(call.args[1])
            mark(result, cells_of(destination), Role.ACTIVATED if call.name == "relu" else Role.PLAIN)
            return
        copy = destination.clone()
        set_depth(copy, depth_of(destination))
        if note:
            mark(copy, note.cells, note.role, note.cause)
        call.args = (copy, *call.args[1:])
        call.func = _out_of_place(call)
        result = self._apply(call)
        base = destination if destination._base is None else destination._base
        if is_signal(result) and not note_of(base) and base is not destination:
            mark(base.copy_(self.trace.lift(base)), None)
            assert destination.grad_fn is not None  # Reading it attaches the view to its base's new graph.
        destination.copy_(result)
        if written := note_of(result):
            mark(destination, written.cells, written.role, written.cause)
            if base is not destination and written.role >= Role.FROZEN_GATE:
                mark(base, None, Role.NO_RULE if is_signal(base) else written.role, written.cause)


def _is_untraced(tensor: Tensor) -> bool:
    """It depends on the input through operations that this mode did not see."""
    return "_omenn" not in tensor.__dict__ and tensor._base is None


def _without_gradient(tensor: Tensor) -> Tensor:
    return tensor.detach() if tensor.requires_grad and tensor.grad_fn is None else tensor


def _take_inplace_flag(call: Call) -> bool:
    return bool(call.kwargs.pop("inplace", False))


def _out_of_place(call: Call) -> Any:
    func = call.func
    if call.name in ("add", "sub", "mul", "div", "pow") or (func.__name__.endswith("_") and hasattr(Tensor, call.name)):
        return getattr(Tensor, call.name)

    def on_a_copy(destination: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        copy = destination.clone()
        result = func(copy, *args, **kwargs)
        return copy if result is None else result

    return on_a_copy


def _refuse_randomness(call: Call) -> None:
    if call.name in _DROPOUTS and call.get(1, "p", 0.5) > 0 and call.get(2, "training", call.kwargs.get("train", True)):
        raise AttriflowError(f"The model is in training mode: its dropout is active. {_EVAL_REMEDY}")
    if call.name == "scaled_dot_product_attention" and call.get(4, "dropout_p", 0) > 0:
        raise AttriflowError(f"The model is in training mode: its attention dropout is active. {_EVAL_REMEDY}")
    # Weight standardisation also uses batch statistics, but of a constant and without keeping any.
    standardises_weights = call.name == "batch_norm" and not call.dependent and call.get(1, "running_mean") is None
    if call.name == "batch_norm" and call.get(5, "training") and not standardises_weights:
        raise AttriflowError(f"The model is in training mode: its batch norm mixes the rows. {_EVAL_REMEDY}")
    if call.name == "instance_norm" and call.get(5, "use_input_stats") and call.get(1, "running_mean") is not None:
        raise AttriflowError(f"The model is in training mode: its instance norm is learning. {_EVAL_REMEDY}")
    if call.name in _RANDOM:
        raise AttriflowError(f"The model draws random numbers with '{call.name}', as in training mode. {_EVAL_REMEDY}")


def require_signal(output: Tensor, trace: Trace) -> None:
    for tensor in tensors_in(output):
        if (note := note_of(tensor)) and note.role >= Role.FROZEN_GATE:
            raise no_rule(note.cause, trace)
