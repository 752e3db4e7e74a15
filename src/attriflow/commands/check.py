"""`attriflow check`: count a study's jobs, and name what it lacks, without running anything."""

import shutil
from argparse import Namespace
from collections import Counter
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from attriflow.cache import drift
from attriflow.cache.freshness import Freshness
from attriflow.cache.job import Job
from attriflow.data import pinned
from attriflow.data.config import SPLITS, Dataset
from attriflow.data.plain import make_plain
from attriflow.data.readers.rankings import read_rankings
from attriflow.data.readers.textfile import find_file
from attriflow.data.splits import draw_split
from attriflow.errors import AttriflowError
from attriflow.run.planning import assess_study
from attriflow.run.slurm.settings import read_cluster
from attriflow.run.study_folder import StudyFolder
from attriflow.study.config.loading import load_config
from attriflow.study.config.store_address import tracking_uri
from attriflow.study.config.stored_scores import shared_scores
from attriflow.study.plan.data_jobs import splits_used
from attriflow.study.plan.grid import build_plan
from attriflow.study.plan.preflight import missing_access, missing_files, requests_left
from attriflow.study.plan.rehearsal import rehearsal_plan
from attriflow.study.plan.stage_settings import LabelSettings
from attriflow.study.plan.study_plan import Plan
from attriflow.tracking import store


def main(arguments: Namespace) -> int:
    if arguments.accept:
        _accept(build_plan(load_config(arguments.config)))
    return int(bool(check(arguments.config)))


def _accept(plan: Plan) -> None:
    """Carry out `--accept`: note in each up-to-date job's provenance that the user keeps its results.

    That concerns results that were made with other libraries or code than those now installed. If some were not
    accepted yet, the report job's folder is deleted too, so that the next run writes a report that says so.
    """
    if not plan.root.exists():
        return
    with closing(StudyFolder(plan)) as folder:
        folder.take_over()
        state = assess_study(plan)
        if drift.describe_drift(state.current.values())[0]:
            shutil.rmtree(plan.root / "report", ignore_errors=True)  # The next run writes one that says so.
            for result in state.current.values():
                drift.accept_drift(result)


def check(config: Path, rehearse: bool = False) -> int:
    """Print what the study will do and what it lacks, and return the number of faults."""
    study = load_config(config)
    plan = rehearsal_plan(study) if rehearse else build_plan(study)
    read_cluster()
    jobs, state = plan.upstream("tracking"), assess_study(plan)
    plan.hashes.save()
    waiting = [job for job in jobs if state.must_run(job.key)]
    print(f"The study '{plan.study.name}' has {len(jobs)} jobs; {len(waiting)} are still to run.")
    for stage, count in Counter(job.stage for job in jobs).items():
        print(f"  {stage:<18} {count:>5}")
    print(f"On a cluster, the jobs that run a model share {plan.gpu_allocations()} allocations with a GPU.")
    for line in state.changes():
        print(line)
    _name_drift(state)
    for warning in (*study.idle_seeds(), *shared_scores(study)):
        print(f"Warning: {warning}")
    for remedy in plan.left_out.values():
        print(f"Left out: {remedy}")
    for job in plan.select("label"):
        if not plan.settings(job.key, LabelSettings).reference.path:
            print(f"Note: {job.key} {_requests(plan, state, job)}")
    if problem := store.unreachable(tracking_uri(study, plan.root.parent)):
        print(f"Note: {problem} The study would run, and sync later.")
    problems = missing_files(plan) + missing_access(plan, state, waiting)
    problems += [
        problem
        for name, dataset in study.datasets.items()
        if (problem := _unreadable(dataset, splits_used(study, name)))
    ]
    for problem in problems:
        print(f"Missing: {problem}")
    print(f"{len(problems)} to fix before running." if problems else "Ready to run.", flush=True)
    return len(problems)


def _name_drift(state: Freshness) -> None:
    kept = [*state.current.values(), *(reuse.source for reuse in state.reusable.values())]
    unaccepted, accepted = drift.describe_drift(kept)
    for sentence in unaccepted:
        print(f"Changed: {sentence}")
    for sentence in accepted:
        print(f"Accepted: {sentence}")
    if unaccepted:
        print(
            "They are kept. `--accept` records that you agree; `attriflow run CONFIG --forcerun RULE` makes them anew."
        )


def _requests(plan: Plan, state: Freshness, job: Job) -> str:
    """The end of a sentence about a job that asks a GPT model to rank words, such as "sends 50 requests to ..."."""
    settings = plan.settings(job.key, LabelSettings)
    model, test_size = settings.reference.model, plan.study.datasets[job.at.dataset].test
    if (unanswered := requests_left(plan, state, job)) is not None:
        count = f"{unanswered:,} requests"
    else:
        count = f"up to {test_size:,} requests" if test_size else "one request a text"
    if settings.is_paid:
        return f"sends {count} to {model}, at your cost, less any that are already on their way."
    return f"only writes a Batch file. With `submit_batch: true` it would send {count} to {model}."


def _unreadable(dataset: Dataset, splits: Collection[str] = SPLITS) -> str | None:
    """The error message from reading a data set's local files and files of ranked words, or None if nothing fails."""
    try:
        # Tokens cannot be counted before their tokenizer is downloaded.
        if dataset.path and Path(dataset.path).exists() and not dataset.origin.tokenizer:
            corpus = dataset.origin.load().read(pinned.path_to_read(dataset.source, Path(dataset.path)), dataset)
            if dataset.length_buckets and not dataset.length_buckets.tokenizer:
                if dataset.plain_text:
                    make_plain(corpus)
                draw_split(corpus, dataset, "test", splits_used=splits)
        elif dataset.path and Path(dataset.path).is_dir():
            for file in pinned.list_files(dataset.source):
                find_file(Path(dataset.path), file.name)
        for reference in dataset.references.values():
            if reference.kind in ("file", "gpt") and reference.path and Path(reference.path).exists():
                read_rankings(Path(reference.path))
    except AttriflowError as error:
        return str(error)
    return None
