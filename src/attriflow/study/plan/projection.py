"""Estimating a study's memory, hours and disk space from its rehearsal, a trial run on a handful of examples.

The estimate counts each job's loading and set-up once, and scales its computing and files by the number of examples.
It is rough: a handful of examples does not fill a batch, and the full study's longest texts need more memory.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from attriflow.analysis.tables import MIN_EXAMPLES
from attriflow.cache.freshness import assess
from attriflow.cache.job import Job
from attriflow.cache.provenance import Provenance, read_provenance
from attriflow.study.plan import stage_settings as stages
from attriflow.study.plan.explaining_settings import (
    CalibrateSettings,
    EvaluateSettings,
    ExplainSettings,
    PredictSettings,
)
from attriflow.study.plan.rehearsal import rehearsal_name, rehearsal_plan
from attriflow.study.plan.study_plan import Plan


@dataclass(frozen=True)
class Cost:
    """What one job of the full study is expected to need."""

    seconds: float
    rehearsed: Provenance
    """The provenance of the corresponding job in the small trial run, with its measured times and memory."""


def measured_costs(full: Plan) -> dict[str, Cost]:
    """The expected cost, by key, of each job that a small trial run has measured with today's settings and code.

    The other jobs are left out.
    """
    if full.rehearses or full.is_rerun or not full.root.with_name(rehearsal_name(full.study)).is_dir():
        return {}
    rehearsed = rehearsal_plan(full.study, full.root.parent)
    current = assess(rehearsed).current
    jobs = [job for job in full.jobs.values() if _rehearsed_key(job, full.study.seeds[0]) in current]
    return {job.key: _cost(job, rehearsed, full) for job in jobs}


def _cost(job: Job, rehearsed: Plan, full: Plan) -> Cost:
    rehearsed_job = rehearsed.jobs[_rehearsed_key(job, full.study.seeds[0])]
    provenance = read_provenance(rehearsed.root / rehearsed_job.key)
    # Loading takes as long as it did; computing grows with the examples.
    growth = _examples(job, full, rehearsed) / _examples(rehearsed_job, rehearsed, rehearsed)
    training_growth = _examples_trained(job, full, rehearsed) / _examples_trained(rehearsed_job, rehearsed, rehearsed)
    seconds = provenance.seconds + (provenance.compute_seconds - provenance.training_seconds) * (growth - 1)
    return Cost(seconds + provenance.training_seconds * (training_growth - 1), provenance)


def projection(rehearsed: Plan, full: Plan) -> pd.DataFrame:
    """A row for each stage: its peak memory in the trial run, and its hours and disk space in the full study."""
    rows = []
    for job in full.upstream("report"):
        cost = _cost(job, rehearsed, full)
        provenance, on_gpu = cost.rehearsed, job.settings.model_device() is not None
        hours = cost.seconds / 3600 if on_gpu or provenance.compute_seconds else None
        gpu_memory = provenance.peak_gpu_memory_mb / 1024 if provenance.peak_gpu_memory_mb is not None else None
        disk = _bytes(job, provenance, rehearsed, full) / 2**30
        rows.append((job.stage, provenance.peak_memory_mb / 1024, gpu_memory, hours, hours if on_gpu else None, disk))
    jobs = pd.DataFrame(rows, columns=["stage", "memory", "gpu_memory", "hours", "gpu_hours", "disk"])
    table = (
        jobs.astype({"gpu_memory": float})
        .groupby("stage", sort=False)
        .agg(
            jobs=("memory", "size"),
            peak_memory_gb=("memory", "max"),
            peak_gpu_memory_gb=("gpu_memory", "max"),
            longest_job_hours=("hours", "max"),
            gpu_hours=("gpu_hours", lambda hours: hours.sum(min_count=1)),
            disk_gb=("disk", "sum"),
        )
    )
    return table.reset_index()


def _bytes(job: Job, provenance: Provenance, rehearsed: Plan, full: Plan) -> float:
    """The projected size of a job's files in the full study. Only files with an entry for each example grow."""
    rehearsed_job = rehearsed.jobs[_rehearsed_key(job, full.study.seeds[0])]
    files = [rehearsed.root / rehearsed_job.key / name for name in provenance.outputs]
    growth = 1.0
    if isinstance(job.settings, stages.PrepareSettings):
        full_size = _split_size(job, job.at.split, full, rehearsed)
        rehearsed_size = _split_size(job, job.at.split, rehearsed, rehearsed)
        growth = full_size / max(1, rehearsed_size)
    elif job.stage in ("predict", "explain", "evaluate"):
        growth = _examples(job, full, rehearsed) / _examples(rehearsed_job, rehearsed, rehearsed)
    return sum(file.stat().st_size + _growing_bytes(file) * (growth - 1) for file in files)


def _growing_bytes(file: Path) -> int:
    """How many of a file's bytes grow with the number of examples.

    A Parquet footer and the few stored pictures do not.
    """
    if file.suffix != ".parquet":
        return file.stat().st_size
    groups = pq.read_metadata(file).to_dict()["row_groups"]
    columns = [column for group in groups for column in group["columns"] if column["path_in_schema"] != "picture"]
    return sum(column["total_compressed_size"] for column in columns)


def _rehearsed_key(job: Job, seed: int) -> str:
    """The key of this job's counterpart in the trial run: the same work, for `seed` and the first test examples."""
    if isinstance(job.settings, stages.DownloadModelSettings):
        return re.sub(r"@seed-\d+$", f"@seed-{seed}", job.key)
    if job.at.seed is None:
        return job.key
    runs, dataset, model, _, rest = job.key.split("/", 4)
    if isinstance(job.settings, ExplainSettings | EvaluateSettings):
        rest = re.sub(r"/\d+$", "/0", rest)
    return f"{runs}/{dataset}/{model}/seed-{seed}/{rest}"


def _split_size(job: Job, split: str, plan: Plan, rehearsed: Plan) -> int:
    """The number of examples that a split has in `plan`: as many as the config asks for, up to what the data set has.

    The trial run `rehearsed` has counted what the data set has.
    """
    available = read_provenance(rehearsed.root / f"data/{job.at.dataset}/{split}").drawable
    return min(available, getattr(plan.study.datasets[job.at.dataset], split) or available)


def _examples(job: Job, plan: Plan, rehearsed: Plan) -> int:
    """How many examples a job works through, not counting training examples. For generated data, the seeds.

    A job whose work is not scaled, such as a download, gives 1.
    """
    match settings := job.settings:
        case stages.SyntheticSettings():
            return len(settings.seeds)
        case stages.FinetuneSettings():
            return _split_size(job, "validation", plan, rehearsed)
        case CalibrateSettings():
            return min(settings.texts, _split_size(job, "validation", plan, rehearsed))
        case PredictSettings() | stages.RankSettings():
            return _split_size(job, "test", plan, rehearsed)
        case ExplainSettings() | EvaluateSettings():
            return len(range(_split_size(job, "test", plan, rehearsed))[slice(*settings.rows)])
    return 1


def _examples_trained(job: Job, plan: Plan, rehearsed: Plan) -> int:
    """How many examples a job trains on, in all its epochs. For generated data, the steps. 1 if it trains nothing."""
    match settings := job.settings:
        case stages.SyntheticSettings():
            return settings.steps * len(settings.seeds)
        case stages.FinetuneSettings():
            return _split_size(job, "train", plan, rehearsed) * settings.finetune.epochs
    return 1


def _figure(value: float) -> str:
    return f"{value:,.2f}" if value >= 0.1 else f"{value:.2g}"


def describe_projection(table: pd.DataFrame, rehearsed: Plan) -> str:
    """The table of `projection` as text for the terminal, with its totals and caveats."""
    provenances = [read_provenance(rehearsed.root / job.key) for job in rehearsed.upstream("report")]
    devices = " and ".join(sorted({provenance.device for provenance in provenances if provenance.device}))
    shown = table.rename(columns=lambda name: name.replace("_", " ").replace("gpu", "GPU").replace("gb", "GB"))
    hours = table["gpu_hours"].sum()
    left_out = f", without {', '.join(rehearsed.left_out)}" if rehearsed.left_out else ""
    return (
        f"{shown.to_string(index=False, float_format=_figure, na_rep='-')}\n"
        f"Projected for the full study{left_out}: {hours:,.1f} GPU hours, at the pace of: {devices}.\n"
        f"Its results take {_figure(table['disk_gb'].sum())} GB. MLflow copies all but the downloads and image maps.\n"
        "This is rough: a handful of examples does not fill a batch, and longer texts need more memory."
        + "".join(_too_small(rehearsed))
    )


def _too_small(rehearsed: Plan) -> Iterator[str]:
    full = rehearsed.rehearses or rehearsed
    sizes = {job.at.dataset: _split_size(job, "test", full, rehearsed) for job in full.select("predict")}
    for dataset, size in sizes.items():
        if size < MIN_EXAMPLES:
            yield f"\nWarning: the full study will flag {dataset}. A verdict needs {MIN_EXAMPLES} examples, not {size}."
