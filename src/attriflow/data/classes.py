"""Matching the class names in the data with the `labels` in a data set's config."""

from collections.abc import Sequence

from attriflow.data.cells import name_key
from attriflow.data.resemblance import Wording, wordings


def match_classes(names: Sequence[str], labels: Sequence[str]) -> list[int | None]:
    """For each of the data's class `names`, its index in `labels`, or None if `labels` leaves that class out.

    Classes are matched by name, also within a longer label or with another ending: `positive review` and `positivo`
    match `positive`. Labels that are other words for the classes, such as `bad` for `negative`, are matched by
    position. Raises a ValueError if only some labels resemble the data's names, and their positions say otherwise.
    """
    label_keys = [name_key(label) for label in labels]
    indices = [_exact_match(name_key(name), position, label_keys) for position, name in enumerate(names)]
    name_wordings, label_wordings = wordings(names, labels)
    unmatched_labels = {index: wording for index, wording in enumerate(label_wordings) if index not in indices}
    if _are_positions(names) or _are_positions(labels):
        unmatched_labels = {}  # Class 1 of 0 to 4 is not the class '1 star'.
    fits_positions = len(names) <= len(labels)
    for position, name in enumerate(name_wordings):
        if indices[position] is not None:
            fits_positions &= indices[position] == position
            continue
        closest = _closest_labels(name, unmatched_labels)
        if len(closest) == 1 and name.nests_with(unmatched_labels[closest[0]]):
            indices[position] = closest[0]
        if closest:
            fits_positions &= position in closest
        elif position in unmatched_labels and name.overlap(unmatched_labels[position]):
            fits_positions = False  # The label at its position is its negation.
    matched = [index for index in indices if index is not None]
    if len(set(matched)) == len(matched) == min(len(names), len(labels)):
        return indices
    if fits_positions:
        return list(range(len(names)))
    raise ValueError(
        f"the data's classes are {_abbreviated_list(names)}, "
        f"which do not fit the 'labels' {_abbreviated_list(labels)}. "
        "Use the data's names, in any order, or give other words in the data's order."
    )


def _exact_match(name: str, position: int, label_keys: list[str]) -> int | None:
    """The index of the label that has the class name `name`, or None.

    The label at the class's own `position` is tried first, since ImageNet has two classes called 'crane'. There, the
    part before a comma is enough, so that 'ear' matches 'ear, spike, capitulum'.
    """
    if position < len(label_keys):
        label = label_keys[position]
        if name == label.split(",")[0] or label in (name, name.split(",")[0]):
            return position
    return label_keys.index(name) if name in label_keys else None


def _are_positions(names: Sequence[str]) -> bool:
    """Whether the names only number the classes, as `0`, `1` and `LABEL_0`, `LABEL_1` do."""
    return all(name_key(name) in (str(position), f"label {position}") for position, name in enumerate(names))


def _closest_labels(name: Wording, labels: dict[int, Wording]) -> list[int]:
    """The indices of the labels whose words overlap most with those of the class name `name`. Empty if none overlaps.

    A negated name, such as `not toxic`, is compared only with negated labels, and any other name only with the others.
    """
    overlaps = {index: name.overlap(label) for index, label in labels.items() if label.is_negated == name.is_negated}
    best_overlap = max(overlaps.values(), default=0)
    return [index for index, overlap in overlaps.items() if overlap == best_overlap > 0]


def _abbreviated_list(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
