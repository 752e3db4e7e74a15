"""The address of the MLflow tracking store to which a study's results are logged."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from attriflow.study.config.study import Study

SQLITE = "sqlite:///"


def embedded_uri(results: Path) -> str:
    """The address of the default store, an SQLite database in the folder `results`."""
    return f"{SQLITE}{results.resolve() / 'mlflow.db'}"


def tracking_uri(study: Study, results: Path) -> str:
    """The address of the study's store: from the environment, or else from the config, or else the default store's."""
    return os.environ.get("MLFLOW_TRACKING_URI") or study.tracking.uri or embedded_uri(results)


def without_password(uri: str) -> str:
    """`uri` without its user name and password, so that it can be printed or recorded."""
    parts = urlsplit(uri)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl() if "@" in parts.netloc else uri


def identity(study: Study, results: Path) -> str:
    """The name by which a study remembers its MLflow store, so that it logs its results again if the store changes.

    That is the store's address without its password, or "embedded" for the default store, which stays the same store
    when its folder moves.
    """
    uri = tracking_uri(study, results)
    return "embedded" if uri == embedded_uri(results) else without_password(uri)
