"""How two nested JSON mappings differ, such as two configs, the settings of two jobs, or two lists of versions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

ABSENT = object()
"""Stands for the value of a key that a mapping lacks. A key whose value is None is not absent."""


class Difference(NamedTuple):
    """A key that has different values in two mappings, or that only one of them has."""

    path: tuple[str, ...]
    """The keys that lead to the value, the outermost first."""
    old: Any
    new: Any

    @property
    def key(self) -> str:
        """The keys of the path joined by dots, such as `finetune.epochs`."""
        return ".".join(self.path)


def differences(old: Mapping[str, Any], new: Mapping[str, Any], *, old_first: bool = False) -> list[Difference]:
    """List each key whose value differs between two mappings. Nested mappings are compared key by key.

    At each level, the new mapping's keys come first, in its order. With `old_first`, the old mapping's keys come first.
    """
    listed: list[Difference] = []
    for key in dict.fromkeys([*old, *new] if old_first else [*new, *old]):
        old_value, new_value = old.get(key, ABSENT), new.get(key, ABSENT)
        if isinstance(old_value, dict) and isinstance(new_value, dict):
            for inner in differences(old_value, new_value, old_first=old_first):
                listed.append(inner._replace(path=(key, *inner.path)))
        elif old_value != new_value:
            listed.append(Difference((key,), old_value, new_value))
    return listed


def changed_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The keys that were changed, added or removed, such as `finetune.epochs`.

    The removed keys come last at each level.
    """
    return [difference.key for difference in differences(old, new)]


def changed_values(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[Difference]:
    """The differences at the keys that both mappings have, in the old mapping's order."""
    all_differences = differences(old, new, old_first=True)
    return [
        difference for difference in all_differences if difference.old is not ABSENT and difference.new is not ABSENT
    ]
