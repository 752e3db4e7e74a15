"""Expanding a list of values, for a training setting or a method's option, into one model or method for each."""

import math
import re
from collections.abc import Iterator
from itertools import product

from attriflow import limits
from attriflow.errors import AttriflowError
from attriflow.methods.baselines.captum_options import SHAPE_OPTIONS, with_distinct_names
from attriflow.methods.registry import METHODS
from attriflow.registry import Options

_TAKES_A_LIST = ("target_modules", *SHAPE_OPTIONS)
"""The settings whose single value is a list, so that a list there is no sweep."""


def expand_sweeps(config: Options, place: str) -> Options:
    """Copy a raw config, and expand each model or method with a list of values to try into one entry per value.

    Several lists give one entry for each combination. A part with the wrong shape is left as it is, for validation to
    report. Error messages start with `place`.
    """
    models, methods, seeds = config.get("models"), config.get("methods"), config.get("seeds")
    choices = with_distinct_names(methods) if isinstance(methods, list) else []
    model_sweeps = {
        name: _swept_settings(_mapping_under(model, "finetune"), takes_bare_lists=True)
        for name, model in _mapping_under(config, "models").items()
    }
    # A plug-in's option may itself be a list.
    method_sweeps = [
        _swept_settings(_mapping_under(choice, "options"), takes_bare_lists=_is_built_in(choice)) for choice in choices
    ]
    # Each trained model has at least one job a seed, and each method one.
    n_seeds = len(seeds) if isinstance(seeds, list) else 1
    n_trainings = n_seeds * sum(_count_members(swept) for swept in model_sweeps.values() if swept)
    if max(n_trainings, sum(map(_count_members, method_sweeps))) > limits.JOBS:
        raise AttriflowError(
            f"{place}: the sweeps need more than {limits.JOBS:,} jobs, which is the limit. List fewer."
        )
    expanded = dict(config)
    if isinstance(models, dict):
        members: list[tuple[object, Options]] = []
        for name, model in models.items():
            members += _members(name, model, "finetune", model_sweeps[name], place)
        expanded["models"] = dict(members)
        if len(expanded["models"]) < len(members):
            raise AttriflowError(f"{place}: a sweep makes a name that another model has. Rename that model.")
    if choices:
        expanded["methods"] = []
        for choice, swept in zip(choices, method_sweeps, strict=True):
            expanded["methods"] += _expand_method(choice, swept, place)
    return expanded


def _mapping_under(settings: object, key: str) -> Options:
    """`settings[key]`, or an empty mapping if `settings` or that value is no mapping."""
    part = settings.get(key) if isinstance(settings, dict) else None
    return part if isinstance(part, dict) else {}


def _is_built_in(choice: object) -> bool:
    """Whether an entry of `methods` is a mapping that names a built-in method."""
    name = choice.get("method") if isinstance(choice, dict) else None
    return any(method.name == name for method in METHODS.built_in)


def _swept_settings(settings: Options, takes_bare_lists: bool) -> dict[str, list[object]]:
    """The values to try for each setting that is swept.

    A sweep is `{sweep: [...]}`, or with `takes_bare_lists` a plain list.
    """
    swept = {}
    for name, value in settings.items():
        if isinstance(value, dict) and list(value) == ["sweep"] and isinstance(value["sweep"], list):
            swept[name] = value["sweep"]
        elif isinstance(value, list) and takes_bare_lists and not _is_one_value(name, value):
            swept[name] = value
    return swept


def _is_one_value(name: str, values: list[object]) -> bool:
    """Whether `values` is one value of a setting that takes a list, such as `target_modules`, and not values to try.

    To try several values of such a setting, a config gives a list of lists.
    """
    return name in _TAKES_A_LIST and not (values and all(isinstance(value, list) for value in values))


def _count_members(swept: dict[str, list[object]]) -> int:
    return math.prod(map(len, swept.values()))


def _expand_method(choice: Options, swept: dict[str, list[object]], place: str) -> list[Options]:
    if not swept:
        return [choice]
    members = _members(choice.get("name") or choice.get("method"), choice, "options", swept, place)
    return [member | {"name": name} for name, member in members]


def _members(
    name: object, settings: Options, part: str, swept: dict[str, list[object]], place: str
) -> Iterator[tuple[object, Options]]:
    """Yield the name and the settings of one model or method for each combination of the values in `swept`.

    `part` is the key under which the swept settings lie: `finetune` or `options`. A name holds the values, as in
    `lime.budget-100`, and not their position, so that adding a value makes no other job run again.
    """
    if not swept:
        yield name, settings
        return
    for key, values in swept.items():
        if not values or len(set(map(_slug, values))) < len(values):
            raise AttriflowError(f"{place}: '{key}' of '{name}' lists no value, or one twice. List each value once.")
    for position, combination in enumerate(product(*swept.values())):
        chosen = dict(zip(swept, combination, strict=True))
        member_name = ".".join([str(name), *(f"{key}-{_slug(value)}" for key, value in chosen.items())])
        sweep = {"of": str(name), "setting": ", ".join(map(str, swept)), "value": ", ".join(map(str, combination))}
        yield member_name, settings | {part: settings[part] | chosen, "swept": sweep | {"position": position}}


def _slug(value: object) -> str:
    """A value as text that is safe in a folder's name."""
    text = f"{value:.12g}" if isinstance(value, float) else str(value)
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text).strip("_")
