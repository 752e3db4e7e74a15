"""Which jobs are current. `check`, a dry run and a real run all ask here.

A job is current when its record has the planned spec, its inputs are current and are the ones that it read, and its
files are as it wrote them. No file's time and no path counts.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from attriflow.cache.finished import FinishedJob
from attriflow.cache.opened import changed_file
from attriflow.cache.provenance import FORMAT_VERSION, PROVENANCE_FILE, Provenance, Spec, find_provenance
from attriflow.cache.upgrade import is_untouched_training, matches_as_hashed_before
from attriflow.cache.variables import changed_variable
from attriflow.files import plain, portable, sha256_file
from attriflow.plugins import imported_user_modules
from attriflow.study.plan.jobs import Job, Plan
from attriflow.study.plan.stage_settings import ModelJobSettings, PrepareSettings, StageSettings

NOT_RUN = "it has no result"
_SHOWN = 8
_MEANINGS = {"code": "its code", "content": "the content of its file", "id": "the model", "base": "the base model"}


@dataclass
class Freshness:
    """The state of each job of a plan."""

    current: dict[str, FinishedJob] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    """Why a job must run, for those whose inputs are all current."""
    blocked: dict[str, str] = field(default_factory=dict)
    """For the others, an input that must run first."""
    adopted: list[FinishedJob] = field(default_factory=list)
    """Current jobs whose records on disk still hold hashes that an earlier release took in another way."""
    has_partial_hashes: bool = False

    def outdate(self, key: str, reason: str) -> None:
        if self.current.pop(key, None):
            self.reasons[key] = reason

    def changes(self) -> list[str]:
        """A line for each result that no longer holds, and is the first in its chain."""
        lines = [f"Out of date: {key}: {reason}." for key, reason in self.reasons.items() if reason != NOT_RUN]
        return lines[:_SHOWN] + [f"Out of date: {len(lines) - _SHOWN} more jobs."] * (len(lines) > _SHOWN)


def assess(plan: Plan) -> Freshness:
    state = Freshness()
    for job in plan.jobs.values():
        folder = plan.root / job.key
        if waiting := next((key for key in job.inputs if key not in state.current), None):
            state.blocked[job.key] = waiting
        elif (record := find_provenance(folder)) is None:
            state.reasons[job.key] = f"{folder / PROVENANCE_FILE} is missing or damaged" if folder.exists() else NOT_RUN
        else:
            _assess_result(plan, job, FinishedJob(job.key, folder, record), state)
    return state


def _assess_result(plan: Plan, job: Job, result: FinishedJob, state: Freshness) -> None:
    record, spec = result.provenance, plain(job.settings.spec())
    is_adopted = record.spec != spec and (
        matches_as_hashed_before(record, spec, plan.hashes) or is_untouched_training(record, spec, result.folder)
    )
    if is_adopted:
        state.has_partial_hashes |= record.format_version == 1
        record.former_spec, record.spec, record.format_version = record.first_spec, spec, FORMAT_VERSION
    inputs = {key: state.current[key].digest for key in job.inputs}
    reason = (
        difference(record, spec, inputs)
        or changed_read(record, job.settings, plan.hashes.of_file)
        or changed_method(record, (state.current[key] for key in job.needed_as("explanations")))
    )
    if reason := reason or record.damage(result.folder, plan.hashes.of_file):
        state.reasons[job.key] = reason
    else:
        state.current[job.key] = result
        if is_adopted:
            state.adopted.append(result)


def difference(record: Provenance, spec: Spec, inputs: dict[str, str]) -> str | None:
    """How a job with this spec and these inputs differs from the recorded one."""
    if (record.spec, record.inputs) == (spec, inputs):
        return None
    if changed := _changed_keys(record.spec, spec):
        return f"{_MEANINGS.get(changed[0], repr(changed[0]))} has changed"
    if changed := _changed_keys(record.inputs, inputs):
        fate = "is new" if changed[0] not in record.inputs else "has changed" if changed[0] in inputs else "was removed"
        return f"its input {changed[0]} {fate}"
    return None


def changed_read(
    record: Provenance, settings: StageSettings, hash_file: Callable[[Path], str] = sha256_file
) -> str | None:
    """Say which file or variable that the job came upon, beyond what the config names, is no longer as it was."""
    if isinstance(settings, PrepareSettings) and settings.dataset.path and record.data_files is None:
        return "an earlier release did not note which pictures it read" if settings.dataset.inputs == "image" else None
    files = record.opened | (record.data_files or {})
    if files and record.read_from != read_from(settings):
        return f"{', '.join(record.read_from) or 'its plug-in'} now lies elsewhere, and may find other files there"
    if record.variables is None and isinstance(settings, ModelJobSettings) and _may_have_read_unseen(settings.plugins):
        return "an earlier release did not note the variables that its plug-in read, or the programs that it started"
    return changed_file(files, hash_file) or changed_variable(record.variables or {})


def _may_have_read_unseen(plugins: list[str]) -> bool:
    files = [file for file in map(Path, plugins) if file.is_file()]
    files += [module for file in files for module in imported_user_modules(file)]
    return any(re.search(rb"\b(environ|getenv|subprocess|os\.system)\b", file.read_bytes()) for file in files)


def read_from(settings: StageSettings) -> list[str]:
    """The paths of a job's plug-ins or of its local data, from which they find further files."""
    if isinstance(settings, PrepareSettings):
        return [portable(settings.dataset.path)] if settings.dataset.path else []
    return sorted(map(portable, settings.plugins)) if isinstance(settings, ModelJobSettings) else []


def changed_method(record: Provenance, explanations: Iterable[FinishedJob]) -> str | None:
    """A metric may run a method on other inputs or weights, where a change shows that the explanations do not show."""
    if set(record.method_code) <= {result.provenance.spec["code"] for result in explanations}:
        return None
    return "the code of a method that it runs has changed"


def _changed_keys(old: Spec, new: Spec) -> list[str]:
    """Nested keys are joined by dots."""
    changed: list[str] = []
    for key in dict.fromkeys([*new, *old]):
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
            changed += [f"{key}.{inner}" for inner in _changed_keys(old[key], new[key])]
        elif key not in old or key not in new or old[key] != new[key]:
            changed.append(key)
    return changed
