"""`attriflow ui`: MLflow's own UI on this project's store, wherever the project now lies."""

import os
import sys
from argparse import Namespace

from attriflow.errors import AttriflowError
from attriflow.study.config.store_address import without_password
from attriflow.tracking import store


def main(arguments: Namespace) -> int:
    uri = store.open_existing(arguments.tracking_uri)
    if uri.startswith("http"):
        raise AttriflowError(f"{without_password(uri)} is a server, with a UI of its own. Open it in a browser.")
    address = f"http://127.0.0.1:{arguments.port}"
    print(
        f"MLflow's UI starts at {address}. Ctrl-C ends it.", *store.links_to_studies(uri, address), sep="\n", flush=True
    )
    options = ["--host", "127.0.0.1", "--port", str(arguments.port), "--workers", "1"]
    # The address may hold a password, which a command line would show to the machine's other users.
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment = quiet | dict(os.environ) | {"MLFLOW_BACKEND_STORE_URI": store.for_mlflow(uri)}
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "ui", *options], environment)
