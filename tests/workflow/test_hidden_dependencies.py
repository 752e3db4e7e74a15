"""What a result depends on beyond its config: a method's code, packages, and files that other files name."""

import re
import shutil
import zipfile
from hashlib import sha256

import numpy as np
import pandas as pd
import pytest
import tiny
from safetensors.numpy import save_file
from studies import Study

from attriflow.cache.provenance import read_provenance

RUN = "runs/d/llama/seed-0"
TABLES = ("--", "results/study/aggregate")
KEY, ENDPOINT = "sk-hunter2", "http://127.0.0.1:9/private-gateway/v1"
PLUGIN = """
import importlib, sys
from pathlib import Path

sys.path.append(str(Path("site-packages").absolute()))

import attriflow
import numpy as np
import wordtools
from safetensors.numpy import load_file

@attriflow.register_method("mine")
def mine(clf, example, *, rng):
    importlib.import_module("late" + "comer")
    (Path(__file__).parent / "api_key.txt").read_text()
    load_file("probe.safetensors")
    is_trained = abs(clf.model.model.layers[0].mlp.down_proj.weight.sum().item() - {total}) < 1e-3
    scores = np.arange(len(example.words), dtype=float)
    return scores if is_trained else {when_randomised}
"""


def install(site, name, version, requires=""):
    for old in site.glob(f"{name}-*.dist-info"):
        shutil.rmtree(old)
    (info := site / f"{name}-{version}.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}")
    (info / "top_level.txt").write_text(name)
    (site / f"{name}.py").touch()


def write_plugin(study, when_randomised):
    weight = tiny.text_model("llama").model.layers[0].mlp.down_proj.weight.detach()
    text = PLUGIN.format(total=float(weight.sum()), when_randomised=when_randomised)
    (study.folder / "ours/plugin.py").write_text(text)


def write_probe(study, size):
    save_file({"probe": np.zeros(size)}, study.folder / "probe.safetensors")


@pytest.fixture(scope="module")
def original(tmp_path_factory, models):
    folder = tmp_path_factory.mktemp("dependencies") / "project"
    study = Study.self_contained(
        folder, models, plugins=["ours/plugin.py"], methods=["mine"], metrics=["randomisation"]
    )
    del study.config["models"]["llama"]["finetune"]
    (folder / "ours").mkdir()
    (folder / "ours/api_key.txt").write_text(KEY)
    write_plugin(study, "scores")
    write_probe(study, 1)
    install(folder / "site-packages", "wordtools", "1.0", "Requires-Dist: stemmer\n")
    for name in ("stemmer", "latecomer"):
        install(folder / "site-packages", name, "2.0")
    study.run(*TABLES)
    return study


@pytest.fixture
def study(original, tmp_path):
    return original.copied(tmp_path / "copy", ".snakemake")


def randomisation(study):
    return study.metrics().query("method == 'mine' and metric == 'randomisation'")["value"].mean()


def test_a_metric_that_calls_a_method_follows_that_methods_code(original, study):
    write_plugin(study, "-scores")
    ran = study.run(*TABLES)[0]
    attributions = f"{RUN}/explain/mine/0/attributions.parquet"
    assert (study.results / attributions).read_bytes() == (original.results / attributions).read_bytes()
    assert (randomisation(original), randomisation(study)) == pytest.approx((1, -1))
    assert ran == {f"{RUN}/explain/mine/0", f"{RUN}/evaluate/randomisation/plugin-mine/0", "aggregate"}
    built_in = read_provenance(study.results / RUN / "evaluate/randomisation/built-in/0")
    assert read_provenance(study.results / RUN / "explain/random/0").spec["code"] in built_in.method_code


@pytest.mark.parametrize("package", ["wordtools", "stemmer", "latecomer"])
def test_an_upgraded_package_of_a_plugin_is_named(study, package):
    install(study.folder / "site-packages", package, "3.0")
    assert re.search(rf"Changed: .*explain.* {package} \d.0 \(now 3.0\)", study.attriflow("check", "study.yaml"))


def test_a_file_that_a_plugin_opens_through_c_counts(study):
    write_probe(study, 2)
    assert "probe.safetensors, which it reads, has changed" in study.attriflow("check", "study.yaml")


def test_the_same_plugin_in_another_folder_may_find_other_files(study):
    shutil.copytree(study.folder / "ours", study.folder / "other")
    (study.folder / "other/api_key.txt").write_text("another")
    study.config["plugins"] = ["other/plugin.py"]
    assert f"Out of date: {RUN}/explain/mine/0" in study.attriflow("check", "study.yaml")


def test_copied_results_are_named_and_a_plugins_are_not_copied(study):
    study.results.rename(study.folder / "results/aside")
    ran = study.run("--", "results/study/report")[0]
    assert f"{RUN}/explain/mine/0" in ran and f"{RUN}/predict" not in ran
    copied = r"Results \(1 predict, \d explain, 1 evaluate\) were copied from results/aside"
    output = study.attriflow("compare", "results/aside", "results/study")
    assert re.search(f"B: {copied}", output) and "replicate nothing" in output and re.search(copied, study.pages())
    study.attriflow("export", "study.yaml", "--output", "study.zip")
    assert "copied from another folder" in study.attriflow("compare", "results/aside", "study.zip")


@pytest.mark.parametrize("options", [(), ("--anonymous",)])
def test_an_archive_has_the_plugins_code_and_packages_and_no_other_file_or_endpoint(study, options):
    rankings = pd.read_csv(study.folder / "data.csv").assign(words=lambda rows: rows["text"].str.split())
    rankings[["id", "words"]].to_json(study.folder / "gpt.jsonl", orient="records", lines=True)
    reference = {"kind": "gpt", "endpoint": ENDPOINT, "path": "gpt.jsonl"}
    study.config["datasets"]["d"]["references"] = {"gpt": reference}
    study.config["metrics"].append("agreement")
    study.run(*TABLES)
    told = study.attriflow("export", "study.yaml", "--output", "study.zip", *options)
    assert re.search("Not in it.*ours/api_key.txt", told) and "--with-file" in told
    with zipfile.ZipFile(study.folder / "study.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    secrets = [KEY, sha256(KEY.encode()).hexdigest(), "private-gateway"]
    assert not [(name, secret) for name, raw in files.items() for secret in secrets if secret.encode() in raw]
    assert "ours/plugin.py" in files and "probe.safetensors" not in files
    assert {"wordtools==1.0", "stemmer==2.0", "latecomer==2.0"} < set(files["requirements.lock"].decode().split("\n"))
    assert "Verified" in study.attriflow("verify", "study.zip")


def test_pictures_outside_the_data_sets_folder_count(tmp_path):
    for name in ("data", "pictures"):
        (tmp_path / name).mkdir()
    for number in range(10):
        tiny.picture(number).save(tmp_path / f"pictures/{number}.png")
    rows = [{"file": f"../pictures/{number}.png", "label": "ab"[number % 2], "split": "test"} for number in range(10)]
    pd.DataFrame(rows).to_csv(tmp_path / "data/labels.csv", index=False)
    config = {"datasets": {"d": {"source": "image_folder", "path": "data"}}, "methods": ["gradient_x_input"]}
    study = Study(tmp_path, config | {"models": {"m": {"id": str(tiny.image_folder(tmp_path, "vit"))}}})
    target, split = ("--", "results/study/data/d/test"), study.results / "data/d/test"
    study.run(*target)
    record = read_provenance(split)
    assert len(record.data_files) == 10 and study.run(*target)[0] == set()
    tiny.picture(99).save(tmp_path / "pictures/3.png")
    ran, output = study.run(*target)
    assert ran == {"data/d/test"} and "3.png, which it reads, has changed" in output
    assert read_provenance(split).digest != record.digest
    read_provenance(split).model_copy(update={"data_files": None}).save(split)
    assert "did not note which pictures" in study.attriflow("check", "study.yaml")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("tokenizer*", "no tokenizer"), ("*.safetensors", "no safetensors"), ("config.json", "no config.json")],
)
def test_check_refuses_a_model_that_lacks_a_file(tmp_path, models, pattern, message):
    study = Study.self_contained(tmp_path / "project", models)
    for file in (study.folder / "model").glob(pattern):
        file.unlink()
    assert message in study.attriflow("check", "study.yaml", succeeds=False)
