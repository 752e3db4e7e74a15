"""The machine's GPUs as the driver lists them. Nothing here imports torch."""

import os
import subprocess

SHARED = "ATTRIFLOW_GPUS"
"""The environment variable through which `attriflow run` tells its local jobs which GPUs they share."""


def _ask_driver(field: str) -> list[str]:
    """One property of each GPU, from nvidia-smi. The list is empty if nvidia-smi is missing or fails."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []


def driver_version() -> str | None:
    """The NVIDIA driver's version, or None on a machine without that driver."""
    return next(iter(_ask_driver("driver_version")), None)


def visible() -> list[str]:
    """The GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is None:
        return _ask_driver("uuid")
    return [name for name in allowed.replace(" ", "").split(",") if name not in ("", "-1")]
