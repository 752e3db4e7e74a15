"""What a rehearsal's jobs say about the memory, the hours and the disk space that the full study needs.

A projection keeps each job's measured loading time, and scales its computing time and files by the number of examples.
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
from attriflow.cache.provenance import Provenance, read_provenance
from attriflow.study.plan import stage_settings as stages
from attriflow.study.plan.jobs import Job, Plan
from attriflow.study.plan.rehearsal import rehearsal_name, rehearsal_plan


@dataclass(frozen=True)
class Cost:
    """What one job of the full study is expected to need."""

    seconds: float
    rehearsed: Provenance
    """The record of the same job in the rehearsal."""


def measured_costs(full: Plan) -> dict[str, Cost]:
    """By key, for the jobs that have been rehearsed with the settings and the code that they have now."""
    if full.rehearses or full.is_rerun or not full.root.with_name(rehearsal_name(full.study)).is_dir():
        return {}
    rehearsed = rehearsal_plan(full.study, full.root.parent)
    current = assess(rehearsed).current
    jobs = [job for job in full.jobs.values() if _first_of_its_kind(job, full.study.seeds[0]) in current]
    return {job.key: _cost(job, rehearsed, full) for job in jobs}


def _cost(job: Job, rehearsed: Plan, full: Plan) -> Cost:
    small = rehearsed.jobs[_first_of_its_kind(job, full.study.seeds[0])]
    record = read_provenance(rehearsed.root / small.key)
    # Loading takes as long as it did; computing grows with the examples.
    growth = _examples(job, full, rehearsed) / _examples(small, rehearsed, rehearsed)
    training_growth = _examples_trained(job, full, rehearsed) / _examples_trained(small, rehearsed, rehearsed)
    seconds = record.seconds + (record.compute_seconds - record.training_seconds) * (growth - 1)
    return Cost(seconds + record.training_seconds * (training_growth - 1), record)


def projection(rehearsed: Plan, full: Plan) -> pd.DataFrame:
    """For each stage: its peak memory in the rehearsal, and the hours and space that the full study's would take."""
    rows = []
    for job in full.upstream("report"):
        cost = _cost(job, rehearsed, full)
        record, on_gpu = cost.rehearsed, job.settings.model_device() is not None
        hours = cost.seconds / 3600 if on_gpu or record.compute_seconds else None
        gpu_memory = record.peak_gpu_memory_mb and record.peak_gpu_memory_mb / 1024
        disk = _bytes(job, record, rehearsed, full) / 2**30
        rows.append((job.stage, record.peak_memory_mb / 1024, gpu_memory, hours, hours if on_gpu else None, disk))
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


def _bytes(job: Job, record: Provenance, rehearsed: Plan, full: Plan) -> float:
    """The size of the job's files. Only those with an entry for each example grow."""
    small = rehearsed.jobs[_first_of_its_kind(job, full.study.seeds[0])]
    files = [rehearsed.root / small.key / name for name in record.outputs]
    growth = 1.0
    if isinstance(job.settings, stages.PrepareSettings):
        sizes = [_split_size(job, job.at.split, plan, rehearsed) for plan in (full, rehearsed)]
        growth = sizes[0] / max(1, sizes[1])
    elif job.stage in ("predict", "explain", "evaluate"):
        growth = _examples(job, full, rehearsed) / _examples(small, rehearsed, rehearsed)
    return sum(file.stat().st_size + _growing_bytes(file) * (growth - 1) for file in files)


def _growing_bytes(file: Path) -> int:
    """A Parquet file's footer does not grow, nor do the pictures, which are kept for the first examples alone."""
    if file.suffix != ".parquet":
        return file.stat().st_size
    groups = pq.read_metadata(file).to_dict()["row_groups"]
    columns = [column for group in groups for column in group["columns"] if column["path_in_schema"] != "picture"]
    return sum(column["total_compressed_size"] for column in columns)


def _first_of_its_kind(job: Job, seed: int) -> str:
    """The key of the same job for the first seed and shard."""
    if job.at.seed is None:
        return job.key
    runs, dataset, model, _, rest = job.key.split("/", 4)
    if isinstance(job.settings, stages.ExplainSettings | stages.EvaluateSettings):
        rest = re.sub(r"/\d+$", "/0", rest)
    return f"{runs}/{dataset}/{model}/seed-{seed}/{rest}"


def _split_size(job: Job, split: str, plan: Plan, rehearsed: Plan) -> int:
    """The rehearsal has read the whole source, and so knows where that has fewer examples than are asked for."""
    available = read_provenance(rehearsed.root / f"data/{job.at.dataset}/{split}").drawable
    return min(available, getattr(plan.study.datasets[job.at.dataset], split) or available)


def _examples(job: Job, plan: Plan, rehearsed: Plan) -> int:
    """How much the job computes, apart from training."""
    match settings := job.settings:
        case stages.SyntheticSettings():
            return settings.steps * len(settings.seeds)
        case stages.FinetuneSettings():
            return _split_size(job, "validation", plan, rehearsed)
        case stages.CalibrateSettings():
            return min(settings.texts, _split_size(job, "validation", plan, rehearsed))
        case stages.PredictSettings() | stages.RankSettings():
            return _split_size(job, "test", plan, rehearsed)
        case stages.ExplainSettings() | stages.EvaluateSettings():
            return len(range(_split_size(job, "test", plan, rehearsed))[slice(*settings.rows)])
    return 1


def _examples_trained(job: Job, plan: Plan, rehearsed: Plan) -> int:
    if not isinstance(job.settings, stages.FinetuneSettings):
        return 1
    return _split_size(job, "train", plan, rehearsed) * job.settings.finetune.epochs


def _figure(value: float) -> str:
    return f"{value:,.2f}" if value >= 0.1 else f"{value:.2g}"


def describe(table: pd.DataFrame, rehearsed: Plan) -> str:
    records = [read_provenance(rehearsed.root / job.key) for job in rehearsed.upstream("report")]
    devices = " and ".join(sorted({record.device for record in records if record.device}))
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
