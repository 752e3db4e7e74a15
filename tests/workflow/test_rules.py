"""The rules say what the plan says, and the docs' picture shows them."""

import os
import re
import sys

import forks
import pytest
from studies import ROOT

from attriflow.study.config.loading import load_config
from attriflow.study.plan.grid import build_plan

EVERYTHING = ROOT / "docs/rulegraph.yaml"


def snakemake(folder, config, *options):
    command = [
        sys.executable,
        "-P",
        "-m",
        "snakemake",
        "--snakefile",
        str(ROOT / "Snakefile"),
        "--configfile",
        str(config),
    ]
    done = forks.run([*command, *options], cwd=folder, env=dict(os.environ))
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_each_rule_has_the_inputs_that_the_plan_gives_its_job(tmp_path):
    output = snakemake(tmp_path, EVERYTHING, "--dry-run", "--quiet", "host")
    found = {}
    for inputs, outputs in re.findall(
        r"^ *(?:local)?rule \w+:\n(?: +input: (.*)\n)? +output: (.*)", output, re.MULTILINE
    ):
        key, *_ = re.findall(r"results/rulegraph/([^\s,]+)", outputs)
        found[key] = sorted(re.findall(r"results/rulegraph/([^\s,]+)", inputs))
    plan = build_plan(load_config(EVERYTHING), tmp_path)
    assert found == {job.key: sorted(job.inputs) for job in plan.upstream("tracking")}


def test_the_picture_in_the_docs_is_the_rule_graph(tmp_path):
    graph = snakemake(tmp_path, EVERYTHING, "--rulegraph")
    names = dict(re.findall(r'(\d+)\[label = "(\w+)"', graph))
    edges = {(names[a], names[b]) for a, b in re.findall(r"(\d+) -> (\d+)", graph)}
    picture = (ROOT / "docs/rulegraph.svg").read_text()
    drawn = dict(re.findall(r'class="node">\s*<title>(\d+)</title>.*?>(\w+)</text>', picture, re.DOTALL))
    assert {(drawn[a], drawn[b]) for a, b in re.findall(r"(\d+)&#45;&gt;(\d+)", picture)} == edges, (
        "run `make reference`"
    )
    rules = {
        name
        for file in ROOT.glob("workflow/rules/*")
        for name in re.findall(r"^use rule \w+ as ([a-z]\w+)", file.read_text(), re.M)
    }
    assert rules - set(names.values()) == {"restore"}


@pytest.mark.parametrize(("paper", "trainings"), [("dmdintel", 30), ("omenn", 0), ("slalom", 18)])
def test_the_papers_studies_pass_a_dry_run_offline(tmp_path, paper, trainings):
    output = snakemake(tmp_path, ROOT / f"config/paper/{paper}.yaml", "--dry-run")
    counts = dict(re.findall(r"^(\w+) +(\d+)$", output, re.MULTILINE))
    assert int(counts.get("finetune", 0)) == trainings and counts["report"] == "1"


def test_the_dmdintel_study_needs_at_most_250_allocations_with_a_gpu(tmp_path):
    study = load_config(ROOT / "config/paper/dmdintel.yaml", {"datasets": {"fakeddit": {"path": str(tmp_path)}}})
    plan = build_plan(study, tmp_path / "results")
    assert len(plan.select("finetune")) == 45 and plan.gpu_allocations() <= 250
    without_model = [
        *plan.select(method="random"),
        *plan.select(method="word_length"),
        *plan.select(metric="agreement"),
    ]
    on_gpu = {job.group for job in plan.jobs.values() if job.settings.model_device()}
    assert len(without_model) == 3 * 45 and not {job.group for job in without_model} & on_gpu
