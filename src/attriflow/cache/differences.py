"""How two JSON mappings differ."""

from collections.abc import Mapping
from typing import Any


def changed_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The keys whose values differ, those of `new` first. Nested keys are joined by dots."""
    changed: list[str] = []
    for key in dict.fromkeys([*new, *old]):
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
            changed += [f"{key}.{inner}" for inner in changed_keys(old[key], new[key])]
        elif key not in old or key not in new or old[key] != new[key]:
            changed.append(key)
    return changed
