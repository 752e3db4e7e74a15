"""The record that each job leaves beside its outputs, and checking files against it."""

import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

from attriflow import __version__
from attriflow.errors import AttriflowError
from attriflow.files import plain, read_json, sha256_file, sha256_json
from attriflow.study.fingerprints import PACKAGE
from attriflow.study.jobs import Job, Plan

RECORD = "provenance.json"
_PACKAGES = (
    "torch transformers peft timm datasets captum quantus pydmd zennit numpy scipy scikit-learn snakemake mlflow"
)


def environment() -> dict[str, Any]:
    packages = {name: metadata.version(name) for name in _PACKAGES.split()}
    return {"attriflow": __version__, "commit": _commit(), "python": platform.python_version(), "packages": packages}


def _commit() -> str | None:
    checkout = PACKAGE.parents[1]
    if not (checkout / "Snakefile").exists() or not (checkout / ".git").exists():
        return None
    try:
        command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        return subprocess.run(command, cwd=checkout, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None


def hash_outputs(folder: Path) -> dict[str, str]:
    return {
        path.relative_to(folder).as_posix(): sha256_file(path) for path in sorted(folder.rglob("*")) if path.is_file()
    }


def read_record(folder: Path) -> dict[str, Any]:
    return read_json(folder / RECORD)


def digest(record: dict[str, Any]) -> str:
    return sha256_json(record["outputs"])[:16]


def verify(folder: Path) -> dict[str, Any]:
    """The folder's record, once every file in it is as its job wrote it."""
    record = read_record(folder)
    expected = {folder / name: sha256 for name, sha256 in record["outputs"].items()}
    expected |= {folder.parent / name: sha256 for name, sha256 in record["published"].items()}
    for path, sha256 in expected.items():
        if not path.is_file() or sha256_file(path) != sha256:
            fault = "damaged: it differs from what its job wrote" if path.exists() else "missing"
            raise AttriflowError(f"{path} is {fault}. Delete {folder} and run the study again.")
    return record


def finished_jobs(plan: Plan) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
    """The records of the jobs that are whole and up to date, and why each of the others is not."""
    records: dict[str, dict[str, Any]] = {}
    missing: dict[str, str] = {}
    for job in plan.upstream("report"):
        try:
            if reason := _not_current(plan, job, records):
                missing[job.key] = reason
            else:
                records[job.key] = verify(plan.root / job.key)
        except AttriflowError as error:
            missing[job.key] = str(error)
    return records, missing


def _not_current(plan: Plan, job: Job, records: dict[str, dict[str, Any]]) -> str | None:
    if absent := [key for key in job.needs.values() if key not in records]:
        return f"needs {absent[0]}"
    if not (plan.root / job.key).exists():
        return "failed or did not run"
    record = read_record(plan.root / job.key)
    inputs = {key: digest(records[key]) for key in job.needs.values()}
    return None if record["spec"] == plain(job.spec) and record["inputs"] == inputs else "out of date"
