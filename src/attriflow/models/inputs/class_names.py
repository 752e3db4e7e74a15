"""Matching the labels of a user or a data set to the classes of a model's head."""

from collections.abc import Sequence

from attriflow.data.cells import name_key
from attriflow.data.classes import match_classes
from attriflow.errors import AttriflowError

_NAMES_SHOWN = 12


def class_order(model_names: Sequence[str], labels: Sequence[str], model: str) -> list[int]:
    """For each label, the index of its class in a head that has as many classes as there are labels.

    Labels are matched by name to `model_names`, the head's names for its classes. If those are placeholders, such as
    LABEL_0, the labels keep their order, unless they are the same placeholders. `model` is the model's name, for the
    error message.
    """
    if all(name in (str(index), f"LABEL_{index}") for index, name in enumerate(model_names)):
        placeholders = [name_key(name) for name in model_names]
        keys = [name_key(label) for label in labels]
        if set(keys) == set(placeholders):
            return [placeholders.index(key) for key in keys]
        return list(range(len(labels)))
    if len(set(labels)) == len(labels) and set(labels) == set(model_names):  # Here 'a' and 'A' may be two classes.
        return [model_names.index(label) for label in labels]
    try:
        label_of_class = match_classes(model_names, labels)
    except ValueError:
        shown = ", ".join(model_names[:_NAMES_SHOWN]) + (", ..." if len(model_names) > _NAMES_SHOWN else "")
        raise AttriflowError(
            f"Some labels resemble a class that '{model}' has at another position. Its classes are {shown}. "
            "Use these names, in any order, or list yours in this order."
        ) from None
    return [label_of_class.index(label_index) for label_index in range(len(labels))]


def classes_among(model_names: Sequence[str], labels: Sequence[str]) -> list[int] | None:
    """For each label, the index of its class in a head that has more classes than there are labels.

    A label is a class's name or its number. A name may list synonyms, as ImageNet's 'tench, Tinca tinca' does. The
    result is None unless each label matches exactly one class of its own, and also if the labels merely count up from 0
    or 1.
    """
    keys = [name_key(label) for label in labels]
    synonyms = [{name_key(part) for part in (name, *name.split(","))} for name in model_names]
    matches = [[index for index, names in enumerate(synonyms) if key in names] for key in keys]
    if not any(matches) and all(key.isdecimal() and int(key) < len(model_names) for key in keys):
        numbers = [int(key) for key in keys]
        # Data that counts its own classes from 0 or 1 does not mean the first classes of the head.
        counts_from_start = max(numbers) <= len(numbers) and max(numbers) - min(numbers) < len(numbers)
        return None if counts_from_start else numbers
    classes = [indices[0] for indices in matches if len(indices) == 1]
    return classes if len(set(classes)) == len(labels) else None
