"""What the tests' two servers load before they fork, so that no command and no job repeats it."""

import os
import sys
from importlib import import_module
from pathlib import Path
from unittest import mock

TESTS = Path(__file__).parent
_FOR_JOBS = "ATTRIFLOW_TEST_PRELOAD"
_COMMAND_LIBRARIES = ("snakemake.cli", "snakemake.api", "snakemake.workflow", "mlflow.store.tracking.sqlalchemy_store")
_JOB_LIBRARIES = (
    "timm",
    "mlflow.store.tracking.sqlalchemy_store",
    *(f"transformers.models.{name}.modeling_{name}" for name in ("llama", "bert")),
)


def job_server():
    """Start attriflow's own fork server, and have it import this module, which then calls `for_jobs`."""
    from attriflow.run import fork_server

    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(TESTS)]))
    with mock.patch.dict(os.environ, {"PYTHONPATH": path, _FOR_JOBS: "1"}):
        return fork_server.Server([*fork_server.LIBRARIES, __name__], 1)


def for_commands():
    for name in _COMMAND_LIBRARIES:
        import_module(name)
    _import_package("cli", "commands", "run")


def for_jobs():
    sys.path.remove(str(TESTS))  # The tests' modules would hide a plug-in's.
    for name in _JOB_LIBRARIES:
        import_module(name)
    _import_package("stages")


def _import_package(*parts):
    """Import each of attriflow's modules whose name, below the package, starts with one of these."""
    package = Path(import_module("attriflow").__file__).parent
    for file in sorted(package.rglob("[!_]*.py")):
        name = ".".join(file.relative_to(package).with_suffix("").parts)
        if name.startswith(parts):
            import_module(f"attriflow.{name}")


if os.environ.pop(_FOR_JOBS, None):
    for_jobs()
