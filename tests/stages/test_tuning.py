"""Choosing a method's options on validation examples. The jobs run in this process, one after another."""

import io
import json
import shutil
from dataclasses import replace
from importlib import import_module
from typing import get_type_hints

import pandas as pd
import pytest
import tiny
from studies import Study

from attriflow.analysis.tables import Table
from attriflow.cache.finished import FinishedJob
from attriflow.cache.freshness import Freshness, assess
from attriflow.errors import AttriflowError
from attriflow.methods.registry import METHODS
from attriflow.run.execution import run_stage
from attriflow.study.config.loading import load_config
from attriflow.study.plan.grid import build_plan
from attriflow.study.plan.preflight import missing_access

PLUGIN = f"""
import numpy as np
import attriflow

@attriflow.register_method("planted")
def planted(clf, example, *, rng, style="best"):
    print("explained:", example.text)
    telling = np.array([word in {[*tiny.GOOD, *tiny.BAD]} for word in example.words], float)
    if style == "fails" or (style == "flaky" and int(example.id[1:]) % 3):
        return np.full(len(telling), np.nan)
    return {{"worst": -telling, "blank": 0 * telling, "noisy": 0.3 * telling}}.get(style, telling) + (
        0 if style == "blank" else rng.random(len(telling)) * 0.9
    )
"""
RUN = "runs/d/llama/seed-0"


@pytest.fixture
def study(tmp_path, models, monkeypatch):
    """A study of a model that answers by one telling word, and of a plug-in whose `style` decides if it finds it."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plugin.py").write_text(PLUGIN)
    study = Study.small(tmp_path, models, plugins=["plugin.py"], calibration_texts=9)
    study.config["models"]["llama"] = {"id": str(tiny.planted_folder(tmp_path))}
    return study


def planned(study, **changes):
    study.config |= changes
    study.command()
    return build_plan(load_config(study.folder / "study.yaml"))


def computed(plan, key):
    """Run this job and those that it needs, unless their folders exist."""
    plan.root.mkdir(parents=True, exist_ok=True)
    for job in plan.upstream(key):
        if not (plan.root / job.key).exists():
            stage = import_module(f"attriflow.stages.{job.settings.stage_module()}")
            inputs = {
                name: [FinishedJob.checked(plan.root, plan.root / needed) for needed in job.needed_as(name)]
                for name in get_type_hints(get_type_hints(stage.run)["inputs"])
            }
            run_stage(stage, job.settings, inputs, plan.root, job.key, 1, io.StringIO())
    return FinishedJob.checked(plan.root, plan.root / key)


def tuned(study, method, tune, **changes):
    plan = planned(study, methods=[{"method": method, "tune": tune}], **changes)
    return computed(plan, f"{RUN}/calibrate/{method}").read("calibration.json")


def with_splits(study, *splits):
    rows = pd.DataFrame(tiny.reviews(18))
    rows.assign(split=[splits[row * len(splits) // len(rows)] for row in rows.index]).to_csv("data.csv", index=False)
    study.config["datasets"]["d"]["test"] = None


@pytest.mark.parametrize(
    ("lead", "metric"), [(None, "comprehensiveness"), ("sufficiency", "sufficiency"), ("rbo", "rbo/rationale")]
)
def test_the_planted_best_value_is_chosen_without_a_test_example(study, capsys, lead, metric):
    methods = [{"method": "planted", "tune": {"style": ["worst", "flaky", "blank", "fails", "best", "noisy"]}}]
    plan = planned(study, methods=methods, metrics=["faithfulness", "agreement"], evaluation={"lead": lead})
    validation = [record.text for record in computed(plan, "data/d/validation").examples(0, 9)]
    test = [record.text for record in computed(plan, "data/d/test").examples()]
    shutil.rmtree(plan.root / "data/d/test/examples")

    calibration = computed(plan, f"{RUN}/calibrate/planted").read("calibration.json")
    assert calibration["options"] == {"style": "best"} and calibration["metric"] == metric
    explained = {line.partition("explained: ")[2] for line in capsys.readouterr().out.splitlines()} - {""}
    assert explained == set(validation) and explained.isdisjoint(test)
    trials = {trial["options"]["style"]: trial for trial in calibration["trials"]}
    # Where it does not fail, "flaky" is as good as "best", and it comes first.
    assert 0 < trials["flaky"]["n_as_random"] < trials["flaky"]["n_examples"] == trials["best"]["n_examples"]
    assert trials["blank"]["value"] is None and trials["fails"]["value"] is None


def test_a_candidate_that_cannot_run_is_named_and_rounding_does_not_choose(study, monkeypatch):
    mean, noise = Table.mean, iter(range(100))
    monkeypatch.setattr(Table, "mean", lambda *table: replace(mean(*table), mean=0.5 + 1e-9 * next(noise)))
    plan = planned(study, methods=[{"method": "attention", "tune": {"layer": [7, 0, 1]}}])
    job = computed(plan, f"{RUN}/calibrate/attention")
    assert job.read("calibration.json")["options"] == {"layer": 0}
    assert job.provenance.warnings == [
        "Tuning leaves out (layer=7). The layer 7 is asked for, but the model has 2 layers."
    ]


def test_a_candidate_gets_the_value_that_it_would_get_on_a_test_split(study):
    evaluation = {"fractions": [0.3], "rank_by": "magnitude", "replacement": "so"}
    with_splits(study, "validation", "test")
    trials = tuned(study, "planted", {"style": ["worst", "noisy"]}, evaluation=evaluation, seeds=[0])["trials"]

    with_splits(study, "test", "validation")
    plan = planned(study, name="swapped", methods=[{"method": "planted", "options": {"style": "noisy"}}])
    values = pd.read_parquet(computed(plan, f"{RUN}/evaluate/faithfulness/plugin-planted/0").folder / "values.parquet")
    assert trials[1]["value"] == pytest.approx(values.query("metric == 'comprehensiveness'")["value"].mean(), abs=1e-6)


def test_generated_answers_and_pictures_are_tuned_without_changing_their_test_examples(study, models):
    for number in range(8):
        (folder := study.folder / "pictures" / f"LABEL_{number % 3}").mkdir(parents=True, exist_ok=True)
        tiny.picture(number).save(folder / f"{number}.png")
    generate = {"path": "data.csv", "task": "generate", "prompt": "{text}", "max_new_tokens": 2, "test": 4}
    pictures = {"source": "image_folder", "path": "pictures", "test": 5}
    for name, dataset, model, metric in (
        ("text", generate, tiny.text_folder(models, "llama"), "log_probability_drop_at_1"),
        ("image", pictures, tiny.image_folder(models, "vit"), "patch_deletion"),
    ):
        config = {"datasets": {"d": dataset}, "models": {"llama": {"id": str(model)}}, "calibration_texts": 3}
        config["metrics"] = ["top_k_drop", "patch_deletion"]
        untuned = planned(study, name=f"{name}-untuned", methods=["rollout"], **config)
        plan = planned(study, name=name, methods=[{"method": "rollout", "tune": {"start_layer": [0, 1]}}])
        calibration = computed(plan, f"{RUN}/calibrate/rollout").read("calibration.json")
        best = max(calibration["trials"], key=lambda trial: trial["value"])
        assert (calibration["metric"], calibration["options"], best["n_examples"]) == (metric, best["options"], 3)
        assert computed(plan, f"{RUN}/explain/rollout/0").read("notes.json")["variants"]["main"] == best["options"]
        test, validation = (computed(plan, f"data/d/{split}") for split in ("test", "validation"))
        assert test.digest == computed(untuned, "data/d/test").digest
        assert {record.id for record in test.examples()}.isdisjoint(record.id for record in validation.examples())


def test_no_copy_and_no_group_of_a_test_example_is_tuned_on(study):
    rows = pd.DataFrame(tiny.reviews(40)).assign(author=[f"a{row // 2}" for row in range(40)])
    copies = rows.assign(id="copy" + rows["id"], text=rows["text"] + "!", author="other" + rows["author"])
    pd.concat([rows, copies]).to_csv("data.csv", index=False)
    study.config["datasets"]["d"]["columns"]["group"] = "author"
    plan = planned(study, methods=[{"method": "planted", "tune": {"style": ["best"]}}])
    table = pd.read_csv("data.csv", index_col="id").eval("text = text.str.rstrip('!')")
    test, validation = (
        table.loc[[record.id for record in computed(plan, f"data/d/{split}").examples()]]
        for split in ("test", "validation")
    )
    assert len(validation) > 40
    assert all(set(test[column]).isdisjoint(validation[column]) for column in ("text", "author"))


def test_tuning_runs_again_when_what_it_depends_on_changes(study):
    tuned(study, "planted", {"style": ["worst", "best"]}, metrics=["faithfulness", "agreement"])

    def is_current(**changes):
        before = json.loads(json.dumps(study.config))
        state = assess(planned(study, **changes))
        study.config = before
        return not state.must_run(f"{RUN}/calibrate/planted")

    assert is_current() and is_current(evaluation={"rbo_p": 0.5})
    assert not is_current(evaluation={"lead": "sufficiency"}) and not is_current(evaluation={"fractions": [0.4]})
    assert not is_current(methods=[{"method": "planted", "tune": {"style": ["worst", "best", "noisy"]}}])
    (study.folder / "plugin.py").write_text(PLUGIN.replace("0.9", "0.8"))
    assert not is_current()


def test_other_rationales_of_the_validation_examples_are_tuned_on_again(study):
    with_splits(study, "validation", "test")
    tuned(study, "planted", {"style": ["worst", "best"]}, metrics=["agreement"])
    rows = pd.read_csv("data.csv")
    rows.loc[rows["split"] == "validation", "why"] = rows["text"].str.split().str[0]
    rows.to_csv("data.csv", index=False)
    plan = planned(study)
    shutil.rmtree(plan.root / "data")
    computed(plan, "data/d/validation")
    assert assess(plan).must_run(f"{RUN}/calibrate/planted")


def test_dmdintel_tries_its_four_variants_unless_the_config_names_their_options(study):
    def candidates(**entry):
        plan = planned(study, methods=[{"method": "dmdintel", **entry}], metrics=["agreement"])
        tuning = plan.jobs[f"{RUN}/calibrate/dmdintel"].settings.tuning
        return tuning and (tuning.family, tuning.candidates)

    variants = list(METHODS.get("dmdintel").load().VARIANTS.values())
    assert candidates() == ("faithfulness", variants)
    assert candidates(options={"delay": 2}) is None
    assert candidates(tune={"delay": [2, 3]}) == ("agreement", [{"delay": 2}, {"delay": 3}])
    assert candidates(tune={"modes": [3]}) == ("agreement", [variant | {"modes": 3} for variant in variants])


def test_a_tuned_method_that_cannot_explain_the_model_is_skipped(study, models):
    encoder = {"llama": {"id": str(tiny.text_folder(models, "bert", head=True))}}
    entry = {"method": "dmdintel", "tune": {"modes": [2, 3]}, "variants": {"strict": {"threshold": 0.1}}}
    plan = planned(study, methods=[entry], models=encoder)
    assert computed(plan, f"{RUN}/explain/dmdintel/0").read("notes.json")["skipped"]


@pytest.mark.parametrize("splits", [("test",), ()])
def test_tuning_without_validation_data_is_refused_before_any_job(study, splits):
    if splits:
        with_splits(study, *splits)
    study.config["datasets"]["d"]["test"] = None
    plan = planned(study, methods=[{"method": "planted", "tune": {"style": ["best"]}}])
    (problem,) = missing_access(plan, Freshness(), list(plan.jobs.values()))
    assert "needs validation examples of 'd'" in problem and ("lower 'test'" in problem) == (not splits)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"methods": [{"method": "lime", "tune": {"budget": []}}]}, "lists no value"),
        ({"methods": [{"method": "lime", "tune": {"budget": [5, 5]}}]}, "one twice"),
        ({"methods": [{"method": "lime", "tune": {"budget": [5, -1]}}]}, "'budget' cannot be -1"),
        ({"methods": [{"method": "lime", "tune": {"budget": [5]}, "options": {"budget": 6}}]}, "in both"),
        ({"methods": [{"method": "planted", "tune": {"stile": ["best"]}}]}, "unknown key 'stile'"),
        ({"methods": [{"method": "random", "tune": {"a": [1]}}]}, "is a control"),
        ({"metrics": ["randomisation"]}, "no metric ranks"),
        ({"datasets": {"d": {"source": "squad"}}}, "no validation examples"),
        (
            {"datasets": {"d": {"source": "imdb", "references": {"v": {"kind": "lexicon"}}}}, "metrics": ["agreement"]},
            "needs the reference 'v'",
        ),
    ],
)
def test_what_cannot_be_tuned_is_refused(study, changes, message):
    with pytest.raises(AttriflowError, match=message):
        planned(study, **{"methods": [{"method": "lime", "tune": {"budget": [5, 9]}}]} | changes)
