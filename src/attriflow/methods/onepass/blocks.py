"""Hooks on a model's blocks, to decompose the output at each block's input, or to save memory.

A *block* is a member of a `ModuleList` or `Sequential`. Its input x is a *cut* if every path from the model's input to
its output passes through x. Autograd's graph shows that, so no architecture needs code of its own. At each cut, x times
its gradient, plus the contributions of the biases that enter later, sums to the output.

Under the option `recompute`, only each block's input is kept, and the block runs again when the backward pass reaches
it. That costs one more forward pass, and the start of the prompt is no longer run just once for all texts. A model
whose blocks change their own input is refused, and so is one with its own gradient checkpointing on.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from types import TracebackType

from torch import Tensor, nn
from torch.overrides import wrap_torch_function
from torch.utils.checkpoint import CheckpointError, checkpoint

from attriflow.errors import AttriflowWarning, UnsupportedError
from attriflow.methods.onepass.call import Call, rule
from attriflow.methods.onepass.trace import is_signal, map_tensors, mark, note_of, tensors_in
from attriflow.models.running.runtime import hooked, replaced

RulesContext = Callable[[], AbstractContextManager[object]]
"""A function that returns a context in which torch operations get the attribution method's modified gradients."""
_NOT_REPEATABLE = (
    "A block of this model changes its own input or state, so it cannot run twice. Leave the option 'recompute' out."
)
_OWN_CHECKPOINTS = (
    "A model's own gradient checkpointing bypasses the rules. If it is on, switch it off, as with "
    "model.set_grad_checkpointing(False), and use the option 'recompute' instead."
)


@wrap_torch_function(lambda tensor: (tensor,))
def block_input(tensor: Tensor) -> Tensor:
    """Return the tensor unchanged, as a torch operation that the engine intercepts and gives to `possible_cut`."""
    return tensor


@rule("block_input")
def possible_cut(call: Call) -> Tensor:
    """Return a block's input x unchanged, and have the backward pass record x times its gradient.

    That counts only if x proves to be a *cut*: a tensor on every path from the model's input to its output. Summing
    over blocks is Libra FullGrad+'s idea (Mehri et al., arXiv 2411.16760). Keeping it exact is ours.
    """
    x, note = call.input, note_of(call.input)
    if note is None or not is_signal(x) or call.trace.is_cut(x):
        return x
    return mark(call.trace.record_cut(x, note.cells), note.cells, note.role)


@contextmanager
def marking_blocks(model: nn.Module) -> Iterator[None]:
    """Within this context, each block's input passes through `block_input`, so the output can be decomposed there."""

    def mark_input(module: nn.Module, args: tuple[object, ...]) -> tuple[object, ...]:
        return (block_input(args[0]), *args[1:]) if args and isinstance(args[0], Tensor) else args

    with hooked([block.register_forward_pre_hook(mark_input) for block in blocks(model)]):
        yield


def blocks(model: nn.Module) -> set[nn.Module]:
    """A model's blocks: each member of a `ModuleList` or `Sequential` that contains several layers with weights.

    If there are fewer than two, as in VGG, the members with a single convolution are taken, if there are two or more.
    """
    containers = [module for module in model.modules() if isinstance(module, nn.ModuleList | nn.Sequential)]
    members = {member for container in containers for member in container}
    composite = {member for member in members if sum(map(_is_layer, member.modules())) > 1}
    single = {member for member in members - composite if any(isinstance(part, nn.Conv2d) for part in member.modules())}
    # One composite member is only a wrapper around the real stack.
    return single if len(composite) < 2 <= len(single) else composite


def _is_layer(module: nn.Module) -> bool:
    """Whether the module has an attribute `weight`. A norm without parameters has one too, which holds None."""
    return hasattr(module, "weight")


@contextmanager
def recomputing_blocks(model: nn.Module, rules: RulesContext) -> Iterator[None]:
    """Within this context, each outermost block keeps only its input, and runs again in the backward pass."""
    all_blocks = blocks(model)
    if not all_blocks:
        warnings.warn(
            "This model has no list of blocks, so 'recompute' saves no memory.", AttriflowWarning, stacklevel=2
        )
    inner: set[nn.Module] = set()
    for block in all_blocks:
        inner |= set(block.modules()) - {block}
    with ExitStack() as stack:
        for block in all_blocks - inner:
            stack.enter_context(replaced(block, "forward", partial(_checkpointed, block.forward, rules)))
        yield


def _checkpointed(forward: Callable[..., object], rules: RulesContext, /, *args: object, **kwargs: object) -> object:
    """Run a block's `forward` under torch's gradient checkpointing.

    Its reruns in the backward pass happen within the context `rules()`, so that they get the same modified gradients.
    """
    # The first run may add to the lists and dicts that it is given, so each later one gets them as they are now.
    arguments = map_tensors(lambda tensor: tensor, (args, kwargs))
    versions = [tensor._version for tensor in tensors_in(arguments)]
    first_run = [(args, kwargs)]

    def run() -> object:
        run_args, run_kwargs = first_run.pop() if first_run else map_tensors(lambda tensor: tensor, arguments)
        return forward(*run_args, **run_kwargs)

    @contextmanager
    def under_rules() -> Iterator[None]:
        if versions != [tensor._version for tensor in tensors_in(arguments)]:
            raise UnsupportedError(_NOT_REPEATABLE)
        with rules():
            yield

    def contexts() -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
        return nullcontext(), _ReusableContext(under_rules)

    return checkpoint(run, use_reentrant=False, preserve_rng_state=False, context_fn=contexts)


class _ReusableContext(AbstractContextManager[None]):
    """A context manager that can be entered many times, since each backward pass enters it anew."""

    def __init__(self, new_context: Callable[[], AbstractContextManager[None]]) -> None:
        self._new_context = new_context

    def __enter__(self) -> None:
        self._current = self._new_context()
        self._current.__enter__()

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        return self._current.__exit__(error_type, error, traceback)


@contextmanager
def refusing_changed_blocks(is_recomputed: bool) -> Iterator[None]:
    """Around a backward pass: if a checkpointed block's two runs differ, raise an error that says what to do."""
    try:
        yield
    except CheckpointError:
        raise UnsupportedError(f"{_NOT_REPEATABLE} {_OWN_CHECKPOINTS}" if is_recomputed else _OWN_CHECKPOINTS) from None
