"""What the tests' two servers do once before they fork, so that no command and no job repeats it.

Commands fork from the server in forks.py. Jobs fork from attriflow's own server, which imports this module.
"""

import gc
import io
import logging
import os
import resource
import sqlite3
import sys
import tempfile
import traceback
from contextlib import closing, redirect_stderr, suppress
from importlib import import_module, metadata
from pathlib import Path
from unittest import mock

TESTS = Path(__file__).parent
FILE_LIMIT = "ATTRIFLOW_TEST_FILE_LIMIT"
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
    with mock.patch.dict(os.environ, {"PYTHONPATH": path, "HF_HUB_DISABLE_PROGRESS_BARS": "1", _IS_JOB_SERVER: "1"}):
        return fork_server.Server([*fork_server.LIBRARIES, __name__], 1)


def for_commands():
    _import_all(_COMMAND_LIBRARIES, ("cli", "commands", "run", "results"))
    _take_steps(
        _read_code_and_versions, _index_installed_packages, _prepare_snakemake, _prepare_report, _prepare_mlflow
    )


def for_jobs():
    _import_all(_JOB_LIBRARIES, ("stages", "methods", "metrics", "models", "tasks", "data"))
    _take_steps(_read_code_and_versions, _index_installed_packages, _prepare_models, _prepare_report, _prepare_mlflow)
    _allow_a_file_limit()
    sys.path.remove(str(TESTS))  # The tests' modules would hide a plug-in's.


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
    gc.set_threshold(50_000)  # A fork is too short-lived to gain from frequent collections.


def _read_code_and_versions():
    """Hash attriflow's code, look up the libraries' versions, and ask git for the commit."""
    from attriflow.cache import code_hashes, provenance

    code_hashes.code_files("cli")
    commit = provenance.software()["commit"]
    mock.patch.object(provenance, "_commit", lambda: commit).start()


def _index_installed_packages():
    """Find the package behind each module, which looks at every installed file. Planning a plug-in asks for it."""
    search, searched_folders = metadata.packages_distributions, set(sys.path)
    installed = search()

    def search_added_folders():
        with mock.patch.object(sys, "path", [folder for folder in sys.path if folder not in searched_folders]):
            return search() | installed

    metadata.packages_distributions = search_added_folders


def _prepare_snakemake():
    import configargparse
    from snakemake import cli

    cli.get_argument_parser()  # It searches the installed packages for plug-ins, once a process.
    # Snakemake has no subcommands, and ConfigArgParse searches all its options for one, once for each option.
    if hasattr(configargparse.ArgumentParser, "_find_subcommand_index"):
        configargparse.ArgumentParser._find_subcommand_index = lambda parser, arguments: None


def _prepare_models():
    """Load and run a tiny model with an adapter, since the first load in a process costs several times the second."""
    import peft
    import tiny
    from threadpoolctl import threadpool_info

    import attriflow

    threadpool_info()  # It resolves the path of each shared library, once a process.
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # Threads do not survive a fork.
    with tempfile.TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):
        base = tiny.text_folder(Path(folder), "llama")
        lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear")
        peft.get_peft_model(tiny.text_model("llama"), lora).save_pretrained(adapter := Path(folder, "adapter"))
        for _ in range(2):
            options = {"adapter": adapter, "prompt": tiny.PROMPT, "labels": tiny.LABELS, "device": "cpu"}
            attriflow.explain(attriflow.load_text_classifier(base, **options), tiny.TEXTS[:1], method="occlusion")


def _prepare_report():
    """Compile the templates, and draw a figure, which loads the fonts and the writers."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    from attriflow.views.display import templates

    for name in templates().list_templates(["html"]):
        templates().get_template(name)
    figure, png = Figure(figsize=(1, 1)), io.BytesIO()
    figure.add_subplot().plot([0, 1])
    figure.savefig(png, format="png")
    savefig = Figure.savefig

    def save_quickly(figure, path, **options):
        """No test looks at a PNG's pixels or a PDF's fonts. The study in test_launch.py still draws them all."""
        if str(path).endswith(".png"):
            Path(path).write_bytes(png.getvalue())
            return
        with rc_context({"pdf.use14corefonts": True}):
            savefig(figure, path, **options)

    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)  # It remarks on each core font's weight.
    save_quickly(figure, io.BytesIO(), format="pdf")
    Figure.savefig = save_quickly


def _allow_a_file_limit():
    """Let a test fill the disk for its jobs alone, by giving their largest file size in the variable `FILE_LIMIT`."""
    from attriflow.run import job

    def main(command, run_job=job.main):
        if limit := int(os.environ.get(FILE_LIMIT, 0)):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        return run_job(command)

    job.main = main


def _prepare_mlflow():
    """Migrate one empty database, and give each new store a copy. The study in test_launch.py migrates its store."""
    from mlflow import MlflowClient
    from mlflow.store.db import utils
    from sqlalchemy import Engine, event

    # MLflow commits ten times for each run, and no test needs a store that outlasts a power cut.
    event.listen(Engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = OFF"))
    empty, migrate = sqlite3.connect(":memory:", check_same_thread=False), utils._initialize_tables

    def copy_or_migrate(engine):
        with closing(engine.raw_connection()) as connection:
            is_new = not connection.execute("SELECT * FROM sqlite_master").fetchall()
            if is_new:
                empty.backup(connection.driver_connection)
        if not is_new:
            migrate(engine)

    with tempfile.TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):
        engine = utils.create_sqlalchemy_engine(uri := f"sqlite:///{folder}/mlflow.db")
        migrate(engine)
        with closing(engine.raw_connection()) as connection:
            connection.driver_connection.backup(empty)
        # The first use of a store sets up SQLAlchemy's mappers.
        client = MlflowClient(uri)
        client.set_terminated(client.create_run(client.create_experiment("first", folder)).info.run_id)
    utils._initialize_tables = copy_or_migrate


if os.environ.pop(_IS_JOB_SERVER, None):
    for_jobs()
