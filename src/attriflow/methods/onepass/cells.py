"""Which part of the input each activation stands for, so that biases land in the right place.

A *cell* is a row of the batch and a box of the input: pixels, or a range of tokens. Every tensor that depends on the
input carries its cells as packed integers, with size 1 along the axes (channels, heads) where they do not vary.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from math import prod
from typing import TypeVar, cast

import torch
from torch import Tensor

T = TypeVar("T")
Index = Tensor | int
Box = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]
"""Cells, unpacked: the row of the batch, and the box's top, bottom, left and right. Bottom and right are exclusive."""
NOWHERE = -1
"""The cell of a constant, such as a class token, before it takes its neighbours' row."""


class Grid:
    """The positions of a batch's input, and the arithmetic on their cells. A text is a column of tokens, 1 wide."""

    def __init__(self, rows: int, height: int, width: int, device: torch.device) -> None:
        self.rows, self.height, self.width, self.device = rows, height, width, device
        self._cache: dict[Hashable, tuple[object, Sequence[Tensor]]] = {}

    def cached(self, operation: Hashable, sources: Sequence[Tensor], compute: Callable[[], T]) -> T:
        """The result of `compute`, which runs only once for each operation and each list of source cells.

        Each block of a model applies the same operations to the same cells, so only the first block pays.
        """
        key = (operation, *map(id, sources))
        if key not in self._cache:
            self._cache[key] = (compute(), sources)  # While the sources are kept, no other tensor gets their ids.
        return cast(T, self._cache[key][0])

    def pack(self, row: Tensor, top: Index, bottom: Index, left: Index, right: Index) -> Tensor:
        """Encode each row of the batch and box of the input as one integer, which is the cell."""
        y, x = self.height + 1, self.width + 1
        return (((row * y + top) * y + bottom) * x + left) * x + right

    def unpack(self, cells: Tensor) -> Box:
        y, x = self.height + 1, self.width + 1
        return cells // (y * y * x * x), cells // (y * x * x) % y, cells // (x * x) % y, cells // x % x, cells % x

    def input_cells(self, ndim: int, axes: Sequence[int]) -> Tensor:
        """The cells of the input itself: one for each token or pixel. `axes` are those of its tokens, or of y and x."""

        def along(axis: int | None, count: int) -> Tensor:
            return torch.arange(count, device=self.device).reshape([-1 if d == axis else 1 for d in range(ndim)])

        y_axis, x_axis, *_ = (*axes, None, None)
        y, x = along(y_axis, self.height), along(x_axis, self.width)
        return self.pack(along(0, self.rows), y, y + 1, x, x + 1)

    def merge(self, cells: Tensor, axes: Iterable[int]) -> Tensor:
        """The smallest boxes around the cells along `axes`."""
        varying = [axis for axis in axes if cells.shape[axis] > 1]
        if not varying:
            return cells
        reducers = (torch.amin, torch.amin, torch.amax, torch.amin, torch.amax)
        # On CPUs, torch's amin is many times slower for long integers than for floats.
        parts = (part.double() for part in self.unpack(cells))
        return self.pack(*(reduce(part, varying, True).long() for reduce, part in zip(reducers, parts, strict=True)))

    def resample(self, cells: Tensor, shape: Sequence[int]) -> Tensor:
        """Cells after a convolution, pooling or resize, which divides each trailing axis evenly."""
        for axis in range(2, cells.ndim):
            old, new = cells.shape[axis], shape[axis]
            if old not in (1, new):
                steps = torch.arange(new + 1, device=self.device) * old // new
                ends = (steps[:-1], torch.maximum(steps[1:] - 1, steps[:-1]))
                pair = torch.stack([cells.index_select(axis, end) for end in ends])
                cells = self.merge(pair, [0])[0]
        return cells

    def place_constants(self, cells: Tensor) -> Tensor:
        """Give each constant's cell, which is `NOWHERE`, its neighbours' row and the whole input as its box."""
        if not (cells == NOWHERE).any():
            return cells
        rows = self.unpack(cells)[0]
        for axis in reversed(range(cells.ndim)):
            rows = torch.where(rows < 0, rows.amax(axis, keepdim=True), rows)
        return torch.where(cells == NOWHERE, self.pack(rows.clamp(min=0), 0, self.height, 0, self.width), cells)

    def spread(self, cells: Tensor, amounts: Tensor) -> Tensor:
        """A map (rows, height, width) in which each amount is spread evenly over the box of its cell."""
        row, top, bottom, left, right = self.unpack(cells)
        density = amounts / ((bottom - top) * (right - left))
        corners = amounts.new_zeros(self.rows, self.height + 1, self.width + 1)
        for y, x, sign in ((top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)):
            corners.index_put_((row, y, x), sign * density, accumulate=True)
        return corners.cumsum(1).cumsum(2)[:, :-1, :-1]


def aligned(cells: Tensor, ndim: int) -> Tensor:
    """Add leading axes of size 1, as broadcasting does, until the cells have `ndim` axes."""
    return cells if cells.ndim == ndim else cells[(None,) * (ndim - cells.ndim)]


def compact(cells: Tensor) -> Tensor:
    """Shrink to size 1 each axis along which the cells do not vary."""
    for axis in reversed(range(cells.ndim)):
        if cells.shape[axis] > 1:
            first = cells.narrow(axis, 0, 1)
            if cells.stride(axis) == 0 or torch.equal(cells, first.expand_as(cells)):
                cells = first
    return cells


def reshaped(cells: Tensor, old: Sequence[int], new: Sequence[int]) -> Tensor:
    """Cells after a reshape. Only the groups of axes along which they vary are written out."""
    if not prod(old):
        return cells.new_zeros([1] * len(new))
    expanded: list[int] = []
    target: list[int] = []
    i = j = 0
    while i < len(old) or j < len(new):
        first_old, first_new = i, j
        i, j = min(i + 1, len(old)), min(j + 1, len(new))
        while (old_size := prod(old[first_old:i])) != (new_size := prod(new[first_new:j])):
            i, j = (i + 1, j) if old_size < new_size else (i, j + 1)
        varies = prod(cells.shape[first_old:i]) > 1
        expanded += old[first_old:i] if varies else [1] * (i - first_old)
        target += new[first_new:j] if varies else [1] * (j - first_new)
    return compact(cells.expand(expanded).reshape(target))


def moved(cells: Tensor, shape: Sequence[int], move: Callable[[Tensor], Tensor | Sequence[Tensor]]) -> list[Tensor]:
    """The cells of each result of `move`, an operation that only rearranges the entries of a tensor of this shape."""
    result = move(cells.expand(tuple(shape)))
    return [compact(result)] if isinstance(result, Tensor) else [compact(part) for part in result]


def joined(parts: Sequence[Tensor], lengths: Sequence[int], axis: int) -> Tensor:
    """The cells after a concatenation along `axis`, from each part's cells and its length on that axis."""
    if all(part.shape[axis] == 1 and torch.equal(part, parts[0]) for part in parts):
        return parts[0]
    shape = [max(sizes) for sizes in zip(*(part.shape for part in parts), strict=True)]
    widened = [part.expand(*shape[:axis], n, *shape[axis + 1 :]) for part, n in zip(parts, lengths, strict=True)]
    return torch.cat(widened, axis)
