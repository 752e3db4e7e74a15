"""The rules by which one stored result is out of date. Each rule gives its reason in words, or None."""

import re
from pathlib import Path

from attriflow.cache.differences import changed_keys
from attriflow.cache.file_hashes import HashFile
from attriflow.cache.finished import FinishedJob, JobInputs, digests_by_key
from attriflow.cache.job import StageSettings
from attriflow.cache.provenance import Provenance, Spec
from attriflow.cache.reads.plugin_files import changed_file
from attriflow.cache.reads.variables import changed_variable
from attriflow.files import portable
from attriflow.plugins import imported_user_modules

_SPEC_KEYS_IN_WORDS = {
    "code": "its code",
    "content": "the content of its file",
    "id": "the model",
    "base": "the base model",
    "package": "a template, or the code behind an earlier job,",
}


def why_stale(
    stored: FinishedJob, settings: StageSettings, spec: Spec, inputs: JobInputs, hash_file: HashFile
) -> str | None:
    """Say why a job's stored result is out of date, as in "its code has changed". None if it is up to date."""
    return (
        _changed_spec(stored.provenance, spec)
        or _changed_input(stored.provenance, digests_by_key(inputs))
        or changed_dependency(stored.provenance, settings, inputs, hash_file)
        or stored.provenance.damage(stored.folder, hash_file)
    )


def _changed_spec(provenance: Provenance, spec: Spec) -> str | None:
    if provenance.spec == spec:
        return None
    key = changed_keys(provenance.spec, spec)[0]
    return f"{_SPEC_KEYS_IN_WORDS.get(key, repr(key))} has changed"


def _changed_input(provenance: Provenance, digests: dict[str, str]) -> str | None:
    if provenance.inputs == digests:
        return None
    key = changed_keys(provenance.inputs, digests)[0]
    if key not in provenance.inputs:
        return f"its input {key} is new"
    return f"its input {key} has changed" if key in digests else f"its input {key} was removed"


def changed_dependency(
    provenance: Provenance, settings: StageSettings, inputs: JobInputs, hash_file: HashFile
) -> str | None:
    """Say which file, environment variable or method that the job used has changed since it ran. None if none has.

    These are the things that only running the job showed, so that its settings do not cover them. A method counts if
    the job's metric ran that method itself.
    """
    files = provenance.opened | (provenance.data_files or {})
    if files and provenance.read_from != starting_paths(settings):
        return f"{', '.join(provenance.read_from) or 'its plug-in'} now lies elsewhere, and may find other files there"
    return (
        _not_noted_by_earlier_release(provenance, settings)
        or changed_file(files, hash_file)
        or changed_variable(provenance.variables or {})
        or _changed_method(provenance, inputs.get("explanations", []))
    )


def starting_paths(settings: StageSettings) -> list[str]:
    """The paths of a job's local data or of its plug-ins. The job finds further files relative to these paths."""
    data = settings.local_data()
    return [portable(data)] if data else sorted(map(portable, settings.plugin_files()))


def _not_noted_by_earlier_release(provenance: Provenance, settings: StageSettings) -> str | None:
    if provenance.data_files is None and settings.reads_pictures():
        return "an earlier release did not note which pictures it read"
    if provenance.variables is None and _may_read_variables_or_start_programs(settings.plugin_files()):
        return "an earlier release did not note the variables that its plug-in read, or the programs that it started"
    return None


def _may_read_variables_or_start_programs(plugins: list[str]) -> bool:
    files = [file for file in map(Path, plugins) if file.is_file()]
    files += [module for file in files for module in imported_user_modules(file)]
    return any(re.search(rb"\b(environ|getenv|subprocess|os\.system)\b", file.read_bytes()) for file in files)


def _changed_method(provenance: Provenance, explanations: list[FinishedJob]) -> str | None:
    """Say so if the job's metric ran a method itself, and that method's code has changed since. None otherwise.

    Some metrics run the method again on other inputs or other weights. An edit to the method can then change the
    metric's values even though the stored explanations stay the same.
    """
    if set(provenance.method_code) <= {job.provenance.spec["code"] for job in explanations}:
        return None
    return "the code of a method that it runs has changed"
