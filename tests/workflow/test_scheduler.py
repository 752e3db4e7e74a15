"""Snakemake's scheduler rests while its jobs run."""

import sys
import time

import forks

JOBS = 12
SNAKEFILE = f"""
from attriflow.run.snakemake_patches import keep_one_timer

keep_one_timer()

rule all:
    input: expand("{{n}}.done", n=range({JOBS}))

rule one:
    output: touch("{{n}}.done")
    shell: "sleep 0.2"
"""


def test_it_wakes_once_a_job_and_once_a_second_and_outlasts_a_rate_limit(tmp_path):
    (tmp_path / "Snakefile").write_text(SNAKEFILE)
    options = ["--cores=1", "--scheduler=greedy", "--max-jobs-per-timespan=3/1s", "--verbose"]
    start = time.monotonic()
    run = forks.run([sys.executable, "-m", "snakemake", *options], cwd=tmp_path, timeout=120)
    assert len(list(tmp_path.glob("*.done"))) == JOBS, run.stderr
    assert JOBS <= (run.stdout + run.stderr).count("Ready jobs") <= JOBS + 2 + time.monotonic() - start
