"""`attriflow launch`: check several studies, then run each, on SLURM where there is one."""

import sys
from argparse import Namespace

from attriflow.commands.check import check
from attriflow.commands.run import has_option, is_dry_run, run_study
from attriflow.errors import AttriflowError
from attriflow.workflow import cluster


def main(arguments: Namespace) -> int:
    options = arguments.snakemake
    chosen = has_option(options, "--executor", "-e", "--workflow-profile", "--profile")
    # SLURM's commands are a sign of a login node, where nothing should train unless the user says so.
    on_slurm = cluster.has_slurm() and not chosen
    if on_slurm:
        print("SLURM is here, so the jobs go to it. `--executor local` runs them on this machine.", flush=True)
        options = ["--workflow-profile", "slurm", *options]
    if not is_dry_run(options):
        problems = sum(check(config, arguments.rehearse) for config in arguments.configs)
        if problems + (_check_partitions() if on_slurm else 0):
            raise AttriflowError("No job was started. Mend what is missing above, and run this again.")
    # One study's failure must not cost the others their turn.
    failed = [str(config) for config in arguments.configs if run_study(config, options, arguments.rehearse)]
    if failed:
        print(f"Not finished: {', '.join(failed)}. The errors are above; the same command resumes.", file=sys.stderr)
    return int(bool(failed))


def _check_partitions() -> int:
    settings = cluster.read_cluster()
    requests = [cluster.Request(gpu=gpu, **settings.resources(bool(gpu))) for gpu in (0, 1)]  # type: ignore[arg-type]
    problems = [problem for request in requests if (problem := cluster.refusal(request))]
    for problem in problems:
        print(f"Missing: {problem}", flush=True)
    return len(problems)
