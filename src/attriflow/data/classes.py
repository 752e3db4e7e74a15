"""Matching the classes that the data names with a data set's `labels`."""

from collections.abc import Sequence

from attriflow.data.readers.tables import name_key

_SHORTEST_ABBREVIATION = 3


def match_classes(names: Sequence[str], labels: Sequence[str]) -> list[int | None]:
    """For each of the data's class `names`, its place among `labels`, or None if `labels` leaves that class out.

    Names decide. Labels that are other words for the classes, such as `bad` for `negative`, go by their position.
    Raises a ValueError if some labels are the data's names, and their positions say otherwise.
    """
    places = [_place_of(name, position, labels) for position, name in enumerate(names)]
    matched = [place for place in places if place is not None]
    if len(set(matched)) == len(matched) == min(len(names), len(labels)):
        return places
    elsewhere = [position for position, place in enumerate(places) if place not in (None, position)]
    if len(names) <= len(labels) and all(_begin_alike(names[position], labels[position]) for position in elsewhere):
        return list(range(len(names)))
    raise ValueError(
        f"the data's classes are {_listed(names)}, which do not fit the 'labels' {_listed(labels)}. "
        "Use the data's names, in any order, or give other words in the data's order."
    )


def _place_of(name: str, position: int, labels: Sequence[str]) -> int | None:
    """The label with this name, or else the only one that is to it as `pos` is to `positive`, or the reverse."""
    key, keys = name_key(name), [name_key(label) for label in labels]
    if keys[position : position + 1] == [key]:  # ImageNet has two classes called 'crane'.
        return position
    if key in keys:
        return keys.index(key)
    alike = [place for place, other in enumerate(keys) if _abbreviates(key, other) or _abbreviates(other, key)]
    return alike[0] if len(alike) == 1 else None


def _begin_alike(name: str, label: str) -> bool:
    """ImageNet's 'ear' is the 'ear, spike, capitulum' at its own position, and no abbreviation of 'earthstar'."""
    short, long = sorted((name_key(name), name_key(label)), key=len)
    return long.startswith(short) and not long[len(short) :][:1].isalpha()


def _abbreviates(short: str, long: str) -> bool:
    return len(short) >= _SHORTEST_ABBREVIATION and long.isalpha() and long.startswith(short)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (", ..." if names[12:] else "")
