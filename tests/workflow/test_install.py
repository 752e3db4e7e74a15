"""Installed outside the checkout, the command line and the packaged workflow work."""

import os
import site
import subprocess
import sys

import pytest
import tiny
from studies import ROOT, Study

from attriflow.run import fork_server

pytestmark = pytest.mark.packaging


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_explain_and_run(tmp_path, models, source):
    # The tests' warm server would run the checkout's code in place of the installed one.
    environment = {name: value for name, value in os.environ.items() if name not in (fork_server.ADDRESS, "PYTHONPATH")}

    def call(*command):
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    # The dependencies are borrowed from this environment. A path file does not follow its editable install.
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    (next(tmp_path.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(site.getsitepackages()[0])
    python, options = tmp_path / "env/bin/python", ["--no-deps", "--no-build-isolation", "--quiet"]
    if source == "wheel":
        call(python, "-m", "pip", "wheel", *options, ROOT)
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    call(python, "-m", "pip", "install", "--ignore-installed", *options, package)
    assert str(tmp_path) in call(python, "-c", "from attriflow.run import workflow_folder as w; print(w())")
    assert '"words"' in call(
        "env/bin/attriflow", "explain", "--model", tiny.text_folder(models, "bert"), "--text", "great", "--json"
    )
    study = Study.small(tmp_path, models)
    study.command()
    call("env/bin/attriflow", "run")
    assert "omenn" in (study.results / "report.html").read_text()
