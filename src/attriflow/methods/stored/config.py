"""The `path` of stored scores in a config, which may hold `{dataset}`, `{model}` and `{seed}`."""

import re
from collections.abc import Callable

from attriflow.registry import Options

STORED = "stored"
"""The name of the method whose scores are read from a `path`."""
PLACEHOLDER = re.compile(r"\{(dataset|model|seed)\}")


def with_path(method: str, options: Options, change: Callable[[str], str]) -> Options:
    """A method's options with `change` applied to their `path`, if the method is `stored`. Otherwise they stay."""
    path = options.get("path")
    return options | {"path": change(path)} if method == STORED and path and isinstance(path, str) else options


def filled(path: str, dataset: str, model: str, seed: int | None) -> str:
    """The path of the scores for one data set, model and seed."""
    names = {"dataset": dataset, "model": model, "seed": str(seed)}
    return PLACEHOLDER.sub(lambda match: names[match[1]], path)
