"""Matching the classes that the data names with a data set's `labels`."""

from collections.abc import Sequence

from attriflow.data.readers.tables import name_key
from attriflow.data.resemblance import Wording, wordings


def match_classes(names: Sequence[str], labels: Sequence[str]) -> list[int | None]:
    """For each of the data's class `names`, its place among `labels`, or None if `labels` leaves that class out.

    Names decide, also within a longer label or with another ending: `positive review` and `positivo` are `positive`.
    Labels that are other words for the classes, such as `bad` for `negative`, go by their position.
    Raises a ValueError if only some labels resemble the data's names, and their positions say otherwise.
    """
    keys = [name_key(label) for label in labels]
    places = [_place_of(name_key(name), position, keys) for position, name in enumerate(names)]
    name_wordings, label_wordings = wordings(names, labels)
    open_labels = {place: wording for place, wording in enumerate(label_wordings) if place not in places}
    if _are_positions(names) or _are_positions(labels):
        open_labels = {}  # Class 1 of 0 to 4 is not the class '1 star'.
    fits_positions = len(names) <= len(labels)
    for position, name in enumerate(name_wordings):
        if places[position] is not None:
            fits_positions &= places[position] == position
            continue
        closest = _closest(name, open_labels)
        if len(closest) == 1 and name.nests_with(open_labels[closest[0]]):
            places[position] = closest[0]
        if closest:
            fits_positions &= position in closest
        elif position in open_labels and name.overlap(open_labels[position]):
            fits_positions = False  # The label at its position is its negation.
    matched = [place for place in places if place is not None]
    if len(set(matched)) == len(matched) == min(len(names), len(labels)):
        return places
    if fits_positions:
        return list(range(len(names)))
    raise ValueError(
        f"the data's classes are {_listed(names)}, which do not fit the 'labels' {_listed(labels)}. "
        "Use the data's names, in any order, or give other words in the data's order."
    )


def _place_of(key: str, position: int, keys: list[str]) -> int | None:
    """The label with this name. ImageNet has two classes called 'crane', and its 'ear' is 'ear, spike, capitulum'."""
    if position < len(keys) and (key == keys[position].split(",")[0] or keys[position] in (key, key.split(",")[0])):
        return position
    return keys.index(key) if key in keys else None


def _are_positions(names: Sequence[str]) -> bool:
    return all(name_key(name) in (str(position), f"label {position}") for position, name in enumerate(names))


def _closest(name: Wording, labels: dict[int, Wording]) -> list[int]:
    """The places of the labels that share the most words with the name, and are negated only if it is."""
    overlaps = {place: name.overlap(label) for place, label in labels.items() if label.is_negated == name.is_negated}
    most = max(overlaps.values(), default=0)
    return [place for place, overlap in overlaps.items() if overlap == most > 0]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (", ..." if names[12:] else "")
