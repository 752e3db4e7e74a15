"""`attriflow rerun`: rebuild one tracked run from MLflow, and compare the two."""

import os
import subprocess
from argparse import Namespace
from pathlib import Path

from attriflow.commands.run import snakemake_command
from attriflow.errors import AttriflowError
from attriflow.files import write_json
from attriflow.tracking import store
from attriflow.tracking.compare import compare_runs
from attriflow.tracking.restore import fetch, rebuild_config


def main(arguments: Namespace) -> int:
    uri = arguments.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or store.embedded_uri(Path("results"))
    folder = (arguments.output or Path("reruns", arguments.run_id)).resolve()
    if folder.exists() and any(folder.iterdir()):
        raise AttriflowError(f"{folder} is not empty. Delete it, or name another folder with --output.")
    tracked = fetch(uri, arguments.run_id, folder / "tracked")
    config = rebuild_config(tracked, folder, arguments.tracked_adapter, arguments.tracked_data, arguments.trust_code)
    # The target stops short of tracking, so that a rerun leaves the store as it was.
    target = f"results/{tracked.config['name']}/aggregate"
    command = snakemake_command(config, ["--cores", "all", "--", target], restore_from=folder / "restored")
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    if subprocess.run(command, cwd=folder, env=environment).returncode:
        raise AttriflowError(f"The rerun in {folder} failed; its errors are above.")
    result = compare_runs(tracked, folder / "results" / tracked.config["name"], arguments.tolerance)
    write_json(folder / "rerun.json", result)
    for artifact in result["artifacts"]:
        size = "" if artifact["difference"] in (0, None) else f" (largest difference {artifact['difference']:.3g})"
        print(f"{artifact['status']:<9} {artifact['name']}{size}")
    for kind, changes in result["drift"].items():
        print(f"Drift in {kind}: {'; '.join(changes) or 'none'}")
    verdict = "Reproduced" if result["reproduced"] else "Mismatch"
    print(f"{verdict}. The largest difference in a metric is {result['largest_difference']:.3g}. See {folder}.")
    return int(not result["reproduced"])
