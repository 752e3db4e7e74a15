"""Choosing the torch device, and making computation on it deterministic."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from attriflow.errors import AttriflowError, NotRepeatableWarning, first_line
from attriflow.gpus import driver_version

_OLDEST_DRIVER = {"12": 525, "13": 580}
"""The oldest NVIDIA driver that each major version of CUDA runs on."""
_NO_DETERMINISTIC_KERNEL = "does not have a deterministic implementation"


def pick_device(device: str | torch.device | None) -> torch.device:
    """The torch device for a user's choice, checked to be usable. None and "auto" take the GPU if there is one."""
    if device in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if str(device).startswith("cuda") and not torch.cuda.is_available():
        raise AttriflowError(f"The device '{device}' cannot be used. {why_no_cuda()}")
    try:
        return torch.zeros(1, dtype=torch.float64, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise AttriflowError(f"The device '{device}' cannot be used ({first_line(error)}). Try 'cpu'.") from None


def why_no_cuda() -> str:
    """A message that says why torch finds no GPU, and what to do about it.

    Torch itself only warns about a driver that is too old, and then reports that there is no GPU.
    """
    driver, cuda = driver_version(), torch.version.cuda
    if cuda is None:
        return f"torch {torch.__version__} is built without CUDA. Install a CUDA build, or choose the device 'cpu'."
    oldest = _OLDEST_DRIVER.get(cuda.split(".")[0], 0)
    needs = f"torch {torch.__version__} is built for CUDA {cuda}"
    if oldest:
        needs += f", which needs driver {oldest}"
    if driver is None:
        return f"This machine has no NVIDIA driver; {needs}. Run it on a GPU node, or choose the device 'cpu'."
    if int(driver.split(".")[0]) < oldest:
        return f"The NVIDIA driver is {driver}, but {needs}. Update it, or use CUDA 12: make install TORCH=2.9"
    return f"torch finds no GPU under the NVIDIA driver {driver}. Check CUDA_VISIBLE_DEVICES and the job's GPU request."


@contextmanager
def deterministic(device: torch.device) -> Iterator[None]:
    """Within the block, make torch use only kernels that repeat their results. The CPU's kernels do so anyway."""
    if device == torch.device("cpu"):
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    was_warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    benchmark = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = False
    # Not `warn_only`: under that, fused attention keeps its fast backward pass, which does not repeat.
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_deterministic, warn_only=was_warn_only)
        torch.backends.cudnn.benchmark = benchmark


def give_up_determinism(error: RuntimeError) -> bool:
    """If `error` says that an operation has no deterministic kernel, stop demanding such kernels and warn.

    Returns whether it did so, in which case the caller can try again.
    """
    operation, complaint, _ = str(error).partition(_NO_DETERMINISTIC_KERNEL)
    if not complaint or not torch.are_deterministic_algorithms_enabled():
        return False
    torch.use_deterministic_algorithms(False)
    message = f"Training is not deterministic on this device: torch has no such kernel for {operation.strip()}."
    warnings.warn(message, NotRepeatableWarning, stacklevel=2)
    return True
