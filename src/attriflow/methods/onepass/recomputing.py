"""Keeping only each block's input, and running the block again when the backward pass reaches it.

That costs one more forward pass, and the shared prefix. A model whose blocks change their own input is refused, and so
is one with its own gradient checkpointing on.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from types import TracebackType

from torch import nn
from torch.utils.checkpoint import CheckpointError, checkpoint

from attriflow.errors import AttriflowWarning, UnsupportedError
from attriflow.methods.onepass.cuts import blocks
from attriflow.methods.onepass.trace import map_tensors, tensors_in
from attriflow.models.running.runtime import replaced

Rules = Callable[[], AbstractContextManager[object]]
"""Puts the engine's rules in force."""
_NOT_REPEATABLE = (
    "A block of this model changes its own input or state, so it cannot run twice. Leave the option 'recompute' out."
)
_OWN_CHECKPOINTS = (
    "A model's own gradient checkpointing bypasses the rules. If it is on, switch it off, as with "
    "model.set_grad_checkpointing(False), and use the option 'recompute' instead."
)


@contextmanager
def recomputing_blocks(model: nn.Module, rules: Rules) -> Iterator[None]:
    if not (listed := blocks(model)):
        warnings.warn(
            "This model has no list of blocks, so 'recompute' saves no memory.", AttriflowWarning, stacklevel=2
        )
    inner = {part for block in listed for part in block.modules() if part is not block}
    with ExitStack() as stack:
        for block in listed - inner:
            stack.enter_context(replaced(block, "forward", partial(_checkpointed, block.forward, rules)))
        yield


def _checkpointed(forward: Callable[..., object], rules: Rules, /, *args: object, **kwargs: object) -> object:
    # The first run may add to the lists and dicts that it is given, so each later one gets them as they are now.
    kept = map_tensors(lambda tensor: tensor, (args, kwargs))
    versions = [tensor._version for tensor in tensors_in(kept)]
    first_run = [(args, kwargs)]

    def run() -> object:
        given, keywords = first_run.pop() if first_run else map_tensors(lambda tensor: tensor, kept)
        return forward(*given, **keywords)

    @contextmanager
    def again() -> Iterator[None]:
        if versions != [tensor._version for tensor in tensors_in(kept)]:
            raise UnsupportedError(_NOT_REPEATABLE)
        with rules():
            yield

    def contexts() -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
        return nullcontext(), _EachTime(again)

    return checkpoint(run, use_reentrant=False, preserve_rng_state=False, context_fn=contexts)


class _EachTime(AbstractContextManager[None]):
    """A context that can be entered once for each backward pass."""

    def __init__(self, make: Callable[[], AbstractContextManager[None]]) -> None:
        self._make = make

    def __enter__(self) -> None:
        self._current = self._make()
        self._current.__enter__()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool | None:
        return self._current.__exit__(kind, error, traceback)


@contextmanager
def refusing_changed_blocks(is_recomputed: bool) -> Iterator[None]:
    """For the backward pass, in which torch compares each block's two runs."""
    try:
        yield
    except CheckpointError:
        raise UnsupportedError(f"{_NOT_REPEATABLE} {_OWN_CHECKPOINTS}" if is_recomputed else _OWN_CHECKPOINTS) from None
