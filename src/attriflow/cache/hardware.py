"""Sentences on whether two trainings ended with different weights because they ran on different hardware.

Processors round sums in different ways, and training amplifies the difference.
"""

from collections.abc import Iterable

from attriflow.cache.provenance import Provenance


def describe_hardware(provenance: Provenance) -> str:
    """The hardware that a job ran on: a GPU's name, or for a CPU a text such as `AMD EPYC 9654, AVX512, 2 threads`."""
    return ", ".join(part for part in _hardware(provenance) if part) or "an unknown device"


def hardware_as_cause(trainings: Iterable[tuple[Provenance, Provenance]]) -> list[str]:
    """For pairs of trainings whose weights differ, sentences that say whether their hardware differed too."""
    return list(dict.fromkeys(_sentence(first, second) for first, second in trainings))


def _sentence(first: Provenance, second: Provenance) -> str:
    old, new = _hardware(first), _hardware(second)
    if len(old) != len(new) or any(
        before and after and before != after for before, after in zip(old, new, strict=True)
    ):
        return f"Other hardware is a possible cause: {describe_hardware(first)} -> {describe_hardware(second)}."
    if not all([*old, *new]):
        return "Other hardware is a possible cause: an older record does not say all that its training ran on."
    return f"Both were trained on {describe_hardware(first)}, so other hardware is not the likely cause."


def _hardware(provenance: Provenance) -> list[str | None]:
    """The hardware that affects a job's rounding: `[GPU]`, or `[processor, instruction set, threads]`.

    An item that an older release did not note is None.
    """
    if provenance.device not in (None, "cpu"):
        return [provenance.device]
    threads = f"{provenance.threads} threads" if provenance.threads > 1 else "1 thread"
    return [provenance.processor, provenance.cpu_capability, threads]
