"""One study with every stage: the DMDIntel paper's model families, images, and the tutorial's plug-ins."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import tiny
from studies import Study, doc_example

import attriflow

HOSTILE = "=x <script>alert(1)</script> 5%_$a$"


@pytest.fixture(scope="module")
def study(tmp_path_factory, models):
    folder = tmp_path_factory.mktemp("whole") / "a folder's name"
    folder.mkdir()
    (folder / "plugin.py").write_text(doc_example("docs/tutorial.md", "python", "register_method"))
    (folder / "metric.py").write_text(doc_example("docs/extending.md", "python", "register_metric"))
    paper = {"gradient_checkpointing": True, "accumulation": 2, "batch_size": 8, "learning_rate": 0.01}
    labels = [HOSTILE, "positive"]
    study = Study.small(
        folder,
        models,
        datasets={
            "d": {
                "labels": labels,
                "label_values": tiny.LABELS,
                "references": {"nb": {"kind": "naive_bayes"}, "gpt": {"kind": "gpt"}},
            },
            "birds": {"source": "funnybirds", "path": str(tiny.funnybirds_tree(folder / "birds", 3))},
        },
        plugins=["plugin.py", "metric.py"],
        methods=[
            "omenn",
            {"method": "dmdintel", "variants": {"no_debias": {"debias": False}, "high": {"threshold": 0.9}}},
            {"name": "rollout_again", "method": "rollout", "datasets": ["birds"]},
        ],
        metrics=["agreement", "faithfulness", "funnybirds"],
    )
    study.config["datasets"]["e"] = study.config["datasets"]["d"] | {
        "references": {},
        "columns": {},
        "path": "hostile.csv",
    }
    pd.read_csv(folder / "data.csv").assign(text=lambda rows: rows["text"] + " <script>").to_csv(folder / "hostile.csv")
    study.config["methods"] += [{"method": name, "datasets": ["e"]} for name in ("gradient_size", "slalom_eff")]
    study.config["metrics"] += [{"metric": name, "datasets": ["e"]} for name in ("top_word_drop", "removal_error")]
    study.config["models"] = {
        **{
            family: {
                "id": str(tiny.text_folder(models, family)),
                "datasets": ["d"],
                "dtype": "bfloat16",
                "finetune": paper,
            }
            for family in ("llama", "qwen3", "mistral")
        },
        "bert": {"id": str(tiny.text_folder(models, "bert")), "datasets": ["e"]},
        "resnet": {"id": str(tiny.image_folder(models, "resnet")), "datasets": ["birds"], "finetune": {"epochs": 2}},
    }
    study.starts_python = True
    study.output = study.run()[1]
    study.starts_python = False
    return study


def test_the_result_files_have_the_fixed_columns_and_agree(study):
    metrics, summary = pd.read_parquet(study.results / "metrics.parquet"), pd.read_csv(study.results / "summary.csv")
    assert " ".join(metrics) == "dataset model seed method variant example_id label predicted metric value"
    assert (
        " ".join(summary)
        == "dataset model method variant class metric mean ci_low ci_high seed_sd n_examples n_seeds n_undefined"
        " n_as_random n_clusters holds_for"
    )
    key = ["dataset", "model", "method", "variant", "metric"]
    means = summary[summary["class"] == "all"].set_index(key)["mean"].sort_index()
    np.testing.assert_allclose(means, metrics.groupby(key)["value"].mean().sort_index(), atol=1e-12)
    assert {"recall_at_3/rationale", "spearman/nb", "funnybirds/mx", "top_word_drop", "removal_error"} <= set(
        metrics["metric"]
    )
    assert metrics.query("method == 'dmdintel'").groupby("model")["variant"].nunique().to_dict() == dict.fromkeys(
        ("llama", "mistral", "qwen3"), 7
    )
    assert set(pd.read_csv(study.results / "claims.csv").query("claim_id == 'omenn-complete'")["verdict"]) == {
        "supported"
    }


def test_what_cannot_work_is_skipped_with_its_reason(study):
    skipped = pd.read_csv(study.results / "skipped.csv").set_index(["model", "method"])["reason"]
    assert "need a decoder" in skipped["bert", "dmdintel"] and "self-attention" in skipped["resnet", "rollout_again"]


def test_the_terminal_ends_with_the_ranking_and_where_to_look(study):
    assert re.search(
        r"d: comprehensiveness.*llama: .*Report: results/study/report.html\nMLflow: .* ui\n", study.output, re.DOTALL
    )
    assert "No rankings yet" in study.output and (study.results / "labelling/d/gpt/requests.jsonl").exists()


def test_users_text_stays_text_and_the_plug_in_stands_beside_the_rest(study):
    page = study.pages()
    assert "<script" not in page and "&lt;script&gt;" in page and "<td>gradient_size</td>" in page
    assert f",'{HOSTILE}," in (study.results / "summary.csv").read_text()
    assert (
        r"=x \textless{}script\textgreater{}alert(1)\textless{}/script\textgreater{} 5\%\_\$a\$"
        in (study.results / "tables/d--comprehensiveness.tex").read_text()
    )
    assert len(doc_example("docs/tutorial.md", "python", "register_method").splitlines()) <= 25


def test_the_stored_adapter_gives_the_stored_explanations(study):
    run = study.results / "runs/d/qwen3/seed-0"
    stored = pd.read_parquet(run / "explain/omenn/0/attributions.parquet").iloc[0]
    clf = attriflow.load_text_classifier(run / "model/adapter", dtype="bfloat16", device="cpu")
    np.testing.assert_allclose(
        attriflow.explain(clf, [" ".join(stored["words"])])[0].scores, stored["scores"], atol=1e-4
    )


def test_mlflow_mirrors_the_files_and_tracking_twice_adds_nothing(study):
    client, runs = study.tracked()
    (parent,) = (run for run in runs if run.info.run_name == "d/llama/seed-0")
    children = {r.data.params["method"]: r for r in runs if r.data.tags.get("mlflow.parentRunId") == parent.info.run_id}
    assert parent.data.params["seed"] == "0" and set(children) == {"omenn", "dmdintel", "random", "word_length"}
    expected = (
        study.metrics().query("model == 'llama' and method == 'omenn' and metric == 'sufficiency'")["value"].mean()
    )
    assert children["omenn"].data.metrics["sufficiency"] == pytest.approx(expected)
    losses = json.loads((study.results / "runs/d/llama/seed-0/model/training.json").read_text())["losses"]
    assert len(parent.inputs.dataset_inputs) == 3 and {run.info.status for run in runs} == {"FINISHED"}
    assert client.list_artifacts(parent.info.run_id, "jobs/runs/d/llama/seed-0/model/adapter")
    client.delete_tag(parent.info.run_id, "attriflow.synced")  # As if a sync had been killed.
    client.set_tag(parent.info.run_id, "current", "false")
    assert study.run()[0] == {"tracking"}
    assert len(study.tracked()[1]) == len(runs)
    assert [point.value for point in client.get_metric_history(parent.info.run_id, "loss")] == losses


def test_image_maps_take_room_once_and_still_add_up(study):
    key = "runs/birds/resnet/seed-0/explain/omenn/0/attributions.parquet"
    (tracked,) = study.results.parent.glob(f".mlflow-artifacts/study/*/artifacts/jobs/{key}")
    assert tracked.samefile(study.results / key) and not tracked.stat().st_mode & 0o222
    maps = pd.read_parquet(tracked)
    np.testing.assert_allclose(maps["scores"].map(np.sum) + maps["rest"], maps["output"], atol=1e-4)


def test_a_second_run_does_nothing_and_an_edited_plug_in_reruns_only_its_jobs(study):
    assert study.run()[0] == set()
    original = (study.folder / "plugin.py").read_text()
    (study.folder / "plugin.py").write_text(original + "EDITED = True\n")
    waiting, in_dry_run, checked = study.waiting(), study.dry_run(), study.attriflow("check", "study.yaml")
    (study.folder / "plugin.py").write_text(original)
    # Other tests ask only the planner, so this one shows that Snakemake and `check` agree with it.
    assert in_dry_run == waiting and f"; {len(waiting)} are still to run" in checked
    planned = waiting - {"aggregate", "report", "tracking"}
    assert len(planned) == 4 and all("gradient_size" in key for key in planned)


def test_a_claim_says_how_many_examples_our_figures_rest_on(study):
    assert re.search(r"Source: [^<]* Our figures for [^<]* rest on \d+ examples\.", study.pages())


def test_the_report_opens_without_errors_or_requests(study, browser, tmp_path):
    def console(path):
        browser.open(path)
        assert "All tables and figures" in browser.value("document.documentElement.outerHTML")
        return browser.seen("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")

    # The page's content policy turns any request into a console error, as the planted one shows.
    assert console(study.results / "report.html") == console(study.results / "details.html") == []
    page = (study.results / "report.html").read_text().replace("</body>", '<img src="absent.png"></body>')
    (tmp_path / "planted.html").write_text(page)
    assert "absent.png" in console(tmp_path / "planted.html")[0]["entry"]["text"]
