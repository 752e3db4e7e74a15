"""`attriflow launch`: check several studies, then run each, on SLURM where there is one."""

import sys
from argparse import Namespace
from pathlib import Path

from attriflow.commands.check import check
from attriflow.commands.detaching import detach, is_detached
from attriflow.commands.run import has_option, is_dry_run, run_study
from attriflow.errors import AttriflowError
from attriflow.run import cancelling
from attriflow.run.activity import launches
from attriflow.run.slurm import slurm_cli
from attriflow.run.slurm.settings import read_cluster


def main(arguments: Namespace) -> int:
    options, configs = arguments.snakemake, arguments.configs
    chosen = has_option(options, "--executor", "-e", "--workflow-profile", "--profile")
    # SLURM's commands are a sign of a login node, where nothing should train unless the user says so.
    on_slurm = slurm_cli.has_slurm() and not chosen
    if on_slurm:
        print("SLURM is here, so the jobs go to it. `--executor local` runs them on this machine.", flush=True)
        options = ["--workflow-profile", "slurm", *options]
    if not is_dry_run(options) and not is_detached():
        cancelling.ignore_earlier_requests()
        _refuse_running(configs, arguments.rehearse)
        problems = sum(check(config, arguments.rehearse) for config in configs)
        if problems + (_check_partitions() if on_slurm else 0):
            raise AttriflowError("No job was started. Mend what is missing above, and run this again.")
        if arguments.detach:
            return detach(["launch", *map(str, configs), *["--rehearse"] * arguments.rehearse, *options])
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
    settings = read_cluster()
    requests = [slurm_cli.Request(gpu=gpu, **settings.resources(bool(gpu))) for gpu in (0, 1)]  # type: ignore[arg-type]
    problems = [problem for request in requests if (problem := slurm_cli.refusal(request))]
    for problem in problems:
        print(f"Missing: {problem}", flush=True)
    return len(problems)
