"""Grouping inputs into batches that fit the device.

Running out of memory halves the batch, and the job keeps the smaller size for that kind of work. Training then takes
more passes for the same update, unless the model has batch norm, which stops it.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from attriflow.errors import AttriflowError
from attriflow.views import progress

T = TypeVar("T")
R = TypeVar("R")


def plan_batches(
    costs: Sequence[int], budget: int, batch_size: int | None = None, pads: bool = True
) -> list[list[int]]:
    """Indices grouped by similar cost, so that each padded batch stays within the budget."""
    batches: list[list[int]] = []
    for index in sorted(range(len(costs)), key=lambda index: costs[index]):
        last = batches[-1] if batches else []
        padded = (len(last) + 1) * costs[index]
        # Starting another batch costs about as much as a tenth of a full one.
        fits = last and padded <= budget and len(last) * (costs[index] - costs[last[-1]]) <= budget / 10
        if last and (pads or costs[index] == costs[last[-1]]) and (len(last) < batch_size if batch_size else fits):
            last.append(index)
        else:
            batches.append([index])
    return batches


class Batcher:
    """Runs batches, and remembers for each kind of work what exhausted the GPU, so that it is not tried again.

    A batch's cost is its number of rows times its longest row's: tokens for texts, and one for images.
    """

    def __init__(self) -> None:
        self._largest: dict[str, int] = {}

    def rows_that_fit(self, work: str, row_cost: int) -> int | None:
        """None as long as this work has not run out of memory."""
        return max(1, self._largest[work] // row_cost) if work in self._largest else None

    def ran_out(self, work: str, rows: int, row_cost: int) -> None:
        """Call this outside the `except` block, whose traceback holds the failed batch's tensors."""
        if rows == 1:
            raise AttriflowError(
                "The GPU runs out of memory on a single input. Use a shorter input, bfloat16 or a larger GPU."
            )
        self._largest[work] = rows * row_cost // 2
        torch.cuda.empty_cache()

    def map(
        self,
        run: Callable[[list[T]], Sequence[R]],
        items: Sequence[T],
        costs: Sequence[int],
        budget: int,
        batch_size: int | None = None,
        pads: bool = True,
    ) -> list[R]:
        """`run` on batches of the items, with the results in their order. Each function is its own kind of work."""
        work = run.__qualname__
        results: dict[int, R] = {}
        waiting = plan_batches(costs, budget, batch_size, pads)[::-1]
        with progress.counter("Running the model", len(items)) as advance:
            while waiting:
                batch = waiting.pop()
                row_cost = costs[batch[-1]]
                if (rows := self.rows_that_fit(work, row_cost)) and rows < len(batch):
                    waiting += [batch[rows:], batch[:rows]]
                    continue
                try:
                    results |= dict(zip(batch, run([items[index] for index in batch]), strict=True))
                    advance(len(batch))
                    continue
                except torch.OutOfMemoryError:
                    waiting.append(batch)
                self.ran_out(work, len(batch), row_cost)
        return [results[index] for index in range(len(items))]
