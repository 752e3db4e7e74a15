"""`attriflow launch`: check several studies, then run each, on SLURM where there is one."""

import os
import subprocess
import sys
import time
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from attriflow.commands.check import check
from attriflow.commands.run import has_option, is_dry_run, run_study
from attriflow.errors import AttriflowError
from attriflow.run import cancelling
from attriflow.run.activity import RESULTS, launches
from attriflow.run.leftovers import WAITING
from attriflow.run.slurm import slurm_cli
from attriflow.run.slurm.settings import read_cluster

_DETACHED = "ATTRIFLOW_DETACHED"
"""The environment variable that marks the background process of `--detach`, whose checks have been made already."""
_UNDER_WAY = (WAITING, "Running the jobs")
"""Phrases that show, once one appears in the log of `launch --detach`, that the first study has started."""
_PROBE_MINUTES = 10
"""The time limit of the requests that test the partitions. Some clusters refuse any job that has none."""
_STATUS_HINT = "`attriflow status` shows its progress, and `attriflow cancel` stops it."


def main(arguments: Namespace) -> int:
    options, configs = arguments.snakemake, arguments.configs
    has_executor = has_option(options, "--executor", "-e", "--workflow-profile", "--profile")
    # SLURM's commands are a sign of a login node, where nothing should train unless the user says so.
    on_slurm = slurm_cli.has_slurm() and not has_executor
    if on_slurm:
        print("SLURM is here, so the jobs go to it. `--executor local` runs them on this machine.", flush=True)
        options = ["--workflow-profile", "slurm", *options]
    if not is_dry_run(options) and _DETACHED not in os.environ:
        cancelling.ignore_earlier_requests()
        _refuse_running(configs, arguments.rehearse)
        problems = sum(check(config, arguments.rehearse) for config in configs)
        if on_slurm:
            problems += _check_partitions()
        if problems:
            raise AttriflowError("No job was started. Mend what is missing above, and run this again.")
        if arguments.detach:
            flags = ["--rehearse"] if arguments.rehearse else []
            return _detach(["launch", *map(str, configs), *flags, *options])
    # One study's failure must not cost the others their turn.
    failed = [str(config) for config in configs if run_study(config, options, arguments.rehearse)]
    if failed:
        print(f"Not finished: {', '.join(failed)}. The reasons are above; the same command resumes.", file=sys.stderr)
    return int(bool(failed))


def _refuse_running(configs: list[Path], rehearse: bool) -> None:
    for config in configs:
        for activity, launch in launches(config):
            if bool(launch.overrides.get("rehearse")) == rehearse and activity.is_running():
                raise AttriflowError(
                    f"{config} is running already, on {launch.process.host}. "
                    "`attriflow status` shows how far it is, and `attriflow cancel` stops it."
                )


def _check_partitions() -> int:
    """Print why SLURM would refuse a job with or without a GPU, and return the number of such problems."""
    settings = read_cluster()
    minutes = min(_PROBE_MINUTES, settings.max_runtime or _PROBE_MINUTES)
    requests = [
        slurm_cli.Request(gpu=gpu, runtime=minutes, **settings.resources(bool(gpu)))  # type: ignore[arg-type]
        for gpu in (0, 1)
    ]
    problems = [problem for request in requests if (problem := slurm_cli.refusal(request))]
    for problem in problems:
        print(f"Missing: {problem}", flush=True)
    return len(problems)


def _detach(words: list[str]) -> int:
    """Run attriflow with these arguments in the background, and show its output until its first study is under way.

    Returns 0, or the exit status of a process that ends before that.
    """
    log = RESULTS / f"launch-{time.strftime('%Y-%m-%d-%H%M%S')}.log"
    RESULTS.mkdir(exist_ok=True)
    with log.open("a") as stream:
        launcher = subprocess.Popen(
            [sys.executable, "-P", "-m", "attriflow", *words],
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
            env=os.environ | {_DETACHED: "1"},
            start_new_session=True,
        )
    shown = ""
    with suppress(KeyboardInterrupt), log.open(errors="replace") as stream:
        while not any(sign in shown for sign in _UNDER_WAY):
            time.sleep(0.2)
            status = launcher.poll()  # Before the read, so that the last lines of an ended process are shown.
            new_output = stream.read()
            print(new_output, end="", file=sys.stderr, flush=True)
            shown += new_output
            if status is not None:
                return status
    print(f"It goes on in the background, and writes to {log}. {_STATUS_HINT}")
    return 0
