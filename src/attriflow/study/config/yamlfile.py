"""Reading a YAML file that a user wrote."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.nodes import MappingNode, ScalarNode

from attriflow import limits
from attriflow.data.readers.textfile import read_text
from attriflow.errors import AttriflowError
from attriflow.limits import require_file

_TAG = "tag:yaml.org,2002:"
_LOOKS_LIKE_A_NUMBER = re.compile(r"[-+]?0[\dxob]\w*|\d\d+[eE]\d+|\d[eE]\d{3,}|[-+]?\.(?i:inf|nan)")
"""Matches labels and commit hashes that YAML would read as numbers, such as 007 and 1234e56."""


class _Constructor(SafeConstructor):
    """Builds values as YAML 1.2 does, but leaves keys, dates and labels such as 007 as strings, since they are
    names."""

    def flatten_mapping(self, node: MappingNode) -> None:
        """Mark a mapping's keys as strings. Every mapping passes through here, even one that is merged into another."""
        for key, _ in node.value:
            if isinstance(key, ScalarNode) and key.tag != f"{_TAG}merge":
                key.tag = f"{_TAG}str"
        super().flatten_mapping(node)

    def construct_object(self, node: ScalarNode | MappingNode, deep: bool = False) -> object:
        if isinstance(node, ScalarNode) and (
            node.tag in (f"{_TAG}timestamp", f"{_TAG}value") or _LOOKS_LIKE_A_NUMBER.fullmatch(node.value)
        ):
            return node.value
        return super().construct_object(node, deep)


def read_yaml(path: Path, may_be_empty: bool = False) -> dict[str, Any]:
    """The mapping that a user's YAML file holds. Invalid YAML raises an `AttriflowError` that names the line."""
    require_file(path, limits.CONFIG_BYTES)
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _Constructor
    try:
        values = reader.load(read_text(path))
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise AttriflowError(f"{place}: {_describe_error(error)}") from None
    if values is None and may_be_empty:
        return {}
    if not isinstance(values, dict):
        raise AttriflowError(f"{path} must hold keys and values. `attriflow init` writes an example.")
    return values


def _describe_error(error: YAMLError) -> str:
    problem = getattr(error, "problem", None) or "not valid YAML"
    if isinstance(error, DuplicateKeyError):
        key = problem.split('"')[1]
        return f"the key '{key}' appears twice. Remove one."
    remedy = "Indent with spaces" if "\\t" in problem else "Check the indentation, and quote values with ':' or '{'"
    return f"{problem}. {remedy}."
