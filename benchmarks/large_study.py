"""Measures the cost of watching, resuming and tracking a study of about 3,000 jobs.

One seed really runs, and its results are copied for the others. The tables, the report and the tracking are real.
"""

import re
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import yaml

from attriflow.cache.finished import FinishedJob
from attriflow.cache.provenance import read_provenance
from attriflow.files import plain
from attriflow.run.planning import plan_from
from attriflow.study.plan.study_plan import Plan

_CONFIG = Path("study.yaml")
_STUDY = """
device: cpu
shard_size: 2
calibration_texts: 4
datasets:
  d: {source: vader_amazon, prompt: "Review: {text} Sentiment:", max_words: 10, train: 64, validation: 8, test: 12}
models:
  m: {id: EleutherAI/pythia-70m, finetune: {epochs: 1}}
methods: [omenn, dmdintel, attnlrp, gradient_x_input, occlusion]
metrics: [faithfulness]
"""
_SEEDS = 60


def measure() -> Iterator[str]:
    """Yield a table of the CPU time of `status` and of an idle `run`, and a sentence on how tracking's time grows."""
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        _plan(seeds=1)
        _cpu_seconds("run", _CONFIG, "--", "results/study/aggregate")
        few_runs, few_seconds = _track(_SEEDS // 3)
        many_runs, many_seconds = _track(_SEEDS)
        jobs = len(_plan(_SEEDS).jobs)
        yield f"| On a finished study of {jobs:,} jobs | CPU seconds | Target |\n| --- | --- | --- |"
        yield f"| `status` | {_cpu_seconds('status', expecting='finished'):.1f} | 5 |"
        yield f"| `run`, with nothing to do | {_cpu_seconds('run', _CONFIG, expecting='Nothing to'):.1f} | 15 |"
        yield (
            f"\nTracking took {few_seconds:.0f} s for {few_runs} runs and {many_seconds:.0f} s for {many_runs}: "
            f"{many_seconds / few_seconds:.1f}x."
        )


def _track(seeds: int) -> tuple[int, float]:
    """Finish a study of `seeds` seeds with a fresh MLflow store. Return the number of runs, and tracking's seconds."""
    plan = _plan(seeds)
    _copy_first_seed(plan)
    for path in plan.root.parent.glob("ml*"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    _cpu_seconds("run", _CONFIG, expecting="Running the jobs: 3.")
    tracking = FinishedJob.checked(plan.root, plan.root / "tracking")
    return len(tracking.read("status.json")["runs"]), tracking.provenance.seconds


def _plan(seeds: int) -> Plan:
    _CONFIG.write_text(yaml.safe_dump(yaml.safe_load(_STUDY) | {"seeds": list(range(seeds))}))
    return plan_from([_CONFIG], {})


def _copy_first_seed(plan: Plan) -> None:
    """Make the other seeds' jobs count as finished, by copying the results of seed 0 and editing their provenance."""
    for job in plan.jobs.values():
        folder = plan.root / job.key
        if job.at.seed and not folder.exists():
            shutil.copytree(plan.root / re.sub(r"seed-\d+", "seed-0", job.key), folder)
            inputs = {key: read_provenance(plan.root / key).digest for key in job.inputs}
            changes = {"seed": job.at.seed, "spec": plain(job.settings.spec()), "inputs": inputs}
            read_provenance(folder).model_copy(update=changes).save(folder)


def _cpu_seconds(*arguments: str | Path, expecting: str = "") -> float:
    """Run an attriflow command and return its CPU time. The command must succeed, and print the text `expecting`."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    process = subprocess.run([sys.executable, "-m", "attriflow", *arguments], capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert process.returncode == 0 and expecting in process.stdout + process.stderr, process.stdout + process.stderr
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
