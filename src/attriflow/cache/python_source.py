"""Reading Python files as syntax trees, so that comments, docstrings and layout do not count as changes."""

import ast
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class SourceSummary:
    """The hash and the imports of one source file."""

    digest: str
    """A hash of the file's syntax tree without its docstrings."""
    imports: list[str]
    """The absolute names that the file imports, also inside functions. `from a import b` gives `a` and `a.b`."""


def summarise_source(source: bytes) -> SourceSummary:
    """Hash a Python file's code and list its imports. A file with a syntax error is hashed by its bytes."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # The job that imports the file reports the error.
        return SourceSummary(_short_hash(source), [])
    imports = {name for node in ast.walk(tree) for name in _imported_names(node)}
    return SourceSummary(_short_hash(ascii(_as_nested_lists(tree)).encode()), sorted(imports))


def string_literals(source: bytes) -> list[str]:
    """All the string literals in a Python file, docstrings included. Empty if the file has a syntax error."""
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):
        return []
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _as_nested_lists(node: object) -> object:
    """A syntax tree as lists and tuples, without its docstrings.

    Unlike `ast.dump`, this leaves out empty fields, so the fields that a newer Python adds do not change the hash.
    """
    if isinstance(node, list):
        return [_as_nested_lists(child) for child in node if not _is_docstring(child)]
    if not isinstance(node, ast.AST):
        return node
    fields = ((name, _as_nested_lists(value)) for name, value in ast.iter_fields(node))
    return type(node).__name__, [(name, value) for name, value in fields if value is not None and value != []]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _imported_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield node.module
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
