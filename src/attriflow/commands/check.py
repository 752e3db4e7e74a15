"""`attriflow check`: what a study lacks, and how many jobs it has."""

from argparse import Namespace
from collections import Counter
from pathlib import Path

from attriflow.data.config import Dataset
from attriflow.data.rankings import read_rankings
from attriflow.data.sources import source_module
from attriflow.errors import AttriflowError
from attriflow.study.grid import build_plan
from attriflow.study.loading import load_study
from attriflow.study.preflight import missing_access, missing_files
from attriflow.tracking import store


def main(arguments: Namespace) -> int:
    study = load_study(arguments.config)
    plan = build_plan(study)
    jobs = plan.upstream("tracking")
    waiting = sum(not (plan.root / job.key).exists() for job in jobs)
    print(f"The study '{study.name}' has {len(jobs)} jobs; {waiting} have not run yet.")
    for stage, count in Counter(job.stage for job in jobs).items():
        print(f"  {stage:<15} {count:>5}")
    for job in plan.select("label"):
        reference = study.datasets[job.at["dataset"]].references[job.at["reference"]]
        if not (reference.endpoint or reference.path):
            print(f"Note: {job.key} only writes Batch requests. Its agreement metrics wait for the output.")
    if problem := store.unreachable(store.tracking_uri(plan)):
        print(f"Note: {problem} The study would run, and sync later.")
    problems = missing_files(plan) + missing_access(plan)
    problems += [problem for dataset in study.datasets.values() if (problem := _unreadable(dataset))]
    for problem in problems:
        print(f"Missing: {problem}")
    print(f"{len(problems)} to fix before running." if problems else "Ready to run.")
    return int(bool(problems))


def _unreadable(dataset: Dataset) -> str | None:
    try:
        if dataset.path and Path(dataset.path).exists():
            source_module(dataset.source).read(Path(dataset.path), dataset)
        for reference in dataset.references.values():
            if reference.kind in ("file", "gpt") and reference.path and Path(reference.path).exists():
                read_rankings(Path(reference.path))
    except AttriflowError as error:
        return str(error)
    return None
