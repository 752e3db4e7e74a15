"""Progress bars for long work. They appear only inside a `with shown():` block, in a terminal or a notebook."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Timer
from typing import TypeVar

T = TypeVar("T")
_QUIET_SECONDS = 1.0
"""How long the bars wait before they appear, so that quick work shows none."""


class _Bars:
    """The progress bars on stderr, which can be hidden and shown again."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self.rows = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=Console(file=sys.stderr),
        )

    def open(self) -> None:
        from rich.live import Live

        # A display that was started again would erase what has been printed since, so each opening has its own.
        self._live = Live(self.rows, console=self.rows.console, transient=True, redirect_stdout=False)
        self._timer = Timer(_QUIET_SECONDS, self._live.start, [True])
        self._timer.start()

    def close(self) -> None:
        self._timer.cancel()
        self._timer.join()
        self._live.stop()

    @contextmanager
    def bar(self, label: str, total: int) -> Iterator[Callable[[int], object]]:
        row = self.rows.add_task(label, total=total)
        try:
            yield lambda done: self.rows.advance(row, done)
        finally:
            self.rows.remove_task(row)


class _NotebookBars:
    """A notebook can redraw only its last line, so it shows just the outermost of the bars."""

    _is_busy = False

    def open(self) -> None:
        pass

    close = open

    @contextmanager
    def bar(self, label: str, total: int) -> Iterator[Callable[[int], object]]:
        from tqdm import tqdm

        was_busy, self._is_busy = self._is_busy, True
        try:
            with tqdm(desc=label, total=total, unit="", leave=False, delay=_QUIET_SECONDS, disable=was_busy) as bar:
                yield bar.update
        finally:
            self._is_busy = was_busy


_BARS: ContextVar[_Bars | _NotebookBars | None] = ContextVar("attriflow_progress", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Within this block, show a progress bar for each `counter`, in a terminal or a notebook."""
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    if _BARS.get() or not (is_notebook or _is_terminal()):
        yield
        return
    bars = _NotebookBars() if is_notebook else _Bars()
    token = _BARS.set(bars)
    bars.open()
    try:
        yield
    finally:
        bars.close()
        _BARS.reset(token)


@contextmanager
def paused() -> Iterator[None]:
    """Hide the progress bars while this block prints to the same terminal."""
    bars = _BARS.get()
    if bars is None or not sys.stdout.isatty():
        yield
        return
    bars.close()
    try:
        yield
    finally:
        bars.open()


@contextmanager
def counter(label: str, total: int, above: int = 1) -> Iterator[Callable[[int], object]]:
    """Add a progress bar for this block, and yield a function that advances it by a number of items.

    There is a bar only within `shown`, and only if `total` exceeds `above`.
    """
    bars = _BARS.get()
    if bars is None or total <= above:
        yield lambda done: None
        return
    with bars.bar(label, total) as advance:
        yield advance


def counted(label: str, items: Collection[T]) -> Iterator[T]:
    """Iterate over the items, with a progress bar of how many are done."""
    with counter(label, len(items)) as advance:
        for item in items:
            yield item
            advance(1)


def _is_terminal() -> bool:
    """Whether stderr is a terminal. False if the program has no stderr, or has replaced it by an object without
    `isatty`."""
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):
        return False
