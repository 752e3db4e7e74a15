"""`attriflow rerun`: compute one MLflow run again in a new folder, and compare the new results with the stored ones."""

import os
import shutil
import subprocess
from argparse import Namespace
from pathlib import Path

from attriflow.commands.run import snakemake_command
from attriflow.errors import AttriflowError
from attriflow.files import write_json
from attriflow.tracking import database, store
from attriflow.tracking.compare import RerunComparison, compare_runs
from attriflow.tracking.fetch import fetch
from attriflow.tracking.restore import rebuild_study, write_rerun


def main(arguments: Namespace) -> int:
    uri = store.open_existing(arguments.tracking_uri)
    folder = (arguments.output or Path("reruns", arguments.run_id)).resolve()
    if folder.exists() and any(folder.iterdir()):
        raise AttriflowError(f"{folder} is not empty. Delete it, or name another folder with --output.")
    try:
        tracked = fetch(uri, arguments.run_id, folder / "tracked")
        study = rebuild_study(tracked, _project_folder(uri), folder, arguments.trust_code)
        config = write_rerun(study, tracked, folder, arguments.tracked_adapter, arguments.tracked_data)
    except AttriflowError:
        shutil.rmtree(folder, ignore_errors=True)  # So that the same command, once mended, finds it empty.
        raise
    # The target stops short of tracking, so that a rerun adds nothing to the store.
    results = Path("results", study.name)
    cores = max(study.threads, os.cpu_count() or 1)
    options = ["--cores", str(cores), "--", (results / "aggregate").as_posix()]
    command = snakemake_command(config, options, restore_from=folder / "restored")
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    if subprocess.run(command, cwd=folder, env=environment).returncode:
        raise AttriflowError(f"The rerun in {folder} failed. Its errors are above, with paths that start there.")
    result = compare_runs(tracked, folder / results, arguments.tolerance, study)
    write_json(folder / "rerun.json", result.model_dump())
    _print_comparison(result, folder)
    return 0 if result.reproduced else 1


def _print_comparison(result: RerunComparison, folder: Path) -> None:
    for artifact in result.artifacts:
        size = f" (largest difference {artifact.difference:.3g})" if artifact.difference else ""
        print(f"{artifact.status:<9} {artifact.name}{size}")
    for subject, changes in result.drift.items():
        print(f"Drift in {subject}: {'; '.join(changes) or 'none'}")
    if result.hardware and not result.reproduced:
        print("The trained weights differ.", *result.hardware, "`--tracked-adapter` uses the tracked weights.")
    if result.differing_metrics:
        print(f"Metrics that differ: {', '.join(result.differing_metrics)}.")
    verdict = "Reproduced" if result.reproduced else "Mismatch"
    print(f"{verdict}. The largest difference in a metric is {result.largest_difference:.3g}. See {folder}.")


def _project_folder(uri: str) -> Path:
    """The folder to which the relative paths in an MLflow run's config refer.

    That is `PROJECT` for an SQLite store in `PROJECT/results/`, and the working directory for any other store.
    """
    file = database.sqlite_path(uri)
    return file.parents[1] if file and file.parent.name == "results" else Path.cwd()
