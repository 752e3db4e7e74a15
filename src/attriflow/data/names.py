"""The types of a config's strings, each with its check: paths, Hub ids, names and label words."""

from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BeforeValidator,
    PlainSerializer,
    SerializationInfo,
    ValidationInfo,
)


def resolve_path(value: str, info: ValidationInfo) -> str:
    """The absolute form of a path in a config. A relative path starts at the config's folder, or at the working
    directory if it exists only there."""
    path = Path(value).expanduser()
    beside_config = (info.context or {}).get("folder", Path.cwd()) / path
    return str((path if path.exists() and not beside_config.exists() else beside_config).resolve())


def id_or_folder(value: str, info: ValidationInfo) -> str:
    """The absolute path if `value` names a local folder or begins with `.` or `~`. Any other value is a Hub id, and is
    returned unchanged."""
    folder = resolve_path(value, info)
    return folder if Path(folder).is_dir() or value.startswith((".", "~")) else value


def check_name(name: str) -> str:
    """Return `name` if it can serve as a folder's name, and else raise a ValueError."""
    if not name[:1].isalnum() or not all(c.isascii() and (c.isalnum() or c in "_.-") for c in name):
        raise ValueError(f"'{name}' becomes a folder name. Use letters, digits, '_', '-' and '.'.")
    return name


def _as_word(value: object) -> object:
    """Turn a boolean back into a word, since YAML reads an unquoted label `true` as a boolean."""
    return str(value).lower() if isinstance(value, bool) else value


def _written_path(value: str, info: SerializationInfo) -> str:
    """The string that `model_dump` writes for `value`.

    With `model_dump(context=function)`, an absolute path is written as `function(value)`. All else stays unchanged.
    """
    return info.context(value) if info.context and Path(value).is_absolute() else value


MayBePath = Annotated[str, PlainSerializer(_written_path)]
"""A string that may hold a local path, which can then be rewritten when the config is dumped."""
LocalPath = Annotated[MayBePath, AfterValidator(resolve_path)]
"""The path of a local file or folder, made absolute."""
IdOrFolder = Annotated[MayBePath, AfterValidator(id_or_folder)]
"""A Hub id, or the path of a local folder, made absolute."""
Name = Annotated[str, AfterValidator(check_name)]
"""A name that becomes a folder's name, such as that of a data set or a model."""
Word = Annotated[str, BeforeValidator(_as_word)]
"""A class label in a config, such as `positive`. A label that YAML has read as a boolean becomes `true` or `false`."""
