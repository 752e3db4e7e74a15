"""A study of an adapter, whose plug-ins have secret options, read a variable, and import a module from elsewhere."""

import json
import shutil
import zipfile

import pytest
import tiny
from peft import LoraConfig, get_peft_model
from studies import Study

KEY, PASSWORD, HEADER = "sk-FAKEKEY555", "swordfish", "Bearer abc_def_123"
PLUGIN = f"""
import os, sys
from pathlib import Path

import attriflow
import numpy as np

sys.path.append(str(Path(__file__).parent / "../outside"))
import labutil

@attriflow.register_method("keyed")
def keyed(clf, example, *, rng, api_key="{KEY}", max_tokens=1, headers=None):
    return np.arange(len(example.words)) * labutil.SCALE * float(os.environ.get("SIGN", 1))

@attriflow.register_metric("first_score", higher_is_better=True)
def first_score(clf, example, explanation, *, rng, password=None):
    return float(explanation.scores[-1])
"""
TABLES = ("--", "results/study/aggregate")


@pytest.fixture(scope="module")
def study(tmp_path_factory, models):
    top = tmp_path_factory.mktemp("plugins")
    options = {"api_key": KEY, "max_tokens": 77}
    method = {"method": "keyed", "options": options, "variants": {"proxied": {"headers": {"Authorization": HEADER}}}}
    metric = {"metric": "first_score", "options": {"password": PASSWORD}}
    study = Study.self_contained(top / "project", models, plugins=["plugin.py"], methods=[method], metrics=[metric])
    (study.folder / "plugin.py").write_text(PLUGIN)
    (top / "outside").mkdir()
    (top / "outside/labutil.py").write_text("SCALE = 2")
    adapter = get_peft_model(tiny.text_model("llama"), LoraConfig(target_modules=["q_proj"], task_type="CAUSAL_LM"))
    adapter.active_peft_config.base_model_name_or_path = str(study.folder / "model")
    adapter.save_pretrained(study.folder / "adapter", save_embedding_layers=False)
    study.config["models"] = {"llama": {"id": "./adapter"}}
    study.run(*TABLES, SIGN="-1")
    return study


def test_a_variable_that_the_plugin_reads_decides_what_is_current(study):
    assert "Out of date" not in study.attriflow("check", "study.yaml", SIGN="-1", SLURM_JOB_ID="7")
    assert "SIGN, which it reads, has changed" in study.attriflow("check", "study.yaml", SIGN="1")


@pytest.mark.parametrize("flags", [["--with-texts"], ["--anonymous"]])
def test_an_archive_has_no_secret_and_leads_its_reader_to_a_study_that_loads(study, tmp_path, flags):
    said = study.attriflow("export", "--output", tmp_path / "a.zip", *flags, SIGN="-1")
    zipfile.ZipFile(tmp_path / "a.zip").extractall(unpacked := tmp_path / "unpacked")
    content = b"".join(file.read_bytes() for file in unpacked.rglob("*") if file.is_file())
    assert [secret for secret in (KEY, PASSWORD, "abc_def", r"abc\_def") if secret.encode() in content] == []
    readme = (unpacked / "README.md").read_text()
    for place in ("api_key of keyed", "headers.Authorization of keyed", "password of first_score"):
        assert place in said and place in readme
    assert "max_tokens: 77" in (unpacked / "study.yaml").read_text()
    jobs = json.loads((unpacked / "recorded/origins.json").read_text())["jobs"]
    assert jobs["runs/d/llama/seed-0/explain/keyed/0"]["variables"] == {"SIGN": "withheld"} and "`SIGN`" in readme
    study.attriflow("verify", tmp_path / "a.zip")

    to_bring = [line.strip("-` ") for line in readme.splitlines() if line.startswith("- `")]
    assert set(to_bring) - {"data.csv"} == {"adapter", "model"}
    for name in to_bring:
        (shutil.copy if name == "data.csv" else shutil.copytree)(study.folder / name, unpacked / name)
    shutil.copy(unpacked / "study.yaml", unpacked / "theirs.yaml")
    Study(unpacked, {}).attriflow("check", "theirs.yaml")
