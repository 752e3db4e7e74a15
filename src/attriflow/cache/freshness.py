"""Which jobs of a study must run. `attriflow check`, a dry run and a real run all ask `assess`.

A job is current, and need not run, if all of these hold:

- It last ran with today's settings and code, and the files and environment variables that it read are unchanged.
- Its input jobs are current, and their files are those that it read.
- Its own files are as it wrote them.

Neither the files' times nor the study's path count, so a study can be moved or copied.
"""

from dataclasses import dataclass, field

from attriflow.cache.finished import FinishedJob, JobInputs
from attriflow.cache.job import Job, JobGraph
from attriflow.cache.provenance import PROVENANCE_FILE, find_provenance
from attriflow.cache.reuse import Reuse, ReuseFinder
from attriflow.cache.staleness import why_stale
from attriflow.cache.upgrade import upgrade_spec
from attriflow.files import plain

NOT_RUN = "it has no result"
_CHANGES_SHOWN = 8


@dataclass
class Freshness:
    """Which jobs of a study are up to date, which can reuse a stored result, and which must run.

    Each job's key, such as `data/sst2/test`, is in exactly one of `current`, `reusable`, `reasons` and `blocked`.
    """

    current: dict[str, FinishedJob] = field(default_factory=dict)
    reusable: dict[str, Reuse] = field(default_factory=dict)
    """The jobs that are not up to date, but need no computing: a stored result is put in place before any job
    starts."""
    reasons: dict[str, str] = field(default_factory=dict)
    """For each job that must run and whose inputs are ready, the reason, such as "its code has changed"."""
    blocked: dict[str, str] = field(default_factory=dict)
    """For each job that must wait for another job to run, the key of one such input job."""
    upgraded: list[FinishedJob] = field(default_factory=list)
    """The up-to-date jobs whose provenance, written by an earlier release, has been converted in memory but not yet
    saved."""
    has_partial_hashes: bool = False
    """Whether a result of format version 1 was taken to be up to date, although that format hashed large files only in
    part."""

    def must_run(self, key: str) -> bool:
        """Whether Snakemake has to schedule this job: it has neither an up-to-date result nor one that it can reuse."""
        return key not in self.current and key not in self.reusable

    def result_of(self, key: str) -> FinishedJob | None:
        """The job's up-to-date result, or the stored result that it will reuse. None if the job must run."""
        return self.reusable[key].source if key in self.reusable else self.current.get(key)

    def outdate(self, key: str, reason: str) -> None:
        """Move an up-to-date job to those that must run, for this reason.

        The jobs that read from it are not affected.
        """
        if self.current.pop(key, None):
            self.reasons[key] = reason

    def changes(self) -> list[str]:
        """Lines for the terminal that name the stored results which are out of date, and count the reusable ones."""
        lines = [f"Out of date: {key}: {reason}." for key, reason in self.reasons.items() if reason != NOT_RUN]
        if len(lines) > _CHANGES_SHOWN:
            lines[_CHANGES_SHOWN:] = [f"Out of date: {len(lines) - _CHANGES_SHOWN} more jobs."]
        if self.reusable:
            lines.append(f"Jobs that take over an existing result, and compute nothing: {len(self.reusable)}.")
        return lines


def assess(graph: JobGraph) -> Freshness:
    """Find out which jobs are up to date, which can reuse a stored result, and which must run. Writes nothing."""
    state, finder = Freshness(), ReuseFinder(graph.root, graph.hashes.of_file)
    for job in graph.jobs.values():
        if blocker := next((key for key in job.inputs if state.must_run(key)), None):
            state.blocked[job.key] = blocker
        else:
            inputs = {name: list(filter(None, map(state.result_of, job.needed_as(name)))) for name in job.needs}
            _assess_job(graph, job, inputs, finder, state)
    return state


def _assess_job(graph: JobGraph, job: Job, inputs: JobInputs, finder: ReuseFinder, state: Freshness) -> None:
    """Add the job to `state.current`, `state.reusable` or `state.reasons`. None of its input jobs may have to run."""
    folder, spec = graph.root / job.key, plain(job.settings.spec())
    provenance = find_provenance(folder)
    if provenance is None:
        reason = f"{folder / PROVENANCE_FILE} is missing or damaged" if folder.exists() else NOT_RUN
    else:
        is_format_1 = provenance.format_version == 1
        is_upgraded = upgrade_spec(provenance, spec, folder, graph.hashes)
        if is_upgraded and is_format_1:
            state.has_partial_hashes = True
        stored = FinishedJob(job.key, folder, provenance)
        reason = why_stale(stored, job.settings, spec, inputs, graph.hashes.of_file) or ""
        if not reason and all(key in state.current for key in job.inputs):
            state.current[job.key] = stored
            if is_upgraded:
                state.upgraded.append(stored)
            return
        if not reason and job.settings.IS_REUSABLE:  # It is current as soon as its inputs have been taken over.
            state.reusable[job.key] = Reuse(stored, needs_copy=False)
            return
    if reuse := finder.find(job.key, job.settings, inputs):
        state.reusable[job.key] = reuse
    else:
        state.reasons[job.key] = reason or NOT_RUN
