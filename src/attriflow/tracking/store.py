"""Reaching an MLflow store. Nothing here imports MLflow until a client is needed."""

import os
import shlex
import socket
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote, urlsplit

from attriflow.errors import AttriflowError
from attriflow.study.config.store_address import SQLITE, embedded_uri, without_password
from attriflow.tracking import database

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run
    from mlflow.store.entities import PagedList

T = TypeVar("T")
_MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",  # Or MLflow copies the working directory's uv project into each logged model.
}


def open_existing(uri: str | None) -> str:
    """Return the address of the store that a command is to read, after checking that the store is there.

    The address is `uri`, else MLFLOW_TRACKING_URI, else that of results/mlflow.db. An SQLite store that has moved is
    pointed at its artifacts again.
    """
    uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or embedded_uri(Path("results"))
    if problem := unreachable(uri):
        raise AttriflowError(f"{problem} Start it, or give another --tracking-uri.")
    if file := database.sqlite_path(uri):
        if not file.exists():
            raise AttriflowError(
                f"There is no MLflow store at {uri}. Run this beside results/, or give --tracking-uri."
            )
        database.follow_move(file)
    return uri


def unreachable(uri: str) -> str | None:
    """Say why an MLflow server does not answer, or return None if it does.

    This check takes seconds, where MLflow's own retries take minutes. A local store, or a server behind a proxy, is not
    checked.
    """
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(uri)
    if parts.scheme not in ("http", "https") or (parts.scheme in getproxies() and not proxy_bypass(parts.netloc)):
        return None
    try:
        socket.create_connection((parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)), 3).close()
    except (OSError, ValueError) as error:
        return f"The MLflow server {without_password(uri)} does not answer ({error})."
    return None


def for_mlflow(uri: str) -> str:
    """The store's address in a form that MLflow can open: relative, if the working directory's path has a `?` in it.

    SQLAlchemy cuts a path at `?`, and has no escape for it.
    """
    working_directory = f"{SQLITE}{Path.cwd()}/"
    return uri.replace(working_directory, SQLITE) if "?" in working_directory else uri


def client(uri: str) -> "MlflowClient":
    """An MLflow client for this store. It is quiet, sends no telemetry, and soon gives up on a silent server."""
    for name, value in _MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)
    import mlflow

    uri = for_mlflow(uri)
    mlflow.set_tracking_uri(uri)  # A server's artifact addresses are resolved against this global.
    return mlflow.MlflowClient(uri)


def all_runs(client: "MlflowClient", experiment_id: str, condition: str = "") -> Iterator["Run"]:
    """The active runs of an MLflow experiment that meet a search condition."""
    return all_pages(partial(client.search_runs, [experiment_id], condition, max_results=1000))


def all_pages(search: "Callable[..., PagedList[T]]") -> Iterator[T]:
    """Yield all the results of one of MLflow's searches, which takes the keyword `page_token`."""
    token = None
    while True:
        page = search(page_token=token)
        yield from page
        if not (token := page.token):
            return


def links_to_studies(uri: str, ui_address: str) -> list[str]:
    """For each study in an SQLite store, a line with a link to its current runs in MLflow's UI at `ui_address`.

    Without such a link, the UI opens a study on a page for chat traces, which is empty.
    """
    file = database.sqlite_path(uri)
    view = "workflowType=machine_learning&searchFilter=" + quote("tags.current = 'true'")
    studies = database.studies_in(file) if file else {}
    return [f"The study '{name}': {ui_address}/#/experiments/{number}/runs?{view}" for name, number in studies.items()]


def where_to_look(uri: str, results: Path, is_synced: bool) -> str:
    """The last hint that `attriflow run` prints: how to see the study in MLflow, or that it is not there yet."""
    if not is_synced:
        return f"MLflow: {without_password(uri)} does not have these results yet. The next run syncs it."
    if uri.startswith("http"):
        return f"MLflow: {without_password(uri)}"
    program = Path(sys.executable).with_name("attriflow")
    options = [] if uri == embedded_uri(results) else ["--tracking-uri", without_password(uri)]
    return f"MLflow: {shlex.join([str(program) if program.exists() else 'attriflow', 'ui', *options])}"
