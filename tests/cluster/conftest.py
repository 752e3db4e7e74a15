import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def warm_node(monkeypatch):
    """Spare the node its imports: its Snakemake and its jobs fork from the tests' servers."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("warm_node")), prepend=os.pathsep)
