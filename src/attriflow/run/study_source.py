"""Where a study's config comes from: which files, which part of them, and which values are laid over them.

Snakemake hands a workflow its config as one mapping. That has lost the files' names, from which relative paths start,
and was read as YAML 1.1, in which the label `no` is false and `007` is 7. So we find the files behind that mapping and
read them ourselves. Commands such as `attriflow status` read them again later.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import reduce
from pathlib import Path
from urllib.parse import unquote

from attriflow.errors import AttriflowError
from attriflow.registry import Options
from attriflow.study.config.loading import merged, study_from
from attriflow.study.config.study import Study
from attriflow.study.config.yamlfile import read_yaml

STUDY_FILE = "study_file"
"""The key of Snakemake's config that names the study's file, for attriflow to read."""
SECTION = "study_section"
"""The override that says that the config's files also hold keys of the user's. Its value lists the keys that lead down
to the study's part of those files, and is empty if the study's keys are at their top."""
_RUN_KEYS = (STUDY_FILE, "rehearse", "restore_from")
"""The keys of Snakemake's config that say how to run a study, and are no part of it."""
_NO_FILE = Path("Snakemake's config")
"""What errors call a config that no file holds. As a path, it lies in the working directory."""


@dataclass(frozen=True)
class StudySource:
    """A study's config files, of which later ones override earlier ones, and the values that override them all."""

    files: list[Path]
    overrides: Options

    @property
    def place(self) -> Path:
        """What an error about this config names."""
        return self.files[0] if self.files else _NO_FILE

    def load(self) -> Study:
        """Read and check the study. The first file with data sets or models gives its default name and its folder."""
        contents = {file: read_yaml(file) for file in self.files}
        if (section := self.overrides.get(SECTION)) is not None:
            contents = {file: _study_values(_part(content, section)) for file, content in contents.items()}
        main_file = next((file for file, content in contents.items() if holds_study(content)), self.place)
        changes = {key: value for key, value in self.overrides.items() if key not in (*_RUN_KEYS, SECTION)}
        default_name = {} if self.files else {"name": "study"}
        return study_from(reduce(merged, [*contents.values(), changes], default_name), main_file)


def holds_study(values: Options) -> bool:
    """Whether a mapping is meant as a study's config, be it a valid one or not."""
    return "datasets" in values or "models" in values


def default_config(workflow_folder: Path) -> Path:
    """The working directory's `config/config.yaml` if that is a study, as in a clone. Otherwise the workflow's own."""
    local = Path("config", "config.yaml")
    is_study = local.is_file() and holds_study(read_yaml(local, may_be_empty=True))
    return local if is_study else workflow_folder / local


def path_from(value: object) -> Path:
    """Read a path from a `--config` value. Our commands pass a file URI, since YAML would cut a path at `#`."""
    text = str(value)
    return Path(unquote(text.removeprefix("file://")) if text.startswith("file://") else text)


def users_keys(config: Options) -> list[str]:
    """The keys of a config that are neither attriflow's, nor so like one of those as to be a misspelling of it."""
    return [key for key in config if not _nearest_key(key)]


def refuse_misspelt_keys(config: Options) -> None:
    """Raise if a config that may hold keys of the user's has one that is nearly one of attriflow's."""
    for key in config:
        if (nearest := _nearest_key(key)) not in (None, key):
            raise AttriflowError(
                f"{_NO_FILE}: unknown key '{key}'. Did you mean '{nearest}'? If the key is your own, rename it, or "
                "keep the study in a section or a file of its own, as attriflow's docs/snakemake.md shows."
            )


def find_source(config: Options, loaded_files: dict[Path, Options], allows_users_keys: bool) -> StudySource:
    """Trace the `config` that Snakemake gives the workflow back to files. What no file explains becomes an override.

    `loaded_files` has Snakemake's config files as it has read them, in the order in which it has merged them.
    """
    values = _study_values(config) if allows_users_keys else dict(config)
    named_files = [path_from(values.pop(STUDY_FILE))] if STUDY_FILE in values else []
    candidates = []
    for section in [()] if named_files else _sections(list(loaded_files.values())):
        parts = {file: _study_values(_part(content, section)) for file, content in loaded_files.items()}
        combined: Options = reduce(merged, parts.values(), {})
        stored = {key: value for key, value in combined.items() if key not in _RUN_KEYS}
        if (named_files or holds_study(stored) or not allows_users_keys) and _has_all_keys(values, stored):
            files = [file for file, part in parts.items() if set(part) - set(_RUN_KEYS) or not allows_users_keys]
            candidates.append((files, section, _changes(values, stored)))
    files, section, overrides = min(candidates, key=lambda candidate: _size(candidate[2]), default=([], (), values))
    if files and allows_users_keys:
        overrides[SECTION] = list(section)
    return StudySource(named_files + files, overrides)


def _nearest_key(key: str) -> str | None:
    """Our key that `key` is, or differs from by about a letter or two. None if there is none, as for `my_metrics`."""
    similar_in_length = [known for known in (*Study.model_fields, *_RUN_KEYS) if abs(len(known) - len(key)) <= 2]
    return next(iter(get_close_matches(key.lower(), similar_in_length, n=1, cutoff=0.75)), None)


def _study_values(config: Options) -> Options:
    """`config` without the user's keys. A misspelt key of ours stays, so that validation refuses it."""
    return {key: value for key, value in config.items() if _nearest_key(key)}


def _part(config: Options, section: Sequence[str]) -> Options:
    """The mapping that the keys in `section` lead down to. It is empty if there is none."""
    for key in section:
        config = config[key] if isinstance(config.get(key), dict) else {}
    return config


def _sections(configs: list[Options]) -> Iterator[tuple[str, ...]]:
    """Yield the keys that lead to each place where these configs may hold a study: their top, and the user's keys."""
    yield ()
    for config in configs:
        for key in users_keys(config):
            if isinstance(config[key], dict):
                yield from ((key, *section) for section in _sections([config[key]]))


def _has_all_keys(values: Options, stored: Options) -> bool:
    """Whether overrides can turn `stored` into `values`. They can add and replace keys, but remove none."""
    return set(stored) <= set(values) and all(
        _has_all_keys(values[key], value)
        for key, value in stored.items()
        if isinstance(value, dict) and isinstance(values[key], dict)
    )


def _changes(values: Options, stored: Options) -> Options:
    """The overrides that turn `stored` into `values`."""
    changes = {}
    for key, value in values.items():
        if key not in stored or value != stored[key]:
            are_mappings = isinstance(value, dict) and isinstance(stored.get(key), dict)
            changes[key] = _changes(value, stored[key]) if are_mappings else value
    return changes


def _size(value: object) -> int:
    """How many values a nested mapping holds."""
    return sum(map(_size, value.values())) if isinstance(value, dict) else 1
