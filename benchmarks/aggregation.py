"""Measures the aggregation of a study as large as the DMDIntel paper's. Its values are random, and no model runs."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from attriflow.cache.job import Job
from attriflow.cache.provenance import FORMAT_VERSION, Provenance, hash_outputs, software
from attriflow.files import write_json
from attriflow.methods.dmdintel.method import VARIANTS
from attriflow.stages.common import result_files
from attriflow.study.config.loading import load_config
from attriflow.study.plan.grid import build_plan
from attriflow.study.plan.study_plan import Plan

_AGGREGATE = """
import sys
from pathlib import Path
from attriflow.stages.aggregate import write_tables
from attriflow.cache.finished import FinishedJob, FinishedJobs
from attriflow.study.plan.stage_settings import SummarySettings
root = Path(sys.argv[1])
finished = FinishedJobs(FinishedJob.checked(root, record.parent) for record in sorted(root.rglob("provenance.json")))
write_tables(SummarySettings.model_validate_json(sys.stdin.read()), finished, root, {})
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
_AGREEMENT = ("matched_at_{k}", "recall_at_{k}", "recall_cut_first_at_{k}", "rbo_at_{k}", "rbo")
_FAITHFULNESS = ("comprehensiveness", "sufficiency", "accuracy_drop_at_{k}", "confidence_drop_at_{k}", "emptied_at_{k}")
_EXAMPLES = 1000


def at_the_papers_size(alternatives: str | None) -> str:
    """Aggregate the generated study in a fresh process, and return a sentence with its CPU time and peak memory."""
    overrides = {"datasets": {"fakeddit": {"path": "."}}, "evaluation": {"alternatives": alternatives}}
    with tempfile.TemporaryDirectory() as scratch:
        plan = build_plan(load_config(Path("config/paper/dmdintel.yaml"), overrides), Path(scratch))
        rng = np.random.default_rng(0)
        downloads = [job for job in plan.select("download_model") if job.at.model]
        for job in downloads:
            write_json(plan.root / job.key / "model.json", {"id": plan.study.models[job.at.model].id})
        n_values = sum(
            _write_random_results(plan, job, rng) for job in (*plan.select("explain"), *plan.select("evaluate"))
        )
        for job in (*downloads, *plan.select("explain"), *plan.select("evaluate")):
            _write_provenance(plan, job)
        settings = plan.jobs["aggregate"].settings.model_dump_json()
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        kilobytes = int(
            subprocess.check_output([sys.executable, "-c", _AGGREGATE, str(plan.root)], input=settings, text=True)
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    targets = "These are with the alternatives." if alternatives else "The targets are 60 and 2."
    cost = f"{seconds:.0f} CPU seconds and {kilobytes / 2**20:.1f} GB"
    return f"{n_values / 1e6:.1f} million values took {cost}. {targets}"


def _write_provenance(plan: Plan, job: Job) -> None:
    """Write the provenance record that makes a job count as finished."""
    folder = plan.root / job.key
    fields = {"format_version": FORMAT_VERSION, "stage": job.stage, "spec": job.settings.spec(), **job.at.model_dump()}
    fields |= {"inputs": {}, "outputs": hash_outputs(folder), "published": {}, **software()}
    Provenance(**fields, threads=1, started=0, seconds=0, peak_memory_mb=0).save(folder)


def _variants(job: Job) -> list[str]:
    spec = job.settings.spec()
    return ["main", *(VARIANTS if spec["method"] == "dmdintel" else ()), *spec["variants"]]


def _write_random_results(plan: Plan, job: Job, rng: np.random.Generator) -> int:
    """Write the job's files with random numbers, and return how many values they hold."""
    folder = plan.root / job.key
    dataset = plan.study.datasets[job.at.dataset]
    examples = np.arange(_EXAMPLES)[slice(*job.settings.spec()["rows"])]
    if job.stage == "explain":
        explain_jobs = [job]
        metrics = [f"reconstruction_error/{n}" for n in range(5)] if job.at.method == "dmdintel" else ["seconds"]
    else:
        explain_jobs = [plan.jobs[key] for key in job.needed_as("explanations")]
        agreement = [f"{name}/{reference}" for name in _AGREEMENT for reference in dataset.references]
        metrics = [
            name.format(k=dataset.k[0]) for name in (agreement if job.at.metric == "agreement" else _FAITHFULNESS)
        ]
    write_json(folder / "notes.json", {"skipped": None, "metrics": metrics, "described": []})
    keys = np.array([(source.at.method, variant) for source in explain_jobs for variant in _variants(source)])
    example, key, metric = (index.ravel() for index in np.indices((len(examples), len(keys), len(metrics))))
    labels = np.array(dataset.labels)[examples[example] % 2]
    columns = [
        *keys[key].T,
        examples[example].astype(str),
        labels,
        labels,
        np.array(metrics)[metric],
    ]
    alternatives = range(len(job.settings.spec().get("alternatives", [])))
    files = [result_files.VALUES, *map(result_files.ALTERNATIVE_VALUES.format, alternatives)]
    for file in files:
        pq.write_table(pa.table([*columns, rng.random(len(key))], schema=result_files.VALUE_SCHEMA), folder / file)
    if job.stage == "explain":
        lengths = [(str(n), variant, 15 + n % 60) for n in examples.tolist() for _, variant in keys.tolist()]
        rows = [
            {"example_id": name, "variant": variant, "target": 0, "words": ["word"] * size}
            | {"shape": [size], "scores": rng.random(size)}
            for name, variant, size in lengths
        ]
        pq.write_table(pa.Table.from_pylist(rows, result_files.ATTRIBUTION_SCHEMA), folder / result_files.ATTRIBUTIONS)
    return len(key) * len(files)
