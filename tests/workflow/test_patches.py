"""Each patch to Snakemake removes a symptom, which is there without it. SLURM's are tried in tests/cluster."""

import os
import shutil
import sys
from base64 import urlsafe_b64encode

import forks
import pytest

SNAKEFILE = """
import os
from attriflow.run import snakemake_patches

patch, without = snakemake_patches.patch, os.environ["WITHOUT"].split()
snakemake_patches.patch = lambda owner, name, value: name in without or patch(owner, name, value)
OURS = {"older", "other_params", "interrupted", "stale", "failing", "copied"}
copy = lambda forced: "missing_output" in without or open("copied", "w").close()
stale = [] if "first" in config else ["stale", "failing"]
snakemake_patches.take_over_freshness(workflow, OURS, set(), lambda: stale, copy)

outputflags:
    update,

rule all:
    input: "older", "other_params", "interrupted", "stale", "failing", "copied"

rule current:
    input: "{name}.in"
    output: "{name,older|other_params|interrupted|copied}"
    params: value=lambda wildcards: wildcards.name == "other_params" and "first" in config
    shell: "echo {wildcards.name} ran with {params.value}; touch {output}"

rule stale:
    input: "future.in"
    output: "stale"
    shell: "echo stale ran; find .snakemake -path '*backup*' -type f -printf 'it was backed up'; touch {output}"

rule failing:
    output: "failing"
    shell: "touch {output}; " + ("true" if "first" in config else "false")
"""
SYMPTOMS = {
    "output_mintime": "older ran",
    "has_metadata": "other_params ran",
    "incomplete": "seem to be incomplete",
    "missing_output": "copied ran",
    "check_output_mtime": "clock skew",
    "backup_output": "it was backed up",
    "restore_output": "Cannot restore",
}


def snakemake(folder, without, *options):
    command = [sys.executable, "-P", "-m", "snakemake", "--cores", "1", "--keep-going", "--quiet", "rules", *options]
    done = forks.run(command, cwd=folder, env=os.environ | {"WITHOUT": without})
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patches")
    (folder / "Snakefile").write_text(SNAKEFILE)
    for name in ("older", "other_params", "interrupted", "future", "copied"):
        (folder / f"{name}.in").touch()
    assert "older ran" in snakemake(folder, "missing_output", "--config", "first=1")
    (folder / "copied").unlink()
    for name in ("older", "future"):
        (folder / f"{name}.in").write_text("new")
        os.utime(folder / f"{name}.in", (2**32, 2**32))
    (folder / ".snakemake/incomplete" / urlsafe_b64encode(b"interrupted").decode()).write_text("{}")
    return folder


@pytest.mark.parametrize("without", ["", *SYMPTOMS])
def test_a_symptom_shows_only_without_its_patch(finished, tmp_path, without):
    output = snakemake(shutil.copytree(finished, tmp_path / "copy"), without)
    assert [name for name, symptom in SYMPTOMS.items() if symptom in output] == [without] * bool(without), output
    assert without or "stale ran" in output
