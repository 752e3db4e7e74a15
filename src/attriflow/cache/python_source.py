"""What a Python file means: its syntax tree, without comments, docstrings or layout."""

import ast
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Meaning:
    digest: str
    imports: list[str]
    """The absolute names that it imports, also inside functions. `from a import b` gives `a` and `a.b`."""


def meaning_of(source: bytes) -> Meaning:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # Whatever imports it will say so.
        return Meaning(_hash(source), [])
    imports = [name for node in ast.walk(tree) for name in _imported(node)]
    return Meaning(_hash(ascii(_plain(tree)).encode()), sorted(set(imports)))


def texts_in(source: bytes) -> list[str]:
    """The strings that are written out in this code."""
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):
        return []
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _plain(node: object) -> object:
    """Unlike `ast.dump`, it leaves out empty fields, so that those which a newer Python adds change nothing."""
    if isinstance(node, list):
        return [_plain(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = ((name, _plain(value)) for name, value in ast.iter_fields(node))
    return type(node).__name__, [(name, value) for name, value in fields if value is not None and value != []]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _imported(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
