"""Hashing, reading and writing files. A killed process leaves no file half-written."""

import hashlib
import json
import math
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from attriflow.errors import AttriflowError, first_line

_NOTES = re.compile(r"(readme|licen[cs]e)(\.txt)?|.*(\.(md|log|out|err|pyc)|~)", re.IGNORECASE)
_JSON_KEY = re.compile(rb'((?:[^"\\]+|\\.)*+)": ')


def is_note(file: Path) -> bool:
    """Whether a file is a README, a licence, Markdown, a log, bytecode or an editor's backup.

    In the folder of a model or a data set, no job reads such a file, and the folder's hash leaves it out.
    """
    return bool(_NOTES.fullmatch(file.name))


def sha256_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def portable(path: str) -> str:
    """The path as `./...` if it lies below the working directory, else unchanged. Stored so, it survives a move."""
    here = Path.cwd()
    return f"./{Path(path).relative_to(here).as_posix()}" if Path(path).is_relative_to(here) else path


def canonical_json(value: object) -> str:
    """JSON with sorted keys and no spaces, so that equal values give equal text."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), default=str)


def sha256_json(value: object) -> str:
    return hashlib.sha256(canonical_json(value).encode()).hexdigest()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block succeeds."""
    # The name is random because a process id is shared by its threads, and may recur on another node of a cluster.
    scratch = path.with_name(f".{secrets.token_hex(4)}.partial.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        scratch.replace(path)
    except OSError as error:
        raise AttriflowError(
            f"Cannot write {path}: {error.strerror or first_line(error)}. Free some space or choose another folder."
        ) from None
    finally:
        if scratch.exists():
            scratch.unlink()


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file whole or not at all, and create its folder if need be."""
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def plain(value: object) -> Any:
    """`value` converted to JSON's types: arrays become lists, NaN and infinity None, and unknown objects strings."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if value is None or isinstance(value, str | int | float) else str(value)


def write_json(path: Path, value: object) -> None:
    """Write `value` as indented JSON, whole or not at all, after converting it with `plain`."""
    write_text(path, json.dumps(plain(value), indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    """Read a JSON file that attriflow wrote."""
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise AttriflowError(
            f"{path} is missing or damaged ({first_line(error)}). Run the study again to rebuild it."
        ) from None


def unparsed_entries(path: Path, within: str = "") -> dict[str, bytes]:
    """The entries of the object that `write_json` wrote, each value still as JSON, which is far quicker than parsing.

    `within` names an object one level down, whose entries are then returned. The entries are found by their
    indentation, since no string in JSON holds a line break.
    """
    content = path.read_bytes()
    if not content.startswith((b'{\n "', b"{}")):
        raise AttriflowError(f"{path} is not as attriflow wrote it. Run the study again to rebuild it.")
    indent = b"\n " if within else b"\n"
    start = content.index(f'\n "{within}": {{'.encode()) + len(within) + len('\n "": ') if within else 0
    if content.startswith(b"{}", start):
        return {}
    entries = {}
    for entry in content[start : content.index(indent + b"}", start)].split(indent + b' "')[1:]:
        key = _JSON_KEY.match(entry)
        assert key is not None
        name = json.loads(b'"' + key[1] + b'"') if b"\\" in key[1] else key[1].decode()
        entries[name] = entry[key.end() :].removesuffix(b",")
    return entries


def read_model_json(path: Path) -> Any:
    """Read a JSON file in a model's folder, such as its `config.json`, which the user may have edited."""
    try:
        return json.loads(path.read_bytes())
    except OSError:
        raise AttriflowError(f"{path} does not exist or cannot be read. Check the path.") from None
    except UnicodeDecodeError:
        raise AttriflowError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise AttriflowError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Correct the file.") from None
