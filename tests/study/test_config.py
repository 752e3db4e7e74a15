import shutil

import pytest
import yaml

from attriflow import AttriflowError
from attriflow.study import fingerprints, reference
from attriflow.study.grid import build_plan
from attriflow.study.jobs import Plan
from attriflow.study.loading import load_study, merged
from attriflow.study.workflow import workflow_folder

ROOT = workflow_folder()
MINIMAL = {"datasets": {"d": {"source": "vader_amazon"}}, "models": {"m": {"id": "org/m", "finetune": {}}}}


@pytest.fixture
def plan(tmp_path):
    def plan(**changes):
        (tmp_path / "s.yaml").write_text(yaml.safe_dump(merged(MINIMAL, changes)))
        return build_plan(load_study(tmp_path / "s.yaml"), tmp_path)

    return plan


def changed(old, new):
    return {key for key, job in new.jobs.items() if key not in old.jobs or job.spec != old.jobs[key].spec} - {"report"}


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
        ({"methods": ["omen"]}, "Unknown method 'omen'. Did you mean 'omenn'"),
        ({"methods": [{"method": "dmdintel", "variants": {"v": {"mode": 3}}}]}, "Did you mean 'modes'"),
        ({"methods": ["omenn", "omenn"]}, "'omenn' twice"),
        ({"plugins": ["absent.py"]}, "absent.py does not exist"),
        ({"seeds": list(range(9000))}, "50,000 jobs"),
    ],
)
def test_a_wrong_config_is_refused_with_the_key_and_the_nearest_name(plan, changes, message):
    with pytest.raises(AttriflowError, match=message):
        plan(**changes)


def test_a_repeated_key_is_refused_with_its_line(tmp_path):
    (tmp_path / "s.yaml").write_text("seeds: [0]\nseeds: [1]\n")
    with pytest.raises(AttriflowError, match="line 2: the key 'seeds' appears twice"):
        load_study(tmp_path / "s.yaml")


def test_a_change_touches_only_the_jobs_that_it_affects(plan):
    base = plan()
    assert {job.at["method"] for job in base.select("explain")} >= {"random", "word_length"}
    assert all("seed-1" in key or key.startswith("synthetic") for key in changed(base, plan(seeds=[0, 1])))
    assert changed(base, plan(datasets={"d": {"test": 7}})) == {"data/d/test"}
    assert changed(base, plan(evaluation={"k": [2]})) == {"runs/d/m/seed-0/evaluate/faithfulness/built-in/0"}
    assert changed(base, plan(threads=4, device="cpu")) == set()


@pytest.mark.parametrize(
    ("file", "methods"),
    [
        ("methods/baselines/occlusion.py", {"occlusion"}),
        ("methods/omenn/rules_shape.py", {"omenn"}),
        ("methods/dmdintel/modes.py", {"dmdintel"}),
        ("methods/dmdintel/states.py", {"dmdintel", "pca"}),
        ("methods/registry.py", set()),
        ("models/training.py", set()),
    ],
)
def test_editing_a_file_reruns_the_methods_that_run_it(plan, tmp_path, monkeypatch, file, methods):
    def fresh():
        fingerprints._source.cache_clear()
        fingerprints.code_hash.cache_clear()
        return plan(methods=["omenn", "dmdintel", "pca", "occlusion"])

    before = fresh()
    with monkeypatch.context() as patch:
        patch.setattr(fingerprints, "PACKAGE", shutil.copytree(fingerprints.PACKAGE, tmp_path / "package"))
        with (tmp_path / "package" / file).open("a") as stream:
            stream.write("# edited\n")
        after = fresh()
    fresh()
    assert {after.jobs[key].at.get("method") for key in changed(before, after)} == methods


def test_a_study_from_a_newer_release_is_not_touched(plan):
    saved = plan()
    saved.save()
    assert Plan.load(saved.root).jobs.keys() == saved.jobs.keys()
    file = saved.root / "study.json"
    file.write_text(file.read_text().replace('"format_version": 1', '"format_version": 99'))
    with pytest.raises(AttriflowError, match="newer attriflow"):
        Plan.load(saved.root)


@pytest.mark.parametrize("path", sorted((ROOT / "config").rglob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_configs_are_valid(path):
    assert build_plan(load_study(path)).select("evaluate")


def test_the_schema_and_the_reference_match_the_config_model():
    assert (ROOT / "config/README.md").read_text() == reference.readme(), "run `make reference`"
    assert (ROOT / "workflow/schemas/config.schema.json").read_text() == reference.schema(), "run `make reference`"
