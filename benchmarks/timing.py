"""Times attriflow and another implementation in turn, and measures peak memory."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch

from attriflow.models.running.products import prefers_onednn

Ours = TypeVar("Ours")
Theirs = TypeVar("Theirs")


@dataclass
class Pair(Generic[Ours, Theirs]):
    """Two ways to do the same work, ours and another, that are timed against each other."""

    work: str
    """The description of the work, for the table."""
    against: str
    """The description of the other way, for the table."""
    ours: Callable[[], Ours]
    theirs: Callable[[], Theirs]
    agree: Callable[[Ours, Theirs], str]
    """A check of the two results. It raises an error if they disagree, and otherwise returns a remark for the table."""
    target_ratio: float | None
    """The most that our time divided by theirs should be, or None if there is no target."""
    is_long: bool = False
    """Whether the work takes minutes, or runs in fresh processes. It needs no warming up then, and is timed once."""


def by_processor(on_amd: float, elsewhere: float) -> float:
    """Choose a target. It is stricter on an AMD processor, where attriflow has a faster matrix product than torch."""
    return on_amd if prefers_onednn() else elsewhere


def _median_and_range(seconds: list[float]) -> str:
    if len(seconds) == 1:
        return f"{seconds[0]:.1f} (one run)"
    return f"{statistics.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"


class _Stopwatch:
    """The seconds that each run of a pair took: one list for ours, and one for theirs."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.seconds: tuple[list[float], list[float]] = ([], [])

    def run(self, pair: Pair[Ours, Theirs]) -> tuple[Ours, Theirs]:
        started = self._clock()
        ours = pair.ours()
        between = self._clock()
        theirs = pair.theirs()
        self.seconds[0].append(between - started)
        self.seconds[1].append(self._clock() - between)
        return ours, theirs


def measure(pair: Pair, repeats: int, clock: Callable[[], float]) -> str:
    """Time both sides of a pair, and return a row of the Markdown table.

    A first pass checks the results and warms both sides up. Its times are used only if `repeats` is 0.
    """
    warm_up, repeated = _Stopwatch(clock), _Stopwatch(clock)
    remark = pair.agree(*warm_up.run(pair))
    repeats = 0 if pair.is_long else repeats
    for _ in range(repeats):
        repeated.run(pair)
    seconds = (repeated if repeats else warm_up).seconds
    ratio = statistics.median(seconds[0]) / statistics.median(seconds[1])

    def format_ratio(value: float) -> str:
        return f"{value:.2f}x the time" if (pair.target_ratio or 1) >= 0.5 else f"{1 / value:.1f}x faster"

    target = ""
    if pair.target_ratio:
        target = f"{format_ratio(pair.target_ratio)}: {'met' if ratio <= pair.target_ratio else '**missed**'}"
    cells = [pair.work, pair.against, *map(_median_and_range, seconds), format_ratio(ratio), target, remark]
    return f"| {' | '.join(cells)} |"


def peak_tensor_bytes(run: Callable[[], object]) -> int:
    """Return the most bytes that torch's allocator holds at once during `run`, beyond what it held before."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        run()
    events = sorted(
        (event.start_ns(), event.nbytes())
        for event in profile.profiler.kineto_results.events()
        if event.name() == "[memory]"
    )
    return int(torch.tensor([size for _, size in events]).cumsum(0).max())
