"""The workflow as a Snakemake `module` in a user's own workflow, in another folder, and `snakemake --report`."""

import re
import shutil
import sys
import zipfile

import forks
import pytest
import yaml
from studies import ROOT, Study, doc_example

from attriflow.study.plan.study_plan import PAGES, TABLES

FIGURE = "results/study/figures/d--llama--cost.pdf"
DOCUMENTED = doc_example("docs/snakemake.md", "snakemake", "module attriflow").replace("reviews--gpt2", "d--llama")
MORE = """
use rule explain from attriflow as attriflow_explain with:
    retries: 1

rule means:
    input: rules.attriflow_aggregate.output.summary
    output: "means.csv"
    shell: "cp {input} {output}"

rule scores:
    input: "results/study/runs/d/llama/seed-0/explain/occlusion/0/provenance.json"
    output: "scores.json"
    shell: "cp {input} {output}"

onsuccess:
    print("The user's hook ran.")
"""
MODULE = """
from attriflow.run import SNAKEFILE
module {name}:
    snakefile: SNAKEFILE
    config: {config}
    {more}
use rule {rules} from {name} as {name}_*
"""
SMALL = {"datasets": {"d": {"source": "imdb"}}, "models": {"m": {"id": "a/b", "finetune": {}}}, "methods": ["lime"]}
"""A study for dry runs, which download nothing."""


def snakemake(folder, *options, succeeds=True):
    done = forks.run([sys.executable, "-P", "-m", "snakemake", "--cores", "2", *map(str, options)], cwd=folder)
    output = done.stdout + done.stderr
    assert (done.returncode == 0) == succeeds and "Traceback" not in output, output
    return output


def module(config=SMALL, name="ours", more="", rules="*"):
    return MODULE.format(config=config, name=name, more=more, rules=rules)


@pytest.fixture(scope="module")
def finished(tmp_path_factory, models):
    """A project whose study has run as a module, and what that run printed."""
    study = Study.small(tmp_path_factory.mktemp("module"), models, methods=["occlusion"], paper="draft")
    del study.config["models"]["llama"]["finetune"]
    study.command()
    (study.folder / "Snakefile").write_text(DOCUMENTED + MORE)
    return study, snakemake(study.folder, "paper_figure", "means", "scores")


def test_the_users_rules_read_a_figure_and_a_table_of_the_study_that_the_module_is_given(finished):
    study, output = finished
    assert (study.folder / "draft/cost.pdf").read_bytes() == (study.folder / FIGURE).read_bytes()
    assert "occlusion" in (study.folder / "means.csv").read_text()
    assert "ignores these keys of the config: paper." in output
    assert "Report: results/study/report.html" in output and "The user's hook ran." in output
    assert re.search(r"Finished jobid: \d+ \(Rule: means\)", output)
    assert "Nothing to be done" in snakemake(study.folder, "paper_figure", "means", FIGURE)
    assert "The study 'study' is not running" in study.attriflow("status")


def test_they_run_again_when_the_study_changes_and_until_then_there_is_no_snakemake_report(finished, tmp_path):
    study = Study(shutil.copytree(finished[0].folder, tmp_path / "copy"), finished[0].config)
    study.config = study.config | {"display_names": {"occlusion": "Hiding"}}
    study.command()
    assert "out of date" in snakemake(study.folder, "paper_figure", "--report", "report.zip", succeeds=False)
    before = (study.folder / FIGURE).read_bytes()
    snakemake(study.folder, "paper_figure")
    assert (study.folder / "draft/cost.pdf").read_bytes() == (study.folder / FIGURE).read_bytes() != before


def test_a_rule_runs_again_when_its_input_is_replaced_by_a_stored_result(finished, tmp_path):
    folder = shutil.copytree(finished[0].folder, tmp_path / "copy")
    explained = folder / "results/study/runs/d/llama/seed-0/explain"
    (explained / "occlusion").rename(explained / "former_name")
    (folder / "scores.json").write_text("outdated")
    assert "rule attriflow_explain" not in snakemake(folder, "scores")
    assert "occlusion" in (folder / "scores.json").read_text()


def test_a_figure_that_the_study_does_not_make_is_refused(finished):
    output = snakemake(finished[0].folder, FIGURE.replace("cost", "costs"), succeeds=False)
    assert "The study makes no" in output and "Did you mean 'd--llama--cost.pdf'" in output


def test_snakemakes_report_holds_the_tables_and_figures(finished, tmp_path):
    study, _ = finished
    snakemake(study.folder, "paper_figure", "--report", tmp_path / "report.zip")
    with zipfile.ZipFile(tmp_path / "report.zip") as archive:
        names = {name.rpartition("/")[2] for name in archive.namelist()}
        page = archive.read("report/report.html").decode()
    files = [*study.results.glob("figures/*.png"), *study.results.glob("tables/[!.]*")]
    assert names >= {name for name in (*TABLES, *PAGES) if name.endswith((".csv", ".html"))} | {f.name for f in files}
    for words in ("Result tables", "Tables for a paper", "Whether each method beats", "against its running time"):
        assert words in page


@pytest.mark.parametrize(
    ("snakefile", "message"),
    [
        (module(SMALL | {"metrcs": []}), "unknown key 'metrcs'. Did you mean 'metrics'"),
        (module({"paper": "draft"}), "'datasets' is missing"),
        (module(more="prefix: 'sub'"), "Remove 'prefix'"),
        (module(rules="aggregate"), "take them all first"),
        (module() + module(SMALL | {"name": "b"}, name="second"), "has the study 'study' already"),
    ],
    ids=["misspelt", "no study", "prefix", "some rules", "two studies"],
)
def test_what_cannot_work_is_refused(tmp_path, snakefile, message):
    (tmp_path / "Snakefile").write_text(snakefile)
    assert message in snakemake(tmp_path, "--dry-run", succeeds=False)


def test_a_rule_may_write_the_studys_data_but_not_in_the_same_call(tmp_path):
    config = SMALL | {"datasets": {"d": {"path": "raw/new/data.csv", "labels": ["a", "b"]}}}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(config))
    rule = 'rule data:\n    output: "{dataset}/data.csv"\n    shell: "echo text,label > {output}"\n'
    (tmp_path / "Snakefile").write_text(f'configfile: "study.yaml"\ninclude: "{ROOT}/Snakefile"\n{rule}')
    assert "raw/new/data.csv, which does not exist" in snakemake(tmp_path, "all", succeeds=False)
    assert "The rule 'data' writes" in snakemake(tmp_path, "all", "raw/new/data.csv", succeeds=False)
    snakemake(tmp_path, "raw/new/data.csv")  # Our own wildcard `dataset` takes no slash.
    assert (tmp_path / "raw/new/data.csv").exists() and not (tmp_path / "results").exists()


def test_renamed_rules_get_their_gpu_from_the_slurm_profile(tmp_path):
    (tmp_path / "Snakefile").write_text(module())
    profile = ROOT / "workflow/profiles/slurm"
    output = snakemake(tmp_path, "--dry-run", "--workflow-profile", profile, "--quiet", "host")
    assert "gpu=1" in re.search(r"rule ours_finetune:.*?resources: ([^\n]*)", output, re.DOTALL)[1]


def test_a_clone_reads_its_own_config_and_not_the_installed_one(tmp_path):
    clone = tmp_path / "clone"
    shutil.copytree(ROOT / "workflow", clone / "workflow")
    shutil.copy(ROOT / "Snakefile", clone)
    (clone / "config").mkdir()
    (clone / "config/config.yaml").write_text(yaml.safe_dump(SMALL | {"name": "cloned"}))
    assert "results/cloned/tracking" in snakemake(tmp_path, "--dry-run", "--snakefile", clone / "Snakefile")
    assert "Study: config/config.yaml" in forks.run([sys.executable, "-m", "attriflow", "run", "-n"], cwd=clone).stderr
