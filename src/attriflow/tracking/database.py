"""Reading and updating MLflow's SQLite database without MLflow.

MLflow takes seconds to import, and cannot update the artifact paths of a database that has been moved.
"""

import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from attriflow.study.config.store_address import SQLITE

if TYPE_CHECKING:
    from mlflow.entities import Dataset

ARTIFACTS = ".mlflow-artifacts"
"""The folder beside the database that holds the runs' files."""
MODEL_TAG = "attriflow.model_id"
"""The tag of a trained model's MLflow run that holds the id of its logged model."""
_ADDRESS_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
)
_CURRENT_RUNS = """
    SELECT run_uuid, artifact_uri FROM runs JOIN tags USING (run_uuid)
    WHERE key = 'current' AND value = 'true' AND lifecycle_stage = 'active'
"""
_STUDIES = f"""
    SELECT DISTINCT experiments.name, experiment_id FROM experiments JOIN runs USING (experiment_id)
    JOIN ({_CURRENT_RUNS}) USING (run_uuid) ORDER BY 1
"""
_MODELS_OF_RUNS = f"""
    SELECT run_uuid, artifact_location FROM tags
    LEFT JOIN logged_models ON model_id = value AND lifecycle_stage = 'active' WHERE key = '{MODEL_TAG}'
"""


def sqlite_path(uri: str) -> Path | None:
    """The database file of an SQLite store's address, or None for any other address."""
    return Path(uri.removeprefix(SQLITE)).resolve() if uri.startswith(SQLITE) else None


def artifact_folder(file: Path | None, artifact_uri: str) -> Path | None:
    """The folder beside the database `file` that holds a run's artifacts, even if the store has moved since the run.

    It serves a logged model too. Returns None if there is no such database, or if the artifacts are kept elsewhere.
    """
    _, separator, relative = artifact_uri.rpartition(f"/{ARTIFACTS}/")
    return file.parent / ARTIFACTS / relative if file and separator else None


def has_artifacts(file: Path | None, artifact_uri: str, name: str = "run.json") -> bool:
    """Whether the artifact `name` is still beside the database. One that is kept elsewhere is taken to exist."""
    folder = artifact_folder(file, artifact_uri)
    return folder is None or (folder / name).exists()


def has_current_runs(file: Path, run_ids: list[str]) -> bool:
    """Whether the database has all these MLflow runs, each with its artifacts, its logged model and `current=true`."""
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as connection:
            current = dict(connection.execute(_CURRENT_RUNS))
            models = dict(connection.execute(_MODELS_OF_RUNS))
    except sqlite3.Error:
        return False
    has_models = all(models[run] and has_artifacts(file, models[run], "MLmodel") for run in run_ids if run in models)
    return has_models and all(run in current and has_artifacts(file, current[run]) for run in run_ids)


def studies_in(file: Path) -> dict[str, int]:
    """The id of each experiment that has current runs, by its name. Empty if the database cannot be read."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as connection:
        return dict(connection.execute(_STUDIES))
    return {}


def update_datasets(file: Path, experiment_id: str, datasets: "Iterable[Dataset]") -> None:
    """Give the experiment's stored data sets the sources and profiles of these, which have their names and digests.

    MLflow keeps the source that a data set was first logged with. That may be a path that only worked from the
    project's folder, as in earlier releases, or an artifact of a run that has been deleted since.
    """
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.executemany(
            "UPDATE datasets SET dataset_source = ?, dataset_profile = ? "
            "WHERE experiment_id = ? AND name = ? AND digest = ?",
            [(dataset.source, dataset.profile, experiment_id, dataset.name, dataset.digest) for dataset in datasets],
        )


def follow_move(file: Path) -> None:
    """Rewrite the artifact paths in a moved or copied MLflow database, so that they name the folder beside `file`.

    MLflow stores them as absolute paths.
    """
    artifacts_uri = (file.parent / ARTIFACTS).as_uri()
    # A store that is missing, damaged or read-only is reported by whatever needs it.
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True)) as connection,
        connection,
    ):
        for table, column in _ADDRESS_COLUMNS:
            for row, address in connection.execute(f"SELECT rowid, {column} FROM {table}").fetchall():
                _, separator, relative = (address or "").rpartition(f"/{ARTIFACTS}/")
                if separator and address != f"{artifacts_uri}/{relative}":
                    connection.execute(
                        f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (f"{artifacts_uri}/{relative}", row)
                    )
