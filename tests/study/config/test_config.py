import random

import pandas as pd
import pytest
import yaml
from studies import ROOT, write_record

import attriflow
from attriflow import AttriflowError
from attriflow.declarations.metric import diagnostic, find_declaration
from attriflow.files import sha256_json
from attriflow.metrics.declared import AGREEMENT
from attriflow.study.config import reference
from attriflow.study.config.loading import load_config, merged
from attriflow.study.plan.grid import build_plan
from attriflow.study.plan.projection import describe_projection, projection
from attriflow.study.plan.rehearsal import rehearsal_plan

MANY = list(range(1, 999))
MINIMAL = {"datasets": {"d": {"source": "vader_amazon"}}, "models": {"m": {"id": "org/m", "finetune": {}}}}


@pytest.fixture
def plan(tmp_path):
    def plan(**changes):
        (tmp_path / "s.yaml").write_text(yaml.safe_dump(merged(MINIMAL, changes)))
        return build_plan(load_config(tmp_path / "s.yaml"), tmp_path)

    return plan


def changed(old, new):
    specs = {key: job.settings.spec() for key, job in old.jobs.items()}
    return {key for key, job in new.jobs.items() if job.settings.spec() != specs.get(key)} - {"aggregate", "report"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": [1]}, "unknown key 'seed'. Did you mean 'seeds'"),
        ({"models": {"m": {"finetune": {"epoch": 2}}}}, "'models.m.finetune.epoch'. Did you mean 'epochs'"),
        ({"models": {"m": {"dtype": "bfloat"}}}, "'models.m.dtype' cannot be 'bfloat'. Did you mean 'bfloat16'"),
        ({"models": {"m": {"datasets": ["dd"]}}}, "unknown 'dd'. Did you mean 'd'"),
        ({"models": {"a b": {"id": "x"}}}, "becomes a folder name"),
        ({"datasets": {"d": {"test": -1}}}, "'datasets.d.test' cannot be -1"),
        ({"datasets": {"d": {"prompt": "Review:"}}}, "exactly once"),
        ({"evaluation": {"alternatives": "standart"}}, "'standart' is not known. Write 'standard'"),
        ({"evaluation": {"alternatives": ["rank_by"]}}, "settings with lists of values"),
        ({"evaluation": {"alternatives": {"rankby": ["value"]}}}, "alternatives.rankby'. Did you mean 'rank_by'"),
        ({"evaluation": {"alternatives": {"rank_by": ["magnitud"]}}}, "Did you mean 'magnitude'"),
        ({"evaluation": {"alternatives": {"fractions": [10]}}}, "alternatives.fractions.0.0' cannot be 10"),
        ({"evaluation": {"alternatives": {"baseline": ["mean"]}}}, "It changes the explanations"),
        ({"evaluation": {"alternatives": {"k": [1]}}}, "list them all in 'evaluation.k'"),
        ({"metrics": [{"metric": "quantus", "options": {"nr_runs": 2}}]}, "at least 3"),
        ({"methods": ["omen"]}, "Unknown method 'omen'. Did you mean 'omenn'"),
        ({"methods": [{"method": "dmdintel", "variants": {"v": {"mode": 3}}}]}, "Did you mean 'modes'"),
        ({"methods": ["omenn", "omenn"]}, "'omenn' twice"),
        ({"plugins": ["absent.py"]}, "absent.py does not exist"),
        ({"models": {"m": {"finetune": {"method": "whole", "rank": 4}}}}, "'rank' belongs to LoRA"),
        ({"datasets": {"d": {"scored_classes": ["postive"]}}}, "Did you mean 'positive'"),
        ({"datasets": {"d": {"length_buckets": {"edges": [40, 15]}}}}, "must rise"),
        ({"datasets": {"d": {"references": {"r": {"kind": "open_model"}}}}}, "needs a 'model'"),
        ({"datasets": {"d": {"test": 10**11}}}, "50,000 jobs"),
        ({"display_names": {"omen": "X"}}, "Did you mean 'omenn'"),
        ({"display_names": {"omenn": "Random"}}, "two methods 'Random'"),
        ({"seeds": list(range(9000))}, "50,000 jobs"),
        ({"models": {"m": {"finetune": {"rank": MANY, "epochs": MANY, "alpha": MANY}}}}, "50,000 jobs"),
        (
            {"methods": [{"method": "dmdintel", "options": {"layer": MANY, "modes": MANY}}]},
            "50,000",
        ),
        ({"models": {"m": {"finetune": {"rank": [4, 4]}}}}, "'rank' of 'm' lists no value, or one twice"),
        ({"models": {"m": {"finetune": {"rank": []}}}}, "'rank' of 'm' lists no value"),
        ({"models": {"m": {"finetune": {"rank": [4, 0]}}}}, "finetune.rank' cannot be 0"),
        ({"methods": [{"method": "lime", "options": {"budgt": [1, 2]}}]}, "Did you mean 'budget'"),
    ],
)
def test_a_wrong_config_is_refused_with_the_key_and_the_nearest_name(plan, changes, message):
    with pytest.raises(AttriflowError, match=message):
        plan(**changes)


def test_alternatives_rerun_only_the_evaluations_and_those_that_do_not_apply_are_listed(plan):
    asked = {"rank_by": "magnitude", "fractions": [0.3, [0.1, 0.2, 0.5]], "patch": [8], "drop_stop_words": [False]}
    before, after = plan(), plan(evaluation={"alternatives": asked})
    (key,) = changed(before, after)
    assert [one.name for one in after.jobs[key].settings.alternatives] == ["rank_by: magnitude", "fractions: [0.3]"]
    assert [row.reason for row in after.skipped] == [
        "The alternative 'drop_stop_words: false' does not apply, since no metric of this data set has that choice.",
        "The alternative 'patch: 8' does not apply, since it is not for text data.",
    ]


def test_a_repeated_key_is_refused_with_its_line(tmp_path):
    (tmp_path / "s.yaml").write_text("seeds: [0]\nseeds: [1]\n")
    with pytest.raises(AttriflowError, match="line 2: the key 'seeds' appears twice"):
        load_config(tmp_path / "s.yaml")


def test_a_sweep_has_a_run_for_each_value_and_a_new_value_touches_only_its_own(plan):
    def swept(ranks, **more):
        methods = [{"method": "lime", "options": {"budget": [20, 40]}}]
        return plan(models={"m": {"finetune": {"rank": ranks, "target_modules": ["q", "v"]} | more}}, methods=methods)

    base = swept([4, 8])
    trained = {job.at.model: job.settings.finetune for job in base.select("finetune")}
    assert {name: (own.rank, own.target_modules) for name, own in trained.items()} == {
        "m.rank-4": (4, ["q", "v"]),
        "m.rank-8": (8, ["q", "v"]),
    }
    assert base.select("explain", method="lime.budget-40")[0].settings.options["budget"] == 40
    assert all("m.rank-2" in key for key in changed(base, swept([2, 4, 8])))
    assert base.jobs["aggregate"].settings.spec() != swept([8, 4]).jobs["aggregate"].settings.spec()
    for modules in ([["q"], ["q", "v"]], {"sweep": [["q"], ["q", "v"]]}):
        assert len(swept([4, 8], target_modules=modules).select("finetune")) == 4


def test_a_change_touches_only_the_jobs_that_it_affects(plan):
    base = plan()
    assert {job.at.method for job in base.select("explain")} >= {"random", "word_length"}
    assert all("seed-1" in key or key.startswith("synthetic") for key in changed(base, plan(seeds=[0, 1])))
    assert changed(base, plan(datasets={"d": {"test": 7}})) == {"data/d/test"}
    assert changed(base, plan(evaluation={"k": [2]})) == {"runs/d/m/seed-0/evaluate/faithfulness/built-in/0"}
    assert changed(base, plan(threads=4, device="cpu")) == set()


def test_a_study_from_a_newer_release_is_not_touched(plan):
    saved = plan()
    saved.save()
    file = saved.root / "study.json"
    file.write_text(file.read_text().replace('"format_version": 2', '"format_version": 99'))
    with pytest.raises(AttriflowError, match="newer attriflow"):
        plan()


@pytest.mark.parametrize("path", sorted((ROOT / "config").rglob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_configs_are_valid(path):
    assert build_plan(load_config(path)).select("evaluate")


def test_the_schema_and_the_reference_match_the_config_model():
    assert (ROOT / "config/README.md").read_text() == reference.readme(), "run `make reference`"
    assert (ROOT / "workflow/schemas/config.schema.json").read_text() == reference.schema(), "run `make reference`"


def test_what_format_1_downloaded_trained_or_paid_for_keeps_its_key(tmp_path):
    """The digest was taken at commit 8cd7625. If it moves, an upgrade retrains every stored study."""
    (tmp_path / "s.yaml").write_text(
        """
datasets:
  d: {source: imdb, references: {g: {kind: gpt, model: gpt-4.1, endpoint: "http://127.0.0.1:1/v1"}}}
  b: {source: funnybirds}
models: {m: {id: org/m, datasets: [d], finetune: {epochs: 2}}, v: {id: org/v, datasets: [b], finetune: {}}}
"""
    )
    jobs = build_plan(load_config(tmp_path / "s.yaml"), tmp_path).jobs.values()
    costly = ("download_data", "download_model", "prepare", "finetune", "label")
    # Splits are drawn again, which retrains nothing where they come out the same. Stored replies are read again.
    for job in (job for job in jobs if job.stage in ("prepare", "label")):
        assert job.settings.version > 1
        job.settings.version = 1
    assert (
        sha256_json({job.key: [job.settings.spec(), job.needs] for job in jobs if job.stage in costly})[:16]
        == "9d2d841256405afe"
    )


@pytest.mark.parametrize(
    ("model", "dataset"),
    [
        ({"layers": 2}, {}),
        ({"finetune": {"method": "whole"}}, {}),
        ({"finetune": {"dropout": 0.1}}, {}),
        ({"finetune": {"target_modules": ["q"]}}, {}),
        ({}, {"system": "Be brief."}),
        ({}, {"epochs": 2}),
    ],
)
def test_a_training_setting_retrains_and_downloads_nothing(plan, model, dataset):
    touched = changed(plan(), plan(models={"m": model}, datasets={"d": dataset}))
    assert "runs/d/m/seed-0/model" in touched and all(key.startswith("runs/") for key in touched)


def test_rankings_that_were_bought_from_an_earlier_default_model_keep_it(plan, tmp_path):
    def model(**reference):
        references = {"g": {"kind": "gpt", "endpoint": "http://127.0.0.1:1/v1", **reference}}
        return plan(datasets={"d": {"references": references}}).jobs["labelling/d/g"].settings.spec()["model"]

    assert model() != "gpt-4.1"
    write_record(tmp_path / "s/labelling/d/g", spec={"model": "gpt-4.1"}, outputs={"rankings.json": ""})
    assert (model(), model(model="other")) == ("gpt-4.1", "other")


def test_a_manual_download_is_left_out_until_it_is_there(plan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    without = plan(datasets={"news": {"source": "fakeddit"}})
    assert "data/fakeddit" in without.left_out["news"] and not without.select(dataset="news")
    (tmp_path / "data/fakeddit").mkdir(parents=True)
    joined = plan(datasets={"news": {"source": "fakeddit"}})
    assert not joined.left_out and {key for key in changed(without, joined) if "/news/" not in key} == set()


def test_the_projection_scales_computing_and_not_loading(plan, tmp_path):
    plan(
        seeds=[4, 5],
        datasets={"d": {"train": 960, "validation": 60, "test": 900}},
        models={"m": {"finetune": {"epochs": 2}}},
    )
    study = load_config(tmp_path / "s.yaml")
    small, noise = rehearsal_plan(study, tmp_path), random.Random(0).randbytes(500_000)
    for job in small.upstream("report"):
        record = {"seconds": 3600 + 3600, "compute_seconds": 3600, "peak_memory_mb": 2048}
        record |= {"training_seconds": 1800} if job.stage == "finetune" else {}
        name = {"explain": "maps.parquet", "finetune": "weights"}.get(job.stage)
        record["outputs"] = {name: ""} if name else {}
        write_record(small.root / job.key, **record, drawable=600 if "test" in job.key else 5000)
        if name:
            pd.DataFrame({"scores": [noise[:60_000]], "picture": [noise]}).to_parquet(small.root / job.key / name)
    table = projection(small, build_plan(study, tmp_path)).set_index("stage")
    # 48 examples become 1,920 and 6 become 60. The 600 test texts fill 2.4 of the four shards, for three methods.
    assert table.loc["finetune", "gpu_hours"] == pytest.approx(2 * (1 + 0.5 * 40 + 0.5 * 10))
    assert table.loc["explain", "gpu_hours"] == pytest.approx(2 * 3 * (4 + 600 / 6))
    # Five methods with the controls. A shard's pictures do not grow with its examples, and neither do weights.
    assert table.loc["explain", "disk_gb"] * 2**30 == pytest.approx(2 * 5 * (4 * 500_000 + 600 * 10_000), rel=0.01)
    assert table.loc["finetune", "disk_gb"] * 2**30 == pytest.approx(2 * 560_000, rel=0.01)
    assert table.loc["prepare", "peak_memory_gb"] == 2 and table["gpu_hours"].isna()["prepare"]
    assert "Warning" not in describe_projection(table, small)
    write_record(small.root / "data/d/test", drawable=9)
    assert "will flag d. A verdict needs 10 examples, not 9" in describe_projection(table, small)


@pytest.mark.parametrize("path", sorted((ROOT / "config").rglob("*.yaml")), ids=lambda path: path.stem)
def test_a_job_that_reads_its_settings_finds_the_spec_that_was_planned(path):
    """Otherwise its result would never count as current."""
    for job in build_plan(load_config(path)).jobs.values():
        assert type(job.settings).model_validate_json(job.settings.model_dump_json()).spec() == job.settings.spec()


@pytest.mark.parametrize("name", ["comprehensiveness", "seconds", "accuracy_drop_at_3", "faithfulness"])
def test_a_metric_cannot_take_a_built_in_ones_name(name):
    with pytest.raises(AttriflowError, match=f"'{name}' is a built-in metric"):
        attriflow.register_metric(name)(lambda clf, example, explanation, *, rng: 0.0)


@pytest.mark.parametrize(
    ("kind", "name", "other"), [("method", "lime", "omenn"), ("metric", "faithfulness", "agreement")]
)
def test_an_entry_point_with_a_built_in_name_is_refused_only_by_a_study_that_uses_it(
    plan, tmp_path, monkeypatch, kind, name, other
):
    (tmp_path / "extra-1.dist-info").mkdir()
    (tmp_path / "extra-1.dist-info/METADATA").write_text("Name: extra\nVersion: 1\n")
    (tmp_path / "extra-1.dist-info/entry_points.txt").write_text(f"[attriflow.{kind}s]\n{name} = extra_module\n")
    monkeypatch.syspath_prepend(tmp_path)
    plan(**{f"{kind}s": [other]})
    for entry in (name, {kind: name, "name": "renamed"}):
        with pytest.raises(AttriflowError, match=f"s.yaml: The package 'extra' offers a {kind} '{name}', which is"):
            plan(**{f"{kind}s": [entry]})


def test_a_name_belongs_to_the_metric_that_it_matches_most_closely():
    plugin = diagnostic("rbo", "mine", "")
    assert find_declaration("rbo/gpt", [plugin, *AGREEMENT]).label_of("rbo/gpt") == "RBO, gpt"
    assert find_declaration("rbo/gpt/strict", AGREEMENT).label_of("rbo/gpt/strict") == "RBO, gpt, strict"
    assert find_declaration("rbo", [*AGREEMENT, plugin]) is plugin
