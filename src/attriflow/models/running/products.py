"""The matrix product of a linear layer, by the fastest kernel that the hardware has.

The kernel depends only on the processor and the matrices' sizes, and never on a timing, so that runs repeat.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

_WEIGHTS_PER_TILE = 2**22
"""On a CPU, a half-precision matrix is widened this many entries at a time. Such a tile stays in the processor's cache,
whereas a copy of the whole matrix would come fresh from the operating system, page by page."""
_FEWEST_MULTIPLICATIONS = 2**18
"""For a smaller product, oneDNN takes longer to start than it saves."""


@cache
def prefers_onednn() -> bool:
    """Whether this processor multiplies float32 matrices faster with oneDNN than with MKL, which torch calls.

    Both libraries come with torch. MKL uses AVX-512 only on Intel's processors, and oneDNN wherever it is available.
    """
    has_both = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()
    return has_both and torch.backends.cpu.get_cpu_capability() == "AVX512" and _is_amd()


def _is_amd() -> bool:
    # Older releases of torch cannot name the processor, and keep to MKL.
    return hasattr(torch.cpu, "get_capabilities") and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")


def takes_onednn(rows: Tensor, weight: Tensor) -> bool:
    """Whether `product` hands these `rows` and this `weight` to oneDNN."""
    is_large = rows.numel() * len(weight) >= _FEWEST_MULTIPLICATIONS
    return is_large and rows.is_cpu and rows.dtype == torch.float32 and prefers_onednn()


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x Wᵀ + b in the precision of the `rows` x (..., inputs), which may be wider than that of W (outputs, inputs).

    Autograd cannot follow this function. `linear.py` has one that it can.
    """
    bias = None if bias is None else bias.to(rows.dtype)
    if weight.dtype == rows.dtype or not rows.is_cpu or weight.numel() <= _WEIGHTS_PER_TILE:
        return _product(rows, weight.to(rows.dtype), bias)
    tiles = weight.split(max(64, _WEIGHTS_PER_TILE // weight.shape[1]))
    result = torch.cat([_product(rows, tile.to(rows.dtype), None) for tile in tiles], -1)
    return result if bias is None else result.add_(bias)


def add_product(total: Tensor, rows: Tensor, weight: Tensor) -> None:
    """Add x Wᵀ for the `rows` x to the contiguous `total`, in place."""
    if takes_onednn(rows, weight):
        total += product(rows, weight)
    else:
        total.view(-1, len(weight)).addmm_(rows.reshape(-1, rows.shape[-1]), weight.to(rows.dtype).T)


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # With any other layout, oneDNN falls back on a loop that is a thousand times as slow.
    if takes_onednn(rows, weight) and (weight.is_contiguous() or weight.T.is_contiguous()):
        # The public route, `to_mkldnn`, copies the rows and the result, and a transposed weight too.
        dense_bias = None if bias is None else bias.contiguous()
        return torch.ops.mkldnn._linear_pointwise.default(rows, weight, dense_bias, "none", [], "")
    # Given rows with gaps and a third axis, torch would copy the weight for each index of the first.
    return functional.linear(rows.contiguous() if rows.ndim > 2 else rows, weight, bias)
