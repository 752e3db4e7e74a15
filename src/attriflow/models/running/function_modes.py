"""The base class of our torch function modes, which intercept each call of a torch function."""

from collections.abc import Callable
from types import TracebackType
from typing import Self

from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode

Operation = Callable[..., Tensor]
"""A torch function, as a `TorchFunctionMode` receives it. A few return several tensors, or a shape."""
Arguments = tuple[object, ...]
"""The positional arguments of a call of a torch function."""
Keywords = dict[str, object]
"""The keyword arguments of a call of a torch function."""


class FunctionMode(TorchFunctionMode):
    """A mode that knows our `linear` as one operation, and that does nothing outside its `with` block.

    torch takes a mode off its stack while the mode handles a call. After a Ctrl-C at that moment, the mode is missing
    when its block ends, and comes back once the traceback is freed. It must not then act on the user's own code.
    """

    _open_blocks = 0

    def intercept(self, func: Operation, args: Arguments, kwargs: Keywords) -> object:
        """Handle one call of a torch function, and return its result."""
        raise NotImplementedError

    def __torch_function__(
        self, func: Operation, types: object, args: Arguments = (), kwargs: Keywords | None = None
    ) -> object:
        return self.intercept(func, args, kwargs or {}) if self._open_blocks else func(*args, **(kwargs or {}))

    def __enter__(self) -> Self:
        super().__enter__()
        self._open_blocks += 1
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._open_blocks -= 1
        if _get_current_function_mode() is self:
            super().__exit__(error_type, error, traceback)


def is_next_mode_ours() -> bool:
    """Whether the next call of a torch function goes to a `FunctionMode`, and not to, say, a plug-in's own mode."""
    return isinstance(_get_current_function_mode(), FunctionMode)
