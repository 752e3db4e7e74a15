"""The MLflow store as MLflow's own users read it: logged models, data sets, names, durations, params and metrics."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tiny
from studies import Study, doc_example

import attriflow
from attriflow.study.config.store_address import embedded_uri
from attriflow.tracking import store
from attriflow.tracking.runs import TrackedRun

SECRETS = {"api_key": "sk-4f9a2c77e1", "login": {"user": "ada", "passwords": [918273645]}}
PLUGIN = """
import math, os
import attriflow

@attriflow.register_method("mine", inputs="text")
def mine(clf, example, *, rng, api_key, login, scale=2.5, limit=math.inf, pool=max, hf_token=os.environ.get("KEY")):
    return rng.random(len(example.words)) * scale * len(api_key) + login["passwords"][0] % 7

@attriflow.register_metric("top", inputs="text", higher_is_better=True)
def top(clf, example, explanation, *, rng, password, offset=0.5):
    return explanation.scores.max() + offset + len(password)
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory, models):
    """Three kinds of trained model, in a project that has moved since it ran."""
    folder = tmp_path_factory.mktemp("store") / "project"
    study = Study.self_contained(folder, models, plugins=["plugin.py"])
    (folder / "plugin.py").write_text(PLUGIN)
    rows = pd.read_csv(folder / "data.csv")
    rows.assign(second=rows["text"][::-1].to_numpy()).rename(columns={"text": "first"}).to_csv(folder / "pairs.csv")
    for number in range(24):
        (folder / "photos" / "abc"[number % 3]).mkdir(parents=True, exist_ok=True)
        tiny.picture(number).save(folder / "photos" / "abc"[number % 3] / f"{number}.png")
    config = study.config
    config["datasets"]["d"] |= {"plain_text": True, "columns": {}}
    config["datasets"]["pairs"] = {"path": "pairs.csv", "labels": tiny.LABELS, "test": 4}
    config["datasets"]["pairs"]["fields"] = ["first", "second"]
    config["datasets"]["photos"] = {"source": "image_folder", "path": "photos", "test": 3}
    config["models"]["llama"] |= {"datasets": ["d"], "finetune": {"learning_rate": 0.01}}
    whole = {"method": "whole", "learning_rate": 0.01}
    config["models"]["bert.1"] = {"id": str(tiny.text_folder(models, "bert")), "datasets": ["pairs"], "finetune": whole}
    config["models"]["vit"] = {"id": str(tiny.image_folder(models, "vit")), "datasets": ["photos"], "finetune": {}}
    config["methods"] = [{"method": "mine", "options": SECRETS, "datasets": ["d"]}]
    config["metrics"] = [{"metric": "top", "options": {"password": "hunter2hunter2"}, "datasets": ["d"]}]
    study.run(KEY="hf_fromTheEnvironment1")
    study = study.moved(folder.with_name("moved"))
    study.attriflow("runs")  # Like `ui`, it corrects the store's paths.
    return study


@pytest.fixture
def mlflow(study, tmp_path, monkeypatch):
    """MLflow's own module, set to the study's store, in a folder outside the project."""
    import mlflow

    monkeypatch.chdir(tmp_path)
    study.tracked()
    return mlflow


def runs_by_name(study):
    runs = study.tracked()[1]
    by_name = {run.info.run_name: run for run in runs}
    assert len(by_name) == len(runs)
    return by_name


def logged_models(study):
    client, runs = study.tracked()
    return client.search_logged_models([runs[0].info.experiment_id])


def load(mlflow, study, name, **model_config):
    (logged,) = (model for model in logged_models(study) if model.name == name)
    return mlflow.pyfunc.load_model(logged.model_uri, suppress_warnings=True, model_config=model_config)


@pytest.mark.parametrize("place", ["d/llama/seed-0", "pairs/bert.1/seed-0", "photos/vit/seed-0"])
def test_the_docs_example_loads_a_model_and_its_data_elsewhere_and_predicts_as_the_study_did(study, mlflow, place):
    code = doc_example("docs/tracking.md", "python", "load_model")
    code = code.replace("sqlite:////path/to/project/results/mlflow.db", embedded_uri(study.results.parent))
    code = code.replace("amazon--smollm2--seed-0", place.replace("/", "--").replace(".", "_"))
    code = code.replace('"default"', '"study"').replace("amazon", place.split("/")[0])
    variables = {}
    exec(code if place.startswith("d/") else re.sub(r"print\(model.predict.*", "", code), variables)

    predict_job = study.results / "runs" / place / "predict"
    predictions = variables["predictions"].set_index(variables["test"]["id"])
    assert predictions["class_index"].to_dict() == json.loads((predict_job / "predictions.json").read_text())
    if place.startswith("photos"):  # A study stores no logits of pictures, but an outline has the predicted class's.
        stored = pd.read_parquet(predict_job / "outlines.parquet").set_index("example_id")["output"]
        np.testing.assert_allclose(predictions["logits"].map(max)[stored.index], stored, atol=1e-5)
    else:
        stored = json.loads((predict_job / "logits.json").read_text())
        np.testing.assert_allclose(predictions["logits"][list(stored)].tolist(), list(stored.values()), atol=1e-5)


def test_a_model_takes_its_inputs_in_the_usual_containers(study, mlflow):
    model = load(mlflow, study, "d--llama--seed-0")
    (expected,) = model.get_raw_model().logits(["the phone was great"])
    text = "The PHONE, was great!"  # The study's texts were plain.
    table = pd.DataFrame({"stars": [5], "text": [text]})
    for inputs in (text, [text], np.array([text]), table, table[["text"]], {"text": [text]}, [{"review": text}]):
        (row,) = model.predict(inputs).itertuples()
        assert (row.label, row.logits) == (tiny.LABELS[expected.argmax()], pytest.approx(expected))

    pairs = load(mlflow, study, "pairs--bert_1--seed-0")
    (row,) = pairs.predict(pd.DataFrame({"id": [1], "second": ["poor screen"], "first": ["great"]})).itertuples()
    assert row.logits == pytest.approx(pairs.get_raw_model().logits([("great", "poor screen")])[0])
    with pytest.raises(attriflow.AttriflowError, match="no column 'second'"):
        pairs.predict(pd.DataFrame({"first": ["great"], "other": ["poor"]}))


def test_a_logged_model_holds_no_base_and_no_pickle_and_says_when_its_base_is_gone(study, mlflow, tmp_path, models):
    (logged,) = (model for model in logged_models(study) if model.name == "d--llama--seed-0")
    folder = mlflow.artifacts.download_artifacts(logged.model_uri, dst_path=tmp_path / "downloaded")
    files = [file for file in (tmp_path / "downloaded").rglob("*") if file.is_file()]
    assert [file.name for file in files if file.suffix not in ("", ".json", ".yaml", ".txt")] == [
        "adapter_model.safetensors"
    ]
    assert f"attriflow=={attriflow.__version__}\ntorch==" in (tmp_path / "downloaded/requirements.txt").read_text()
    with pytest.raises(attriflow.AttriflowError, match=r"base is not in .*project/model.*model_config"):
        mlflow.pyfunc.load_model(folder, suppress_warnings=True)
    config = {"base": str(tiny.text_folder(models, "llama"))}
    assert len(mlflow.pyfunc.load_model(folder, suppress_warnings=True, model_config=config).predict(tiny.TEXTS)) == 5


def test_runs_last_as_long_as_their_work_and_the_study_has_the_means(study):
    runs = runs_by_name(study)
    for name, keys in {"d/llama/seed-0": ["model", "predict"], "mine seed-0 d/llama": ["explain/mine/0"]}.items():
        files = (study.results / "runs/d/llama/seed-0" / key / "provenance.json" for key in keys)
        seconds = sum(json.loads(file.read_text())["seconds"] for file in files)
        assert (runs[name].info.end_time - runs[name].info.start_time) / 1000 == pytest.approx(seconds, abs=0.002)
    means = study.metrics().query("metric == 'top'").groupby("method")["value"].mean()
    tracked = {method: runs["study"].data.metrics[f"d/llama/{method}/top"] for method in means.index}
    assert "mine" in tracked and tracked == pytest.approx(means.to_dict())


def test_jobs_that_overlap_count_once_and_pauses_not_at_all():
    times = [(1000, 5), (10, 10), (12, 3), (18, 4)]
    work = [SimpleNamespace(provenance=SimpleNamespace(started=start, seconds=seconds)) for start, seconds in times]
    run = TrackedRun(name="", key="", params={}, jobs=[], work=work, state={})
    assert (run.started, run.seconds) == (10, 17)


def test_a_plugins_defaults_are_params_and_its_secrets_are_nowhere_in_the_store(study):
    params = runs_by_name(study)["mine seed-0 d/llama"].data.params
    assert {name: value for name, value in params.items() if name.startswith(("options.", "metrics."))} == {
        **{"options.scale": "2.5", "options.limit": "inf", "options.pool": "max", "options.login.user": "ada"},
        **dict.fromkeys(["options.api_key", "options.hf_token", "metrics.top.password"], "withheld-text"),
        **{"options.login.passwords": "withheld-json", "metrics.top.offset": "0.5"},
    }
    files = [study.results.parent / "mlflow.db", *study.results.parent.glob(".mlflow-artifacts/**/*.*")]
    secret = re.compile(rb"sk-4f9a2c77e1|918273645|hunter2|fromTheEnvironment")
    assert len(files) > 50 and not [file for file in files if file.is_file() and secret.search(file.read_bytes())]


def test_a_rerun_names_the_secrets_that_it_needs_and_reproduces_with_them(study, tmp_path):
    run_id = runs_by_name(study)["mine seed-0 d/llama"].info.run_id
    command = ("rerun", run_id, "--tracked-adapter", "--output", tmp_path / "rerun")
    variables = {
        "ATTRIFLOW_MINE_API_KEY": SECRETS["api_key"],
        "ATTRIFLOW_MINE_LOGIN_PASSWORDS": "[918273645]",
        "ATTRIFLOW_TOP_PASSWORD": "hunter2hunter2",
    }
    assert set(re.findall(r"ATTRIFLOW_\w+", study.attriflow(*command, succeeds=False))) == set(variables)
    assert "Reproduced" in study.attriflow(*command, **variables)


def test_a_retrained_or_removed_model_is_marked_as_replaced_and_a_deleted_one_comes_back(study, tmp_path):
    study = study.copied(tmp_path / "copy")
    before = {model.model_id for model in logged_models(study)}
    study.config["models"]["llama"]["finetune"]["learning_rate"] = 0.02
    del study.config["models"]["vit"], study.config["datasets"]["photos"]
    study.run()
    runs = {run.info.run_id: name for name, run in runs_by_name(study).items()}
    states = sorted(
        (model.name, model.model_id in before, model.tags["current"], runs[model.source_run_id].startswith("(replaced"))
        for model in logged_models(study)
    )
    assert states == [
        ("d--llama--seed-0", False, "true", False),
        ("d--llama--seed-0", True, "false", True),
        ("pairs--bert_1--seed-0", True, "true", False),
        ("photos--vit--seed-0", True, "false", True),
    ]

    deleted, emptied = (model for model in logged_models(study) if model.tags["current"] == "true")
    study.tracked()[0].delete_logged_model(deleted.model_id)
    assert study.waiting() == {"tracking"}
    shutil.rmtree(study.results.parent / ".mlflow-artifacts/study/models" / emptied.model_id)
    assert study.run()[0] == {"tracking"} and not study.waiting()
    assert sorted(model.tags["current"] for model in logged_models(study)) == ["false", "false", "true", "true"]


def test_the_link_for_the_ui_leads_to_the_studys_current_runs(study):
    with closing(sqlite3.connect(study.results.parent / "mlflow.db")) as connection:
        ((number,),) = connection.execute("SELECT experiment_id FROM experiments WHERE name = 'study'")
    (line,) = store.links_to_studies(embedded_uri(study.results.parent), "http://127.0.0.1:1")
    assert f"http://127.0.0.1:1/#/experiments/{number}/runs?" in line and "tags.current" in line
