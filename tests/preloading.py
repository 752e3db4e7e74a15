"""What the tests' two servers do once before they fork, so that no command and no job repeats it.

Commands fork from the server in forks.py. Jobs fork from attriflow's own server, which imports this module.
"""

import io
import os
import sys
import tempfile
import traceback
from contextlib import redirect_stderr, suppress
from importlib import import_module
from pathlib import Path
from unittest import mock

TESTS = Path(__file__).parent
_IS_JOB_SERVER = "ATTRIFLOW_TEST_JOB_SERVER"
_COMMAND_LIBRARIES = "snakemake.api snakemake.workflow smart_open yte rocrate.rocrate pyarrow.acero".split()
_JOB_LIBRARIES = [
    *"timm pyarrow.acero scipy.cluster.hierarchy peft.utils.transformers_weight_conversion".split(),
    *(f"transformers.models.{family}.modeling_{family}" for family in ("llama", "bert", "t5", "qwen3", "mistral")),
]


def job_server():
    """Start attriflow's fork server, which calls `for_jobs` as it imports this module."""
    from attriflow.run import fork_server

    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(TESTS)]))
    with mock.patch.dict(os.environ, {"PYTHONPATH": path, _IS_JOB_SERVER: "1"}):
        return fork_server.Server([*fork_server.LIBRARIES, __name__], 1)


def for_commands():
    _import_all(_COMMAND_LIBRARIES, ("cli", "commands", "run", "results"))
    _take_steps(_read_code_and_versions, _prepare_snakemake, _prepare_report, _prepare_mlflow)


def for_jobs():
    sys.path.remove(str(TESTS))  # The tests' modules would hide a plug-in's.
    _import_all(_JOB_LIBRARIES, ("stages", "methods", "metrics", "models", "tasks", "data"))
    _take_steps(_read_code_and_versions, _prepare_transformers, _prepare_report, _prepare_mlflow)


def _import_all(libraries, packages):
    """Import these libraries, and each module in these packages of attriflow."""
    root = Path(import_module("attriflow").__file__).parent
    modules = [".".join(file.relative_to(root).with_suffix("").parts) for file in sorted(root.rglob("[!_]*.py"))]
    for name in [*libraries, *(f"attriflow.{module}" for module in modules if module.startswith(packages))]:
        with suppress(Exception):  # The test that needs the module will report it.
            import_module(name)


def _take_steps(*steps):
    """A step that fails makes the tests slower and not wrong, so it is shown and the server goes on."""
    for step in steps:
        try:
            step()
        except Exception:
            traceback.print_exc()


def _read_code_and_versions():
    """Hash attriflow's code, look up the libraries' versions, and ask git for the commit."""
    from attriflow.cache import code_hashes, provenance

    code_hashes.code_files("cli")
    commit = provenance.software()["commit"]
    mock.patch.object(provenance, "_commit", lambda: commit).start()


def _prepare_snakemake():
    import configargparse
    from snakemake import cli

    cli.get_argument_parser()  # It searches the installed packages for plug-ins, once a process.
    # Snakemake has no subcommands, and ConfigArgParse searches all its options for one, once for each option.
    if hasattr(configargparse.ArgumentParser, "_find_subcommand_index"):
        configargparse.ArgumentParser._find_subcommand_index = lambda parser, arguments: None


def _prepare_transformers():
    from transformers.conversion_mapping import get_checkpoint_conversion_mapping

    get_checkpoint_conversion_mapping("llama")  # The first call compiles over a thousand patterns.


def _prepare_report():
    """Compile the templates, and draw a figure, which loads the fonts and the writers."""
    import matplotlib
    from fontTools.subset import Options
    from matplotlib.figure import Figure

    from attriflow.views.display import templates

    for name in templates().list_templates(["html"]):
        templates().get_template(name)
    # A PDF places each glyph itself. Cutting down the font's layout tables would take most of a figure's time.
    Options._drop_tables_default += ["GSUB", "GPOS", "GDEF", "MATH", "kern"]
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure = Figure()
        figure.add_subplot().plot([0, 1])
        for file_format in ("pdf", "png"):
            figure.savefig(io.BytesIO(), format=file_format)


def _prepare_mlflow():
    """Migrate one empty database as attriflow does, and give each new store a copy of it."""
    from attriflow.tracking import store, sync

    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ), redirect_stderr(io.StringIO()):
        sync._create_database(file := Path(folder, "mlflow.db"))
        empty = file.read_bytes()
        client = store.client(f"sqlite:///{file}")
        client.log_param(client.create_run("0").info.run_id, "name", "value")
        client.search_runs(["0"])
    mock.patch.object(sync, "_create_database", lambda path: path.write_bytes(empty)).start()


if os.environ.pop(_IS_JOB_SERVER, None):
    for_jobs()
