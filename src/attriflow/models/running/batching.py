"""Grouping inputs into batches that fit the device.

When the GPU runs out of memory, the batch is halved, and the smaller size is kept for that kind of work.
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
    """Group the items' indices into batches of similar cost, where an item's cost is, say, its number of tokens.

    A batch's number of items times its highest cost stays within `budget`, unless one item alone exceeds it. A
    `batch_size` limits the number of items instead. If `pads` is false, only items of equal cost share a batch.
    """

    def can_join(batch: list[int], cost: int) -> bool:
        extra_padding = len(batch) * (cost - costs[batch[-1]])
        if extra_padding and not pads:
            return False
        if batch_size:
            return len(batch) < batch_size
        # Starting another batch costs about as much as a tenth of a full one.
        return (len(batch) + 1) * cost <= budget and extra_padding <= budget / 10

    batches: list[list[int]] = []
    for index in sorted(range(len(costs)), key=lambda index: costs[index]):
        if batches and can_join(batches[-1], costs[index]):
            batches[-1].append(index)
        else:
            batches.append([index])
    return batches


class Batcher:
    """Runs a function on batches, and remembers for each kind of work the size at which the GPU ran out of memory.

    A batch's cost is its number of rows times the cost of its longest row: the tokens of a text, or 1 for an image.
    """

    def __init__(self) -> None:
        self._cost_limits: dict[str, int] = {}

    def rows_that_fit(self, work: str, row_cost: int) -> int | None:
        """The most rows of `row_cost` tokens (1 for an image) that a batch may have when it goes to the function named
        `work`. None if that function has never run out of GPU memory."""
        return max(1, self._cost_limits[work] // row_cost) if work in self._cost_limits else None

    def ran_out(self, work: str, rows: int, row_cost: int) -> None:
        """Note that a batch ran out of GPU memory, and limit later batches of this `work` to half its rows times
        tokens.

        If it had a single row, raise an error. Call this outside the `except` block, whose traceback holds the failed
        batch's tensors.
        """
        if rows == 1:
            raise AttriflowError(
                "The GPU runs out of memory on a single input. Use a shorter input, bfloat16 or a larger GPU."
            )
        self._cost_limits[work] = rows * row_cost // 2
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
        """Call `run` on batches of the `items`, and return one result for each item, in the items' order.

        The other arguments are those of `plan_batches`. A batch that runs out of GPU memory is halved, and later calls
        with a `run` of the same name keep to the smaller size.
        """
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
