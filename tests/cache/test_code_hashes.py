"""Which edits of attriflow's own files make a job run again, or stop it in the middle of a run."""

import shutil
import sys
from importlib import import_module
from pathlib import Path
from typing import get_type_hints

import pytest
from studies import Study

from attriflow import AttriflowError
from attriflow.cache import code_hashes
from attriflow.cache.edits_during_run import refusing_edits
from attriflow.cache.finished import FinishedJob
from attriflow.run.execution import run_stage
from attriflow.study.config.loading import load_config
from attriflow.study.plan.grid import build_plan

METHODS = ["omenn", "dmdintel", "pca", "occlusion"]
CLOSING = {"aggregate", "report"}


def read_package_again():
    code_hashes._package_files.cache_clear()
    code_hashes.hash_code.cache_clear()


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return shutil.copytree(code_hashes.PACKAGE, tmp_path_factory.mktemp("package") / "attriflow")


@pytest.fixture
def plan_after(package, tmp_path, models, monkeypatch):
    """Plans a study after appending text to a file in a copy of the package."""
    Study.small(tmp_path, models, methods=METHODS, metrics=["faithfulness", "agreement"]).command()
    monkeypatch.setattr(code_hashes, "PACKAGE", package)
    originals = {}

    def plan_after(file=None, text=""):
        if file:
            originals.setdefault(file, (package / file).read_text())
            (package / file).write_text(originals[file] + text)
        read_package_again()
        plan = build_plan(load_config(tmp_path / "study.yaml"), tmp_path / "results")
        return plan, {job.key: job.settings.spec() for job in plan.upstream("report")}

    yield plan_after
    for file, text in originals.items():
        (package / file).write_text(text)
    read_package_again()


def stopped_jobs(plan):
    stopped = set()
    for job in plan.upstream("tracking"):
        try:
            with refusing_edits(job.settings, plan.root):
                pass
        except AttriflowError:
            stopped.add(job.key)
    return stopped


@pytest.mark.parametrize(
    ("file", "methods"),
    [
        ("methods/baselines/occlusion.py", {"occlusion"}),
        ("methods/onepass/engine.py", {"omenn"}),
        ("methods/dmdintel/modes.py", {"dmdintel"}),
        ("methods/dmdintel/states.py", {"dmdintel", "pca"}),
        ("methods/registry.py", set()),
        ("models/training/loop.py", set()),
        ("data/readers/download.py", set()),
        ("data/readers/tables.py", set()),
        ("data/readers/textfile.py", set()),
        ("models/running/text_model.py", {*METHODS, ""}),
    ],
)
def test_an_edit_reruns_and_stops_only_the_jobs_that_run_the_file(plan_after, package, file, methods):
    plan, before = plan_after()
    (package / file).with_name(".swap.py.swp").touch()
    assert plan_after(file, '# A comment.\n"""And a docstring."""\n')[1] == before
    after = plan_after(file, "EDITED = True\n")[1]
    changed = {key for key in before if before[key] != after[key]}
    assert {plan.jobs[key].at.method for key in changed if key.startswith("runs/")} == methods
    assert stopped_jobs(plan) - CLOSING == changed - CLOSING


def test_an_edited_style_sheet_stops_no_job_and_outdates_only_the_report(plan_after):
    plan, before = plan_after()
    after = plan_after("templates/card.css", "b { color: red }\n")[1]
    assert stopped_jobs(plan) == set() and {key for key in before if before[key] != after[key]} == {"report"}
    assert plan.jobs["report"].settings.spec() == after["report"], "the job records the style sheet that it has used"
    plan.jobs["report"].settings.package = before["report"]["package"]
    assert plan.jobs["report"].settings.spec() == before["report"], "a run accepts the report that it has just written"


def test_every_file_that_a_job_executes_is_hashed_or_left_out_on_purpose(tmp_path, models, monkeypatch):
    """Python's tracer is the oracle for the hash, which is worked out from import lines."""
    Study.small(tmp_path, models, methods=METHODS, metrics=["faithfulness", "agreement"]).command()
    monkeypatch.chdir(tmp_path)
    plan = build_plan(load_config(tmp_path / "study.yaml"))
    plan.root.mkdir(parents=True)
    executed, checked = set(), 0

    def note(frame, event, _):
        if frame.f_code.co_name != "<module>":
            executed.add(frame.f_code.co_filename)

    for job in plan.upstream(*plan.jobs["aggregate"].inputs):
        stage = import_module(f"attriflow.stages.{job.settings.stage_module()}")
        inputs = {name: [] for name in get_type_hints(get_type_hints(stage.run)["inputs"])}
        inputs |= {
            name: [FinishedJob.checked(plan.root, plan.root / key) for key in job.needed_as(name)] for name in job.needs
        }
        executed.clear()
        sys.settrace(note if job.settings.planned_code else None)
        try:
            run_stage(stage, job.settings, inputs, plan.root, job.key, 1, sys.stderr)
        finally:
            sys.settrace(None)
        if code := job.settings.planned_code:
            files = [Path(file) for file in executed if Path(file).is_relative_to(code_hashes.PACKAGE)]
            paths = {file.relative_to(code_hashes.PACKAGE).as_posix() for file in files}
            unhashed = paths - set(code_hashes.code_files(*code.modules))
            modules = {f"attriflow.{path.removesuffix('.py').replace('/', '.')}" for path in unhashed}
            assert {module for module in modules if code_hashes._is_followed(module, True)} <= {
                "attriflow.run.activity",
                "attriflow.run.execution",
            }, job.key
            checked += 1
    assert checked > 10
