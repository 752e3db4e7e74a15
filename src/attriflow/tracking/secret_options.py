"""Keeping a plug-in's options that look like secrets, such as `api_key`, out of MLflow, which others may read.

The store holds a placeholder for each, and a rerun takes the real value from an environment variable.
"""

import json
import os
import re
from functools import partial
from typing import TypeVar, cast

from attriflow.errors import AttriflowError
from attriflow.methods.registry import METHODS
from attriflow.metrics.registry import METRICS
from attriflow.registry import Options
from attriflow.secret_names import with_secrets_replaced
from attriflow.study.config.study import Study

T = TypeVar("T")
_BUILT_IN = {registry.kind: {entry.name for entry in registry.built_in} for registry in (METHODS, METRICS)}
# Each is long enough to pass for a secret itself, so a rerun finds it by the same rules.
_WITHHELD_TEXT = "withheld-text"
_WITHHELD_JSON = "withheld-json"
"""The placeholder for a secret that is a number, a list or a mapping."""


def withheld_in(document: T) -> T:
    """A copy of a JSON document, such as a config or a job's provenance, with a placeholder for each plug-in's secret.

    Only the `options` and `variants` beside a plug-in's name are searched, since a data set or a model may well have a
    name such as `passwords`.
    """
    if isinstance(document, list):
        return cast(T, [withheld_in(item) for item in document])
    if not isinstance(document, dict):
        return document
    cleaned: dict[str, object] = {key: withheld_in(item) for key, item in document.items()}
    if any(isinstance(document.get(kind), str) and document[kind] not in names for kind, names in _BUILT_IN.items()):
        if "options" in document:
            cleaned["options"] = with_secrets_replaced(document["options"], _placeholder)
        if variants := document.get("variants"):
            cleaned["variants"] = {name: with_secrets_replaced(variants[name], _placeholder) for name in variants}
    return cast(T, cleaned)


def _placeholder(_: tuple[str, ...], secret: object) -> str:
    return _WITHHELD_TEXT if isinstance(secret, str) else _WITHHELD_JSON


def fill_in_secrets(study: Study) -> None:
    """Replace the placeholders in a tracked config, in place, with the values of their environment variables.

    The variable for the option `api_key` of the method `mine` is ATTRIFLOW_MINE_API_KEY. If any is not set, the error
    names them all.
    """
    lacking: list[str] = []

    def from_environment(owner: str, path: tuple[str, ...], value: object) -> object:
        if value not in (_WITHHELD_TEXT, _WITHHELD_JSON):
            return value  # An earlier release stored the secret itself.
        variable = re.sub("[^A-Z0-9]+", "_", "_".join(("attriflow", owner, *path)).upper())
        wanted = f"{variable} to the option '{'.'.join(path)}' of '{owner}'"
        if not (text := os.environ.get(variable)):
            lacking.append(wanted if value == _WITHHELD_TEXT else f"{wanted}, written as JSON")
            return value
        try:
            return text if value == _WITHHELD_TEXT else json.loads(text)
        except ValueError:
            raise AttriflowError(f"{variable} does not hold JSON. Set {wanted}, written as JSON.") from None

    option_sets = [(choice.label, choice.options) for choice in study.methods]
    option_sets += [(choice.label, choice.options) for choice in study.metrics]
    for choice in study.methods:
        option_sets += [(f"{choice.label}/{name}", changes) for name, changes in choice.variants.items()]
    for owner, options in option_sets:
        options.update(cast(Options, with_secrets_replaced(options, partial(from_environment, owner))))
    if lacking:
        raise AttriflowError(
            "This run has options that look like secrets, which MLflow does not hold. Set the environment variable "
            f"{', and '.join(lacking)}. Then rerun it."
        )
