"""Keeping only each block's input, and running the block again when the backward pass reaches it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial

from torch import nn
from torch.utils.checkpoint import CheckpointError, checkpoint

from attriflow.errors import AttriflowWarning, UnsupportedError
from attriflow.methods.onepass.cuts import blocks
from attriflow.methods.onepass.trace import map_tensors, tensors_in
from attriflow.models.runtime import replaced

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
    if not (found := blocks(model)):
        warnings.warn(
            "This model has no list of blocks, so 'recompute' saves no memory.", AttriflowWarning, stacklevel=2
        )
    inner = {part for block in found for part in block.modules() if part is not block}
    with ExitStack() as stack:
        for block in found - inner:
            stack.enter_context(replaced(block, "forward", partial(_checkpointed, block.forward, rules)))
        yield


def _checkpointed(forward: Callable[..., object], rules: Rules, /, *args: object, **kwargs: object) -> object:
    # The first run may add to the lists and dicts that it is given, so the second gets them as they are now.
    kept = map_tensors(lambda tensor: tensor, (args, kwargs))
    versions = [tensor._version for tensor in tensors_in(kept)]
    runs = [kept, (args, kwargs)]

    def run() -> object:
        own_args, own_kwargs = runs.pop()
        return forward(*own_args, **own_kwargs)

    @contextmanager
    def again() -> Iterator[None]:
        if versions != [tensor._version for tensor in tensors_in(kept)]:
            raise UnsupportedError(_NOT_REPEATABLE)
        with rules():
            yield

    return checkpoint(run, use_reentrant=False, preserve_rng_state=False, context_fn=lambda: (nullcontext(), again()))


@contextmanager
def refusing_changed_blocks(is_recomputed: bool) -> Iterator[None]:
    """For the backward pass, in which torch compares each block's two runs."""
    try:
        yield
    except CheckpointError:
        raise UnsupportedError(f"{_NOT_REPEATABLE} {_OWN_CHECKPOINTS}" if is_recomputed else _OWN_CHECKPOINTS) from None
