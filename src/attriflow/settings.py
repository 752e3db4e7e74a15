"""The Pydantic base class of all config sections, and validation that explains errors in plain words."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from attriflow.errors import AttriflowError, suggest


class Settings(BaseModel):
    """The base class of all that a user configures. Unknown keys are refused, and a field's docstring describes it."""

    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


S = TypeVar("S", bound=BaseModel)


def validate(model: type[S], values: object, place: str, context: object = None) -> S:
    """Build `model` from `values`, or raise an error that names each wrong key and the nearest valid one.

    Each line of the error starts with `place`. Pydantic hands `context` to the model's validators.
    """
    try:
        return model.model_validate(values, context=context)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one; the misspelling is the cause.
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise AttriflowError("\n".join(f"{place}: {_describe(model, fault)}" for fault in faults[:10])) from None


def nested_models(annotation: Any) -> Iterator[type[BaseModel]]:
    """The Pydantic models within a type annotation, such as `Dataset` in `dict[str, Dataset]`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from nested_models(argument)


def _describe(model: type[BaseModel], fault: Any) -> str:
    """One of Pydantic's errors about `model` as a sentence for the user."""
    location = fault["loc"]
    # For a union, pydantic adds the name of each member that it tried.
    key = ".".join(str(part) for part in location if not re.search(r"\[|^constrained-", str(part)))
    if fault["type"] == "extra_forbidden":
        return f"unknown key '{key}'. {suggest(location[-1], _model_at(model, location[:-1]).model_fields)}"
    if fault["type"] == "missing":
        return f"'{key}' is missing. Add it."
    if fault["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", fault["ctx"]["expected"])
        return f"'{key}' cannot be {fault['input']!r}. {suggest(fault['input'], choices)}"
    if fault["type"] == "value_error":
        return f"'{key}': {fault['ctx']['error']}" if key else str(fault["ctx"]["error"])
    if fault["type"] in ("model_type", "dict_type"):
        return f"'{key or 'the top level'}' must hold keys and values, not {fault['input']!r:.60}."
    return f"'{key}' cannot be {fault['input']!r:.60}: {fault['msg'][0].lower()}{fault['msg'][1:]}."


def _model_at(model: type[BaseModel], location: tuple[Any, ...]) -> type[BaseModel]:
    """The Pydantic class of the config section within `model` that the keys in `location` lead to."""
    for part in location:
        if part in model.model_fields:
            model = next(nested_models(model.model_fields[part].annotation), model)
    return model
