"""Which jobs of a study must run. `attriflow check`, a dry run and a real run all ask `assess`.

A job is current when its provenance has the planned spec, its input jobs are current and hold what it read from them,
and its files are as it wrote them. No file's time and no path counts, so a study can be moved or copied.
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
    """The state of each job of a study. A job's key is in one of `current`, `reusable`, `reasons` and `blocked`."""

    current: dict[str, FinishedJob] = field(default_factory=dict)
    reusable: dict[str, Reuse] = field(default_factory=dict)
    """The jobs that need no computing, since a run can take over an existing result before it starts any job."""
    reasons: dict[str, str] = field(default_factory=dict)
    """Why a job must run, for each such job that waits for no other."""
    blocked: dict[str, str] = field(default_factory=dict)
    """For each job that waits for another, the key of an input job that must run first."""
    upgraded: list[FinishedJob] = field(default_factory=list)
    """The current jobs whose provenance has been upgraded from an earlier release's in memory, but not yet on disk."""
    has_partial_hashes: bool = False
    """Whether a result of format version 1 was accepted, which hashed large files only in part."""

    def must_run(self, key: str) -> bool:
        """Whether a run would hand this job to Snakemake."""
        return key not in self.current and key not in self.reusable

    def result_of(self, key: str) -> FinishedJob | None:
        """The job's current result, or the result that it will take over. None if the job must run."""
        return self.reusable[key].source if key in self.reusable else self.current.get(key)

    def outdate(self, key: str, reason: str) -> None:
        """Declare that a current job must run all the same."""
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
    """Find out which jobs are current, which can take over an existing result, and which must run. Writes nothing."""
    state, finder = Freshness(), ReuseFinder(graph.root, graph.hashes.of_file)
    for job in graph.jobs.values():
        if blocker := next((key for key in job.inputs if state.must_run(key)), None):
            state.blocked[job.key] = blocker
        else:
            inputs = {name: list(filter(None, map(state.result_of, job.needed_as(name)))) for name in job.needs}
            _assess_job(graph, job, inputs, finder, state)
    return state


def _assess_job(graph: JobGraph, job: Job, inputs: JobInputs, finder: ReuseFinder, state: Freshness) -> None:
    """Enter the job into `state`, given that all its inputs are current or reusable."""
    folder, spec = graph.root / job.key, plain(job.settings.spec())
    provenance = find_provenance(folder)
    if provenance is None:
        reason = f"{folder / PROVENANCE_FILE} is missing or damaged" if folder.exists() else NOT_RUN
    else:
        is_format_1 = provenance.format_version == 1
        is_upgraded = upgrade_spec(provenance, spec, folder, graph.hashes)
        state.has_partial_hashes |= is_upgraded and is_format_1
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
