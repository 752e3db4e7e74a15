import os
import sys
from pathlib import Path

import pytest
import tiny

import attriflow
from attriflow.workflow import warm

os.environ["OMP_NUM_THREADS"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.fixture(autouse=True)
def no_store_left_in_the_environment():
    """MLflow exports the address of any store that a test opens, and later studies would track into it."""
    yield
    os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.fixture(scope="session", autouse=True)
def one_warm_server():
    """For all the tests' studies, which would otherwise spend most of their time importing."""
    if sys.platform != "linux":
        yield
        return
    families = [f"transformers.models.{name}.modeling_{name}" for name in ("llama", "bert")]
    stages = [f"attriflow.stages.{name}" for name in ("finetune", "report", "track")]
    server = warm.Server([*warm.LIBRARIES, *families, *stages, "timm", "mlflow.store.tracking.sqlalchemy_store"], 1)
    os.environ[warm.ADDRESS] = str(server.address)
    yield
    server.close()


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


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("ATTRIFLOW_TEST_DATA"):
        pytest.skip("ATTRIFLOW_TEST_DATA does not name a folder of real data sets")
    return Path(os.environ["ATTRIFLOW_TEST_DATA"])
