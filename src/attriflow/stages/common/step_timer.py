"""Timing the steps of a training without its set-up, so that a rehearsal (a small trial run) can scale the time up."""

from statistics import fmean
from time import perf_counter


class StepTimer:
    """Call `note` after each step of one or more trainings, and then read `seconds`.

    A training's first step cannot be told from its set-up, and pays for warming up. So only the others are timed.
    """

    def __init__(self) -> None:
        self._steps = 0
        self._durations: list[float] = []
        self._last_done: int | None = None
        self._last_time = perf_counter()

    def note(self, done: int) -> None:
        """Note that the step with this number, counted from 1 within its training, has just ended."""
        now = perf_counter()
        if self._last_done == done - 1:
            self._durations.append(now - self._last_time)
        self._steps += 1
        self._last_done, self._last_time = done, now

    @property
    def seconds(self) -> float:
        """The time of all the steps, with each first step at the others' pace. It is 0 if there were no others."""
        return self._steps * fmean(self._durations) if self._durations else 0.0
