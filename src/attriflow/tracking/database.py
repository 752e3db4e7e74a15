"""Reading and updating MLflow's SQLite database without MLflow.

MLflow takes seconds to import, and cannot update the artifact paths of a database that has been moved.
"""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from attriflow.study.config.store_address import SQLITE

ARTIFACTS = ".mlflow-artifacts"
"""The folder beside the database that holds the runs' files."""
_ADDRESS_COLUMNS = (("experiments", "artifact_location"), ("runs", "artifact_uri"))
_CURRENT_RUNS = """
    SELECT run_uuid, artifact_uri FROM runs JOIN tags USING (run_uuid)
    WHERE key = 'current' AND value = 'true' AND lifecycle_stage = 'active'
"""


def sqlite_path(uri: str) -> Path | None:
    """The database file of an SQLite store's address, or None for any other address."""
    return Path(uri.removeprefix(SQLITE)).resolve() if uri.startswith(SQLITE) else None


def artifact_folder(file: Path, artifact_uri: str) -> Path | None:
    """The folder beside the database `file` that holds a run's artifacts, even if the store has moved since the run.

    Returns None for a run whose artifacts are not kept beside the database.
    """
    _, separator, relative = artifact_uri.rpartition(f"/{ARTIFACTS}/")
    return file.parent / ARTIFACTS / relative if separator else None


def has_artifacts(file: Path, artifact_uri: str) -> bool:
    """Whether a run's artifacts are still beside the database. Artifacts that are kept elsewhere are taken to exist."""
    folder = artifact_folder(file, artifact_uri)
    return folder is None or (folder / "run.json").exists()


def has_current_runs(file: Path, run_ids: list[str]) -> bool:
    """Whether the database has all these MLflow runs, each with its artifacts and the tag `current=true`."""
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as connection:
            current = dict(connection.execute(_CURRENT_RUNS))
    except sqlite3.Error:
        return False
    return all(run in current and has_artifacts(file, current[run]) for run in run_ids)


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
