import gc
import os
import sys
from pathlib import Path

import forks
import preloading
import pytest
import tiny
from browser import PROGRAM, Browser

import attriflow
from attriflow.methods.registry import METHODS
from attriflow.metrics.registry import METRICS
from attriflow.run import fork_server

os.environ["OMP_NUM_THREADS"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.pop("MLFLOW_TRACKING_URI", None)
# For xdist's workers and the tests' subprocesses: glibc then keeps freed memory, and need not fault it in again.
os.environ.setdefault("GLIBC_TUNABLES", f"glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold={2**25}")
os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(2**30))
TESTS = Path(__file__).parent

# `make test-quick` leaves these out: whole studies, simulations, and sweeps over every method or model.
SLOW = (
    *("workflow/", "report/", "cluster/", "analysis/test_verdicts", "analysis/test_statistics", "study/"),
    *("analysis/test_seed_study", "results/", "cache/"),
    *("methods/test_conformance", "methods/slalom/", "methods/baselines/test_baselines", "methods/onepass/test_one_"),
    *("methods/onepass/test_omenn_families", "models/running/test_gpu", "models/training/test_training"),
    *("models/loading/test_as_elsewhere", "tasks/test_true_tokens", "commands/test_command_line"),
)


def start_servers(config):
    """Start the servers that the studies' commands and jobs fork from, unless xdist's controller has done so."""
    if sys.platform != "linux" or forks.ADDRESS in os.environ:
        return
    for variable, server in ((forks.ADDRESS, forks.Server()), (fork_server.ADDRESS, preloading.job_server())):
        os.environ[variable] = str(server.address)
        config.add_cleanup(server.close)


def is_slow(path):
    return path.is_relative_to(TESTS) and path.relative_to(TESTS).as_posix().startswith(SLOW)


def is_quick_run(config):
    return config.getoption("markexpr").startswith("not slow")


def pytest_configure(config):
    """xdist's workers share their controller's servers, which import while the workers collect."""
    if config.getoption("numprocesses", None) and not is_quick_run(config):
        start_servers(config)


def pytest_ignore_collect(collection_path, config):
    """A quick run does not even import the slow files. None leaves the choice to pytest."""
    return True if is_quick_run(config) and is_slow(collection_path) else None


@pytest.hookimpl(wrapper=True)
def pytest_collection(session):
    """Imports make millions of lasting objects, which the garbage collector would go through again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
        gc.set_threshold(20_000)


def pytest_collection_finish(session):
    if not session.config.getoption("collectonly") and any(item.get_closest_marker("slow") for item in session.items):
        start_servers(session.config)


def pytest_itemcollected(item):
    if is_slow(item.path):
        item.add_marker("slow")


def pytest_collection_modifyitems(items):
    """The studies start first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("workflow", "report"))


@pytest.fixture(autouse=True)
def no_store_left_in_the_environment():
    """MLflow exports the address of any store that a test opens, and later studies would track into it."""
    yield
    os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.fixture(autouse=True)
def no_plugin_left_registered(monkeypatch):
    """A job that runs in a later test's process would take it for one of its own."""
    for registry in (METHODS, METRICS):
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="session")
def load(models):
    def load(family="llama", head=False, classes=2, **options):
        prompted = {} if head or family in tiny.ENCODERS else {"prompt": tiny.PROMPT, "labels": tiny.LABELS}
        folder = tiny.text_folder(models, family, head, classes=classes)
        return attriflow.load_text_classifier(folder, **{"device": "cpu", **prompted, **options})

    return load


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if PROGRAM is None:
        pytest.skip("neither Chromium nor Chrome is installed")
    started = Browser(tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("ATTRIFLOW_TEST_DATA"):
        pytest.skip("ATTRIFLOW_TEST_DATA does not name a folder of real data sets")
    return Path(os.environ["ATTRIFLOW_TEST_DATA"])
