"""Checkpoints that were trained elsewhere as the seeds of one model, each with a method tuned for it."""

import json
import shutil
import zipfile
from types import SimpleNamespace

import huggingface_hub
import pytest
import tiny
import yaml
from studies import Study

import attriflow
from attriflow.cache.file_hashes import FileHashes
from attriflow.cache.finished import FinishedJobs
from attriflow.cache.freshness import Freshness
from attriflow.cache.provenance import Coordinates
from attriflow.errors import AttriflowError
from attriflow.study.config.loading import load_config
from attriflow.study.plan.checkpoints import refuse_equal_outputs, unfit_checkpoints
from attriflow.study.plan.grid import build_plan
from attriflow.study.plan.preflight import missing_access, missing_files
from attriflow.study.plan.projection import _rehearsed_key
from attriflow.study.plan.rehearsal import rehearsal_plan


@pytest.fixture
def study(tmp_path, models):
    """A study whose checkpoints lie outside its project, with the seed in the middle of their paths."""
    for seed in (3, 1, 2):
        shutil.copytree(tiny.text_folder(models, "llama", seed=seed), tmp_path / f"run-{seed}" / "best")
    (tmp_path / "project").mkdir()
    study = Study.small(tmp_path / "project", models, seeds=[3, 1, 2])
    study.config["models"] = {"mine": {"id": "../run-{seed}/best"}}
    return study


def loaded(study):
    study.command()
    return load_config(study.folder / "study.yaml")


def problems(study):
    plan = build_plan(loaded(study), study.folder / "results")
    return "\n".join(missing_files(plan) + missing_access(plan, Freshness(), list(plan.jobs.values())))


def test_each_checkpoint_is_a_seed_with_its_own_tuning_which_reruns_and_exports(study):
    study.config["methods"] = [{"method": "attention", "tune": {"layer": [0, 1, 2, 3]}}]
    study.config["evaluation"] = {"lead": "sufficiency"}
    assert "only the first" not in study.run()[1]
    results = attriflow.load_study(study.results)
    assert set(results.summary["n_seeds"]) == {3}
    assert set(results.table("verdicts")["holds_for"]) == {"any training seed"}
    assert results.explanations(method="attention").groupby("seed")["output"].sum().nunique() == 3
    tuning = results.table("tuning")
    chosen = tuning[tuning["chosen"]].set_index("seed")
    assert len(tuning) == 12 and chosen["value"].to_dict() == tuning.groupby("seed")["value"].min().to_dict()
    setup = (study.results / "tables/setup.tex").read_text()
    assert "trained elsewhere, under the seeds 3, 1 and 2" in setup and "by sufficiency on 3 validation" in setup
    assert "Tuning of Attention" in study.pages()

    (run,) = (run for run in study.tracked()[1] if run.info.run_name.startswith("attention seed-1 "))
    assert f"layer={run.data.params['options.layer']}" == chosen["options"][1]
    assert "Reproduced" in study.attriflow("rerun", run.info.run_id, "--output", "again")
    assert set(attriflow.load_study(study.folder / "again/results/study").table("tuning")["metric"]) == {"sufficiency"}

    study.attriflow("export", "study.yaml", "--anonymous", "--output", "shared.zip")
    assert attriflow.load_study(study.folder / "shared.zip").table("tuning").equals(tuning)
    with zipfile.ZipFile(study.folder / "shared.zip") as archive:
        texts = {name.rpartition("/")[2]: archive.read(name) for name in archive.namelist()}
    assert yaml.safe_load(texts["study.yaml"])["models"]["mine"]["id"] == "./inputs/best-{seed}"
    assert b"inputs/best-2" in texts["README.md"] and str(study.folder.parent).encode() not in b"".join(texts.values())

    study.config["seeds"] = [3, 1]
    assert not [key for key in study.waiting() if key.startswith(("runs/", "downloads/"))]


def test_missing_copied_and_mislabelled_checkpoints_are_refused(study):
    folders = {seed: study.folder.parent / f"run-{seed}" / "best" for seed in (1, 2, 3)}
    assert not problems(study)
    shutil.copy(folders[3] / "model.safetensors", folders[2])
    (folders[2] / "trainer_state.json").write_text("{}")
    assert "for the seeds 3 and 2 have the same weights" in problems(study)
    config = json.loads((folders[1] / "config.json").read_text())
    (folders[1] / "config.json").write_text(json.dumps(config | {"id2label": {"1": "bad", "0": "good"}}))
    assert "seed 1 has good, bad" in problems(study)
    shutil.rmtree(folders[3])
    assert f"names {folders[3]}, which does not exist" in problems(study)


def test_a_bare_name_is_a_folder_if_it_exists_and_a_rehearsal_stands_for_every_seed(study):
    shutil.copytree(study.folder.parent / "run-1/best", study.folder / "run-1")
    study.config["models"] = {"mine": {"id": "run-{seed}"}, "hub": {"id": "org/model", "revision": "seed-{seed}"}}
    study.config["methods"] = [{"method": "omenn", "max_seeds": 1}]
    config = loaded(study)
    assert config.models["mine"].for_seed(1).id == str(study.folder / "run-1")
    assert config.methods_on_fewer_seeds() == {"omenn": [3]} and not config.idle_seeds()
    rehearsal = rehearsal_plan(config, study.folder / "results")
    revisions = [job.settings.model.revision for job in rehearsal.rehearses.select("download_model", model="hub")]
    assert revisions == ["seed-3", "seed-1", "seed-2"]
    assert {_rehearsed_key(job, 3) for job in rehearsal.rehearses.jobs.values()} == rehearsal.jobs.keys()


def test_copies_on_the_hub_are_found_by_their_hashes_or_else_by_their_outputs(study, monkeypatch):
    def model_info(name, **_):
        weights = SimpleNamespace(sha256=name.replace("2", "1"))
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename="model.safetensors", lfs=weights)])

    monkeypatch.setattr(huggingface_hub, "model_info", model_info)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda *_, **__: study.folder.parent / "run-1/best/config.json"
    )
    study.config["models"] = {"mine": {"id": "org/run-{seed}"}}
    config = loaded(study)
    (problem,) = unfit_checkpoints(config, "mine", FileHashes(study.results), asks_hub=True)
    assert "seeds 1 and 2 have the same weights" in problem

    def predictions(*digests):
        places = [Coordinates(dataset="d", model="mine", seed=seed) for seed in config.seeds]
        records = [SimpleNamespace(stage="predict", **place.model_dump()) for place in places]
        pairs = zip(records, digests, strict=True)
        return FinishedJobs(
            SimpleNamespace(key=record.seed, provenance=record, digest=digest) for record, digest in pairs
        )

    refuse_equal_outputs(config, predictions("a", "b", "c"))
    with pytest.raises(AttriflowError, match="seeds 3 and 2 give the same outputs"):
        refuse_equal_outputs(config, predictions("a", "b", "a"))
