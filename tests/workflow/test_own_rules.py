"""A rule that the user adds to the workflow is judged and run as Snakemake does it without attriflow."""

import sys

import forks
import pytest
from studies import ROOT, Study

SNAKEFILE = """
include: "{root}/Snakefile"

rule mine:
    input: "results/study/summary.csv"
    output: "results/study/mine.csv"
    shell: "{command}"
"""
APPEND = "cat {input} >> {output}"


def run_mine(study, command, succeeds=True):
    (study.folder / "Snakefile").write_text(SNAKEFILE.format(root=ROOT, command=command))
    snakemake = [sys.executable, "-P", "-m", "snakemake", "mine", "--cores", "1", "--configfile", "study.yaml"]
    done = forks.run(snakemake, cwd=study.folder)
    assert (done.returncode == 0) == succeeds, done.stderr
    return done.stderr


@pytest.fixture(scope="module")
def finished(tmp_path_factory, models):
    study = Study.small(tmp_path_factory.mktemp("own-rules"), models, methods=["occlusion"])
    del study.config["models"]["llama"]["finetune"]
    study.command()
    run_mine(study, APPEND)
    return study


def test_it_runs_again_after_the_study_has_changed_and_starts_without_its_old_output(finished, tmp_path):
    study = finished.copied(tmp_path / "copy")
    before = (study.results / "summary.csv").read_text()
    study.config["evaluation"] = {"k": [1]}
    study.run("--", "results/study/aggregate")
    run_mine(study, APPEND)
    assert (study.results / "mine.csv").read_text() == (study.results / "summary.csv").read_text() != before
    assert "Nothing to be done" in run_mine(study, APPEND)


def test_it_runs_again_after_an_edit_to_its_command_and_its_script_imports_its_neighbour(finished, tmp_path):
    study = finished.copied(tmp_path / "copy")
    (study.folder / "neighbour.py").write_text("print('edited')")
    (study.folder / "script.py").write_text("import neighbour")
    output = run_mine(study, f"{sys.executable} script.py > {{output}}")
    assert (study.results / "mine.csv").read_text() == "edited\n" and "aggregate" not in output


def test_its_failure_is_shown_beside_our_jobs_and_leaves_no_half_written_output(finished, tmp_path):
    study = finished.copied(tmp_path / "copy")
    (study.results / "summary.csv").unlink()
    assert "Error in rule mine" in run_mine(study, "echo half > {output}; false", succeeds=False)
    assert not (study.results / "mine.csv").exists()
