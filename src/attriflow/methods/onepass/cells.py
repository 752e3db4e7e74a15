"""Which tokens or pixels each activation stands for, so that a bias's contribution is credited to them.

A *cell* is one integer that encodes a row of the batch and a box of the input: a rectangle of pixels, or a range of
tokens. A tensor that depends on the input carries its *cells*, if they are known: an integer tensor with a cell for
each entry. That has size 1 along the axes (channels, heads) where the cells do not vary.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from math import prod
from typing import TypeVar, cast

import torch
from torch import Tensor

T = TypeVar("T")
Index = Tensor | int
Box = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]
"""Regions of the model's input, as five tensors: the row of the batch, and the top, bottom, left and right edge.

Bottom and right are exclusive.
"""
NOWHERE = -1
"""The stand-in for a cell (a region of the input) where an entry comes from a constant, such as a class token.

`Grid.place_constants` replaces it by a real region.
"""


class Grid:
    """The size of a batch's input, with the arithmetic on *cells*: regions of that input, each coded as one integer.

    A cell names a row of the batch and a box of its pixels or tokens. A text counts as a picture of tokens x 1.
    """

    def __init__(self, rows: int, height: int, width: int, device: torch.device) -> None:
        self.rows, self.height, self.width, self.device = rows, height, width, device
        self._cache: dict[Hashable, tuple[object, Sequence[Tensor]]] = {}

    def cached(self, operation: Hashable, sources: Sequence[Tensor], compute: Callable[[], T]) -> T:
        """Return the result of `compute`, which runs only once for each `operation` and each list of `sources`.

        The sources are tensors of cells (codes for regions of the input), compared by identity. Each block of a model
        applies the same operations to the same cells, so only the first block pays.
        """
        key = (operation, *map(id, sources))
        if key not in self._cache:
            self._cache[key] = (compute(), sources)  # While the sources are kept, no other tensor gets their ids.
        return cast(T, self._cache[key][0])

    def pack(self, row: Tensor, top: Index, bottom: Index, left: Index, right: Index) -> Tensor:
        """Encode a row of the batch and a box of its pixels or tokens as one integer, a *cell*, elementwise."""
        y, x = self.height + 1, self.width + 1
        return (((row * y + top) * y + bottom) * x + left) * x + right

    def unpack(self, cells: Tensor) -> Box:
        y, x = self.height + 1, self.width + 1
        return cells // (y * y * x * x), cells // (y * x * x) % y, cells // (x * x) % y, cells // x % x, cells % x

    def input_cells(self, ndim: int, axes: Sequence[int]) -> Tensor:
        """The cells (codes for regions of the input) of the input itself, in which each token or pixel is a region.

        `axes` are the input's axis of tokens, or its axes of height and width.
        """

        def along(axis: int | None, count: int) -> Tensor:
            return torch.arange(count, device=self.device).reshape([-1 if d == axis else 1 for d in range(ndim)])

        y_axis, x_axis, *_ = (*axes, None, None)
        y, x = along(y_axis, self.height), along(x_axis, self.width)
        return self.pack(along(0, self.rows), y, y + 1, x, x + 1)

    def merge(self, cells: Tensor, axes: Iterable[int]) -> Tensor:
        """Reduce cells (codes for regions of the input) along `axes` to their bounding box. Those axes get size 1."""
        varying = [axis for axis in axes if cells.shape[axis] > 1]
        if not varying:
            return cells
        reducers = (torch.amin, torch.amin, torch.amax, torch.amin, torch.amax)
        # On CPUs, torch's amin is many times slower for long integers than for floats.
        parts = (part.double() for part in self.unpack(cells))
        return self.pack(*(reduce(part, varying, True).long() for reduce, part in zip(reducers, parts, strict=True)))

    def resample(self, cells: Tensor, shape: Sequence[int]) -> Tensor:
        """The cells (the input region behind each entry) of a convolution's, pooling's or resize's result of `shape`.

        Each spatial axis is divided evenly among the result's positions, whatever the kernel's size.
        """
        for axis in range(2, cells.ndim):
            old, new = cells.shape[axis], shape[axis]
            if old not in (1, new):
                steps = torch.arange(new + 1, device=self.device) * old // new
                ends = (steps[:-1], torch.maximum(steps[1:] - 1, steps[:-1]))
                pair = torch.stack([cells.index_select(axis, end) for end in ends])
                cells = self.merge(pair, [0])[0]
        return cells

    def place_constants(self, cells: Tensor) -> Tensor:
        """In these cells (codes for regions of the input), replace each `NOWHERE`, which marks a constant entry.

        Its new region is the whole input of the batch row that the neighbouring entries belong to.
        """
        if not (cells == NOWHERE).any():
            return cells
        rows = self.unpack(cells)[0]
        for axis in reversed(range(cells.ndim)):
            rows = torch.where(rows < 0, rows.amax(axis, keepdim=True), rows)
        return torch.where(cells == NOWHERE, self.pack(rows.clamp(min=0), 0, self.height, 0, self.width), cells)

    def spread(self, cells: Tensor, amounts: Tensor) -> Tensor:
        """Return a map (rows, height, width) in which each amount is spread evenly over its region of the input.

        `cells` holds the code of each amount's region, as `pack` gives it.
        """
        row, top, bottom, left, right = self.unpack(cells)
        density = amounts / ((bottom - top) * (right - left))
        corners = amounts.new_zeros(self.rows, self.height + 1, self.width + 1)
        for y, x, sign in ((top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)):
            corners.index_put_((row, y, x), sign * density, accumulate=True)
        return corners.cumsum(1).cumsum(2)[:, :-1, :-1]


def aligned(cells: Tensor, ndim: int) -> Tensor:
    """Add leading axes of size 1 to a tensor, as broadcasting does, until it has `ndim` axes."""
    return cells if cells.ndim == ndim else cells[(None,) * (ndim - cells.ndim)]


def compact(cells: Tensor) -> Tensor:
    """Shrink to size 1 each axis along which a tensor's entries are all equal. The result broadcasts to the tensor."""
    for axis in reversed(range(cells.ndim)):
        if cells.shape[axis] > 1:
            first = cells.narrow(axis, 0, 1)
            if cells.stride(axis) == 0 or torch.equal(cells, first.expand_as(cells)):
                cells = first
    return cells


def reshaped(cells: Tensor, old: Sequence[int], new: Sequence[int]) -> Tensor:
    """The cells (the input region behind each entry) of a tensor after its reshape from the shape `old` to `new`.

    Axes along which the regions do not vary keep size 1.
    """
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
    """The cells (the input region behind each entry) of each tensor that `move` returns.

    `move` only picks or rearranges the entries of a tensor of this `shape`, as indexing and `split` do.
    """
    result = move(cells.expand(tuple(shape)))
    return [compact(result)] if isinstance(result, Tensor) else [compact(part) for part in result]


def joined(parts: Sequence[Tensor], lengths: Sequence[int], axis: int) -> Tensor:
    """The cells (the input region behind each entry) of a concatenation of tensors along `axis`.

    `parts` holds each tensor's cells, which may have size 1 on that axis. `lengths` holds the tensors' sizes on it.
    """
    if all(part.shape[axis] == 1 and torch.equal(part, parts[0]) for part in parts):
        return parts[0]
    shape = [max(sizes) for sizes in zip(*(part.shape for part in parts), strict=True)]
    widened = [part.expand(*shape[:axis], n, *shape[axis + 1 :]) for part, n in zip(parts, lengths, strict=True)]
    return torch.cat(widened, axis)
