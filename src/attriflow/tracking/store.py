"""Where a study is tracked. Nothing here imports MLflow until a client is needed."""

import os
import shlex
import socket
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from attriflow.study.jobs import Plan

_SQLITE = "sqlite:///"


def embedded_uri(results: Path) -> str:
    return f"{_SQLITE}{results.resolve() / 'mlflow.db'}"


def tracking_uri(plan: Plan) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or plan.config["tracking"]["uri"] or embedded_uri(plan.root.parent)


def without_password(uri: str) -> str:
    parts = urlsplit(uri)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl() if "@" in parts.netloc else uri


def identity(plan: Plan) -> str:
    uri = tracking_uri(plan)
    return "embedded" if uri == embedded_uri(plan.root.parent) else without_password(uri)


def database_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else None


def is_missing(uri: str) -> bool:
    return (file := database_file(uri)) is not None and not file.exists()


def unreachable(uri: str) -> str | None:
    """Why a server does not answer, found in seconds. MLflow's own retries take minutes."""
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(uri)
    if parts.scheme not in ("http", "https") or (parts.scheme in getproxies() and not proxy_bypass(parts.netloc)):
        return None
    try:
        socket.create_connection((parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)), 3).close()
    except (OSError, ValueError) as error:
        return f"The MLflow server {without_password(uri)} does not answer ({error})."
    return None


def client(uri: str) -> Any:
    for name, value in (
        ("DISABLE_TELEMETRY", "true"),
        ("HTTP_REQUEST_MAX_RETRIES", "1"),
        ("HTTP_REQUEST_TIMEOUT", "20"),
    ):
        os.environ.setdefault(f"MLFLOW_{name}", value)
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    import mlflow

    mlflow.set_tracking_uri(uri)  # A server's artifact addresses are resolved against this global.
    return mlflow.MlflowClient(uri)


def ui_hint(plan: Plan) -> str:
    from attriflow.files import read_json

    uri = tracking_uri(plan)
    if not read_json(plan.root / "tracking" / "status.json")["synced"]:
        return f"MLflow: {without_password(uri)} does not have this study yet. The next run syncs it."
    if uri.startswith("http"):
        return f"MLflow: {without_password(uri)}"
    program = Path(sys.executable).with_name("mlflow")
    name = str(program) if program.exists() else "mlflow"
    return f"MLflow: {shlex.join([name, 'ui', '--backend-store-uri', without_password(uri)])}"
