"""Matching the labels of a user or a data set to the classes of a model's head."""

from collections.abc import Sequence

from attriflow.data.classes import match_classes
from attriflow.errors import AttriflowError

_NAMES_SHOWN = 12


def class_order(model_names: Sequence[str], labels: Sequence[str], model: str) -> list[int]:
    """For each label, the index of its class in the head of the `model`, which has as many classes.

    Names decide, as they do for the classes of a data set. Placeholders, such as LABEL_0, are no names.
    """
    if all(name in (str(index), f"LABEL_{index}") for index, name in enumerate(model_names)):
        return list(range(len(labels)))
    if len(set(labels)) == len(labels) and set(labels) == set(model_names):  # Here 'a' and 'A' may be two classes.
        return [model_names.index(label) for label in labels]
    try:
        places = match_classes(model_names, labels)
    except ValueError:
        shown = ", ".join(model_names[:_NAMES_SHOWN]) + (", ..." if len(model_names) > _NAMES_SHOWN else "")
        raise AttriflowError(
            f"Some labels name a class that '{model}' has at another position. Its classes are {shown}. "
            "Use these names, in any order, or list yours in this order."
        ) from None
    return [places.index(place) for place in range(len(labels))]
