"""What the study's folder already holds of the jobs in one SLURM job: results to reuse, and saved progress."""

from contextlib import suppress

from attriflow.cache.chunks import chunks_folder
from attriflow.cache.finished import FinishedJob, JobInputs
from attriflow.cache.job import Job
from attriflow.cache.provenance import find_provenance, read_provenance
from attriflow.cache.reuse import reuse_if_possible
from attriflow.cache.training_checkpoint import checkpoint_path
from attriflow.run.stopping import say
from attriflow.study.plan.stage_settings import FinetuneSettings
from attriflow.study.plan.study_plan import Plan


def reuse_all(plan: Plan, keys: list[str]) -> bool:
    """Before a SLURM job is submitted, let the jobs in it reuse stored results. Return True if all of them could.

    Planning could not decide this, since their inputs had to be computed first. An example is a split that is drawn
    again and turns out to have the same examples.
    """
    if not keys:
        return False
    jobs_in_plan_order = [job for job in plan.jobs.values() if job.key in keys]
    for job in jobs_in_plan_order:
        outcome = reuse_if_possible(plan.root, job.key, job.settings, _inputs(plan, job), plan.hashes.of_file)
        if not outcome:
            return False
        say(f"{job.key}: {outcome}")
    return True


def saved_work(plan: Plan, keys: list[str]) -> set[tuple[str, float]]:
    """A key and a time for each result, training checkpoint and folder of chunks that these jobs have saved.

    The set gains a new item whenever one of the jobs saves work that its next attempt will not repeat.
    """
    saved = set()
    for key in keys:
        job = plan.jobs[key]
        if result := find_provenance(plan.root / key):
            saved.add((key, result.started))
        if isinstance(job.settings, FinetuneSettings):
            inputs = {name: results[0] for name, results in _inputs(plan, job).items()}
            path = checkpoint_path(plan.root, job.settings, **inputs)
        else:
            path = chunks_folder(plan.root, key)
        with suppress(OSError):
            saved.add((key, path.stat().st_mtime))
    return saved


def _inputs(plan: Plan, job: Job) -> JobInputs:
    return {
        name: [FinishedJob(key, plan.root / key, read_provenance(plan.root / key)) for key in job.needed_as(name)]
        for name in job.needs
    }
