"""Timing two sides in turn, and measuring peak memory."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch


@dataclass
class Pair:
    work: str
    against: str
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    agree: Callable[[Any, Any], str]
    """Raises if the two results disagree; else returns a remark for the table."""
    most: float | None
    """The target, if there is one: ours over theirs, in time."""


def _spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"


def measure(pair: Pair, repeats: int) -> str:
    """A row of the table. The first, untimed pass checks the results and warms both sides up."""
    remark = pair.agree(pair.ours(), pair.theirs())
    seconds: tuple[list[float], list[float]] = ([], [])
    for _ in range(repeats):
        for side, own in zip((pair.ours, pair.theirs), seconds, strict=True):
            started = time.perf_counter()
            side()
            own.append(time.perf_counter() - started)
    ratio = statistics.median(seconds[0]) / statistics.median(seconds[1])

    def shown(value: float) -> str:
        return f"{value:.2f}x the time" if (pair.most or 1) > 0.9 else f"{1 / value:.1f}x faster"

    target = f"{shown(pair.most)}: {'met' if ratio <= pair.most else '**missed**'}" if pair.most else ""
    cells = [pair.work, pair.against, *map(_spread, seconds), shown(ratio), target, remark]
    return f"| {' | '.join(cells)} |"


def peak_tensor_bytes(run: Callable[[], Any]) -> int:
    """The most that torch's allocator holds at once during `run`, beyond what it held before."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        run()
    events = sorted(
        (e.start_ns(), e.nbytes()) for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"
    )
    return int(torch.tensor([size for _, size in events]).cumsum(0).max())
