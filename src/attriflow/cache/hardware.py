"""Whether other hardware can explain other trained weights. Training amplifies the way in which sums are rounded."""

from collections.abc import Iterable

from attriflow.cache.provenance import Provenance


def describe_hardware(record: Provenance) -> str:
    """Such as `AMD EPYC 9654, AVX512, 2 threads`, or a GPU's name."""
    return ", ".join(part for part in _hardware(record) if part) or "an unknown device"


def hardware_as_cause(trainings: Iterable[tuple[Provenance, Provenance]]) -> list[str]:
    """What the records of these pairs of trainings, whose weights differ, say about hardware as the cause."""
    return list(dict.fromkeys(_sentence(first, second) for first, second in trainings))


def _sentence(first: Provenance, second: Provenance) -> str:
    old, new = _hardware(first), _hardware(second)
    if len(old) != len(new) or any(was and now and was != now for was, now in zip(old, new, strict=True)):
        return f"Other hardware is a possible cause: {describe_hardware(first)} -> {describe_hardware(second)}."
    if not all([*old, *new]):
        return "Other hardware is a possible cause: an older record does not say all that its training ran on."
    return f"Both were trained on {describe_hardware(first)}, so other hardware is not the likely cause."


def _hardware(record: Provenance) -> list[str | None]:
    """None stands for what an older record lacks."""
    if record.device not in (None, "cpu"):
        return [record.device]
    threads = f"{record.threads} threads" if record.threads > 1 else "1 thread"
    return [record.processor, record.cpu_capability, threads]
