"""A result is current by its content: wherever the folder lies, whatever the files' times, and without `.snakemake`."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import preloading
import pytest
import tiny
from safetensors.torch import load_file, save_file
from studies import Study

import attriflow
from attriflow.cache.file_hashes import FileHashes
from attriflow.cache.provenance import read_provenance

RUN = "runs/d/llama/seed-0"
CLOSING = {"aggregate", "report", "tracking"}
TABLES = ("--", "results/study/aggregate")
PLUGIN = """
import runpy
from pathlib import Path

import attriflow
from helper import SCALE

HERE = Path(__file__).parent
SHIFT = runpy.run_path(HERE / "by_path.py")["SHIFT"]

@attriflow.register_method("scaled")
def scaled(clf, example, *, rng):
    return [(len(word) + SHIFT + len((HERE / "table.txt").read_text())) % SCALE for word in example.words]
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory, models):
    folder = tmp_path_factory.mktemp("freshness") / "project"
    study = Study.self_contained(folder, models, plugins=["plugin.py"], methods=["omenn", "occlusion", "scaled"])
    (folder / "plugin.py").write_text(PLUGIN)
    (folder / "helper.py").write_text("SCALE = 3\n")
    (folder / "by_path.py").write_text("SHIFT = 1\n")
    (folder / "table.txt").write_text("a")
    study.everything = study.run()[0]
    return study


@pytest.fixture
def study(original, tmp_path):
    return original.copied(tmp_path / "copy", ".snakemake")


def had_their_turn(study, since):
    """The keys of the jobs that Snakemake has started since that time, whether or not they computed anything."""
    logs = study.results / "logs"
    fresh = [log for log in logs.rglob("*.log") if log.stat().st_mtime >= since - 0.02]
    return {log.relative_to(logs).as_posix().removesuffix(".log") for log in fresh}


def edit_keeping_size_and_time(path, old, new):
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def add_comment(path):
    path.write_text(f"# A note.\n{path.read_text()}")


def change_rationale(study, rng):
    rows = pd.read_csv(study.folder / "data.csv")
    rows["why"] = [rng.choice(text.split()) for text in rows["text"]]
    rows.to_csv(study.folder / "data.csv", index=False)


def change_last_layer(study):
    file = study.folder / "model/model.safetensors"
    weights = load_file(file)
    weights["model.layers.3.mlp.down_proj.weight"] *= 1.5
    save_file(weights, file, {"format": "pt"})


def test_a_copy_of_the_project_reruns_nothing(original, tmp_path):
    copy = original.copied(tmp_path / "copy")
    os.utime(copy.results / "data/d/test", (2**32, 2**32))
    assert copy.waiting() == set()
    assert copy.run()[0] == set()
    assert {f"{RUN}/explain/omenn/0", f"{RUN}/explain/occlusion/0", "report"} <= copy.waiting("-R", "explain")


def test_a_read_only_project_can_be_checked_and_a_run_says_so(study):
    study.config["models"]["llama"]["finetune"]["epochs"] = 4
    # Root may write anywhere, until it gives that up.
    as_user = ["setpriv", "--bounding-set", "-dac_override", "--inh-caps", "-dac_override"] if os.getuid() == 0 else []
    commands = [[*as_user, *study.command(*words)] for words in (["check", "study.yaml"], ["run", "--dry-run"])]
    subprocess.run(["chmod", "-R", "a-w", study.folder], check=True)
    check, run = (subprocess.run(command, cwd=study.folder, capture_output=True, text=True) for command in commands)
    subprocess.run(["chmod", "-R", "u+w", study.folder], check=True)
    assert check.returncode == 0 and "'finetune.epochs' has changed" in check.stdout, check.stderr
    assert run.returncode and "`attriflow check` shows" in run.stderr and "Traceback" not in run.stderr, run.stderr


@pytest.mark.parametrize("change", ["prompt", "epochs", "data", "module", "opened file"])
def test_what_changed_in_a_copy_reruns_and_nothing_else(original, study, change):
    expected = {key for key in original.everything if key.startswith("runs/")} | CLOSING
    if change == "prompt":
        study.config["datasets"]["d"]["prompt"] = "Text: {text}\nSentiment:"
    elif change == "epochs":
        study.config["models"]["llama"]["finetune"]["epochs"] = 4
    elif change == "data":
        edit_keeping_size_and_time(study.folder / "data.csv", b"great", b"Great")
        expected |= {"data/d/train", "data/d/validation", "data/d/test"}
    else:
        file, old, new = ("helper.py", b"3", b"4") if change == "module" else ("table.txt", b"a", b"b")
        edit_keeping_size_and_time(study.folder / file, old, new)
        expected = {key for key in expected if "scaled" in key} | CLOSING
    assert study.waiting() == expected


def test_new_names_notes_and_a_sweep_repeat_no_work_on_a_model(original, study):
    (study.folder / "model/README.md").write_text("Our model.")
    for name in ("plugin.py", "helper.py", "by_path.py"):
        add_comment(study.folder / name)
    assert study.waiting() == set()
    study.config |= {"name": "thesis", "datasets": {"reviews": study.config["datasets"]["d"]}}
    study.config["models"] = {"small": study.config["models"]["llama"]}
    study.config["models"]["small"]["finetune"]["epochs"] = [3, 1]
    ran, _ = study.run("--", "results/thesis/aggregate")
    new = {key.split("/")[2] for key in ran if key.startswith("runs/") and "scaled" not in key}
    sources = {read_provenance(model).reused_from for model in study.folder.glob("results/thesis/runs/*/*/*/model")}
    assert sources == {f"study/{RUN}/model", None} and len(new) == 1
    values = pd.read_parquet(study.folder / "results/thesis/metrics.parquet").query("metric != 'seconds'")
    kept = values[~values["model"].isin(new)]
    assert set(kept["dataset"]) == {"reviews"} and kept["value"].tolist() == original.metrics()["value"].tolist()


def test_a_renamed_model_and_data_set_are_settled_before_any_job_starts(original, study):
    study.config["models"] = {"small": study.config["models"]["llama"]}
    study.config["datasets"] = {"reviews": study.config["datasets"]["d"]}
    assert study.waiting() == study.dry_run() == CLOSING and not (study.results / "runs/reviews").exists()
    assert "; 3 are still to run" in study.attriflow("check", "study.yaml")
    assert study.run(*TABLES)[0] == {"aggregate"}
    assert [log.name for log in study.results.glob("logs/**/*.log") if re.search("small|reviews", str(log))] == []
    assert read_provenance(study.results / "runs/reviews/small/seed-0/model").reused_from == f"study/{RUN}/model"
    assert study.metrics()["value"].tolist() == original.metrics()["value"].tolist()
    assert (study.results / "earlier").is_dir() and study.waiting() == {"report", "tracking"}


@pytest.mark.parametrize("names", [{"omenn": "theirs", "scaled": "ours"}, {"omenn": "b", "occlusion": "a"}])
def test_renamed_and_reordered_methods_keep_their_explanations_and_values(original, study, names):
    def run_as(names):
        methods = ["scaled", "occlusion", "omenn"]
        study.config["methods"] = [{"method": method, "name": names.get(method, method)} for method in methods]
        assert study.waiting() == CLOSING and study.run(*TABLES)[0] == {"aggregate"}
        by_row = ["method", "example_id", "metric"]
        before = original.metrics().astype({"method": str}).replace({"method": names}).set_index(by_row)["value"]
        assert (
            study.metrics().astype({"method": str}).set_index(by_row)["value"].sort_index().equals(before.sort_index())
        )

    run_as(names)
    if "a" in names.values():  # Two methods that swap their names are each other's source.
        shutil.rmtree(study.results / RUN / "explain/omenn"), shutil.rmtree(study.results / RUN / "explain/occlusion")
        run_as({"omenn": "a", "occlusion": "b"})


def test_a_corrected_rationale_keeps_the_weights_and_all_explanations_that_are_not_forced(original, study):
    rows = pd.read_csv(study.folder / "data.csv")
    rows.assign(why=rows["text"].str.split().str[-1]).to_csv(study.folder / "data.csv", index=False)
    forced = f"{RUN}/explain/scaled/0"
    ran = study.run("--forcerun", "prepare", f"results/study/{forced}", *TABLES)[0]
    assert ran == {"data/d/train", "data/d/validation", "data/d/test", forced, "aggregate"}
    for key in ("data/d/train", "data/d/test"):
        assert read_provenance(study.results / key).digest != read_provenance(original.results / key).digest
    assert study.waiting() <= CLOSING


@pytest.mark.parametrize("name", ["llama", "renamed"])
def test_an_older_bfloat16_adapter_is_kept_when_its_splits_are_drawn_again(study, name):
    """An upgrade from 43db027 draws every split again, so the planner cannot yet see that the training still holds."""
    record = read_provenance(study.results / RUN / "model")
    record.spec["classifier"]["dtype"] = "bfloat16"
    record.save(study.results / RUN / "model")
    study.config["models"] = {name: study.config["models"]["llama"] | {"dtype": "bfloat16"}}
    shutil.rmtree(study.results / "data")
    model = f"runs/d/{name}/seed-0/model"
    assert study.run("--", f"results/study/{model}")[0] == {"data/d/train", "data/d/validation"}
    assert (record.spec["version"], read_provenance(study.results / model).spec["version"]) == (1, 2)


def test_more_examples_and_another_method_cost_only_their_own_work(models, tmp_path):
    study = Study.small(tmp_path, models, shard_size=3, metrics=["faithfulness", "agreement"])
    study.config["datasets"]["d"]["test"] = 3
    study.run(*TABLES)
    study.config["datasets"]["d"]["test"] = 5
    ran = study.run(*TABLES)[0]
    assert {key for key in ran if re.search("omenn|evaluate", key)} == {
        f"{RUN}/{job}/1" for job in ("explain/omenn", "evaluate/faithfulness/built-in", "evaluate/agreement/built-in")
    }

    study.config["methods"] += ["occlusion"]
    assert not [key for key in study.run()[0] if "explain" in key and "occlusion" not in key]
    runs = {run.info.run_name: run.info.run_id for run in study.tracked()[1] if run.data.tags["current"] == "true"}
    output = study.attriflow("rerun", runs["d/llama/seed-0"], "--output", "again")
    assert "Reproduced. The largest difference in a metric is 0." in output
    clean = study.copied(tmp_path / "clean", "results", ".snakemake", "again", "clean")
    clean.config["methods"].reverse()
    clean.run(*TABLES)
    pd.testing.assert_frame_equal(study.metrics(), clean.metrics(), check_exact=True)


def test_other_training_code_or_libraries_are_named_and_can_be_accepted(study):
    record = read_provenance(study.results / RUN / "model")
    assert "data/splits.py" in read_provenance(study.results / "data/d/test").code_files
    assert "models/training/loop.py" in record.code_files
    record.code_files["models/training/loop.py"], record.packages["transformers"] = "earlier", "5.0.0"
    record.save(study.results / RUN / "model")
    named = r"Results \(1 finetune\) were made with transformers 5.0.0 \(now .*\), another \S+/training/loop.py\."
    assert re.search(f"0 are still to run.*Changed: {named}", study.attriflow("check", "study.yaml"), re.DOTALL)
    models, study.config["models"] = study.config["models"], {"renamed": study.config["models"]["llama"]}
    assert re.search(f"Changed: {named}", study.attriflow("check", "study.yaml"))
    study.config["models"] = models
    assert re.search(f"Accepted: {named}", output := study.attriflow("check", "study.yaml", "--accept"))
    assert "Changed:" not in output and len(read_provenance(study.results / RUN / "model").accepted) == 2
    assert study.run("--", "results/study/report")[0] == {"report"}
    assert re.search(f"{named} The study.*s owner has accepted", (study.results / "report.html").read_text())


def test_a_change_far_into_a_large_file_is_noticed_even_with_its_hash_cached(tmp_path, monkeypatch):
    monkeypatch.setattr("attriflow.cache.file_hashes._SETTLED_SECONDS", 0.05)
    (tmp_path / "model").mkdir()
    file = tmp_path / "model/model.safetensors"

    def hash_with_last_byte(value):
        with file.open("r+b") as stream:
            stream.seek(300 * 2**20)
            stream.write(value)
        os.utime(file, (0, 0))
        time.sleep(0.1)  # Younger files are never cached.
        hashes = FileHashes(tmp_path / "results")
        found = hashes.of_content(str(tmp_path / "model"))
        hashes.save()
        return found

    file.touch()
    (tmp_path / "results").mkdir()
    assert hash_with_last_byte(b"a") != hash_with_last_byte(b"b")
    assert json.loads((tmp_path / "results/.hashes.json").read_text())


def test_a_lost_file_is_named_and_rebuilt_and_what_it_leaves_unchanged_is_kept(original, study):
    (study.results / "summary.csv").write_text("")
    assert study.waiting() == CLOSING
    (study.results / RUN / "predict/predictions.json").unlink()
    waiting, started = study.waiting(), time.time()
    ran, output = study.run()
    assert "predict/predictions.json is missing" in output and had_their_turn(study, started) == waiting
    assert ran == {f"{RUN}/predict", "aggregate", "tracking"}
    assert (study.results / "summary.csv").read_text() == (original.results / "summary.csv").read_text()
    assert len(study.tracked()[1]) == len(original.tracked()[1])
    shutil.rmtree(study.results / RUN / "model/adapter")
    assert f"{RUN}/model" in study.waiting()


def test_without_hooks_jobs_run_the_new_settings_and_old_tables_are_marked(study):
    study.config["datasets"]["d"]["test"] = 4
    study.run("--no-hooks", "--", "results/study/data/d/test")
    assert json.loads((study.results / "data/d/test/split.json").read_text())["examples"] == 4
    assert "earlier run" in (study.results / "OUT_OF_DATE.txt").read_text()
    study.config["datasets"]["d"]["test"] = 6
    assert study.run("--no-hooks", "--", "results/study/data/d/test")[0] == {"data/d/test"}
    assert study.waiting() == set() and not (study.results / "OUT_OF_DATE.txt").exists()


def test_a_renamed_project_keeps_its_artifacts_its_model_and_its_reruns(original, tmp_path):
    former = original.folder
    study = original.moved(tmp_path / "renamed")
    try:
        assert study.run()[0] == set()
        client, runs = study.tracked()
        run = next(run for run in runs if run.data.params.get("method") == "omenn")
        assert "values.parquet" in [file.path for file in client.list_artifacts(run.info.run_id)]
        output = study.attriflow("rerun", run.info.run_id)
        # The rerun scores OMENN in the same batches as before, beside occlusion's tracked explanations.
        evaluation = (
            study.folder / "reruns" / run.info.run_id / "results/study" / RUN / "evaluate/faithfulness/built-in/0"
        )
        assert "occlusion" in set(pd.read_parquet(evaluation / "values.parquet")["method"])
        assert "Reproduced. The largest difference in a metric is 0." in output
        stored = pd.read_parquet(study.results / RUN / "explain/omenn/0/attributions.parquet").iloc[0]
        clf = attriflow.load_text_classifier(study.results / RUN / "model/adapter", device="cpu")
        np.testing.assert_allclose(
            attriflow.explain(clf, [" ".join(stored["words"])])[0].scores, stored["scores"], atol=1e-4
        )
        assert not former.exists()
    finally:
        study.moved(former)


def test_ctrl_c_stops_at_once_and_only_the_same_weights_resume_from_the_checkpoint(study):
    study.config["models"]["llama"]["finetune"] |= {"epochs": 15, "checkpoint_seconds": 0}
    command, target = study.command("run"), ("--", f"results/study/{RUN}/model")
    with subprocess.Popen(
        command, cwd=study.folder, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        while not list(study.results.glob("checkpoints/[!.]*")):
            assert process.poll() is None
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGINT)
        output = process.communicate(timeout=5)[1]
    assert process.returncode == 130 and output.endswith("the same command resumes the study.\n"), output
    assert "Error" not in output and (study.results / "OUT_OF_DATE.txt").exists()
    weights = (study.folder / "model/model.safetensors").read_bytes()
    change_last_layer(study)
    ran, output = study.run(*target)
    assert f"{RUN}/model" in ran and "resuming" not in output
    (study.folder / "model/model.safetensors").write_bytes(weights)
    assert "resuming from its checkpoint" in study.run(*target)[1]


def test_a_file_that_is_edited_during_a_run_and_put_back_leaves_no_result(study):
    for name in ("scaled", "occlusion"):
        shutil.rmtree(study.results / RUN / "explain" / name)
    files = {path: path.read_bytes() for path in (study.folder / "helper.py", study.folder / "model/config.json")}
    # The first job to start makes the edits, after the plan and before the other job.
    (study.folder / "plugin.py").write_text(
        PLUGIN.replace(
            "    return [",
            "    open('helper.py', 'a').write(' '), open('model/config.json', 'a').write(' ')\n    return [",
        )
    )
    first, second = (f"results/study/{RUN}/explain/{name}/0" for name in ("scaled", "occlusion"))
    output = study.attriflow(
        "run", "study.yaml", "--cores", "1", "--prioritize", first, "--", first, second, succeeds=False
    )
    assert output.count("has changed since this run began") >= 2 and "done in" not in output
    for path, content in files.items():
        path.write_bytes(content)
    assert {f"{RUN}/explain/scaled/0", f"{RUN}/explain/occlusion/0"} <= study.waiting()


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is set in the fork server")
def test_a_full_disk_is_named_and_costs_no_result(study):
    study.config["models"]["llama"]["finetune"]["rank"] = 64
    output = study.run(succeeds=False, **{preloading.FILE_LIMIT: "60000"})[1]
    assert f"{RUN}/model: the disk is full" in output
    assert not list(study.results.glob(".scratch/*"))
    del study.config["models"]["llama"]["finetune"]["rank"]
    assert study.waiting() <= {"tracking"}


def disturb(study, rng, places, harmless=False):
    """One thing that a user might do. Returns the study, which may now lie elsewhere."""
    files = sorted(path for path in study.results.rglob("*") if path.is_file() and "logs" not in path.parts)
    file, dataset = rng.choice(files), study.config["datasets"]["d"]
    word, other = (name.encode() for name in rng.sample(["phone", "quite", "today", "awful", "great"], 2))
    (model,) = study.config["models"].values()
    without_effect = {
        "copy": lambda: study.copied(next(places), *rng.sample([".snakemake", "mlflow.db", ".*"], 1)),
        "move": lambda: study.moved(next(places)),
        "shuffle the times": lambda: [os.utime(path, (t := rng.randrange(2**32), t)) for path in files],
        "comment": lambda: add_comment(study.folder / rng.choice(["plugin.py", "helper.py", "by_path.py"])),
        "note": lambda: (study.folder / "model" / rng.choice(["README.md", "train.log"])).write_text(str(file)),
        "rationale": lambda: change_rationale(study, rng),
        "reorder": lambda: rng.shuffle(study.config["methods"]),
        "rename": lambda: study.config.update(models={f"m{rng.randrange(1000)}": model}),
    }
    with_effect = {
        "delete a file": file.unlink,
        "delete a folder": lambda: shutil.rmtree(rng.choice(sorted(study.results.rglob("provenance.json"))).parent),
        "cut a file short": lambda: file.write_bytes(file.read_bytes()[: rng.randrange(20)]),
        "data": lambda: edit_keeping_size_and_time(study.folder / "data.csv", word, other),
        "weights": lambda: change_last_layer(study),
        "module": lambda: (study.folder / "helper.py").write_text(f"SCALE = {rng.randint(2, 6)}\n"),
        "helper by path": lambda: (study.folder / "by_path.py").write_text(f"SHIFT = {rng.randint(2, 6)}\n"),
        "opened file": lambda: (study.folder / "table.txt").write_text("a" * rng.randint(2, 6)),
        "prompt": lambda: dataset.update(prompt=rng.choice([tiny.PROMPT, "{text}\nReview:"])),
        "examples": lambda: dataset.update(test=rng.randint(4, 7)),
        "epochs": lambda: model["finetune"].update(epochs=rng.randint(1, 3)),
        "fractions": lambda: study.config.update(evaluation={"fractions": [rng.choice([0.2, 0.6])]}),
        "methods": lambda: study.config.update(methods=rng.sample(["omenn", "occlusion", "scaled"], rng.randint(1, 3))),
    }
    actions = without_effect if harmless else without_effect | with_effect
    name = rng.choice(list(actions))
    print(name, file)
    return result if isinstance(result := actions[name](), Study) else study


@pytest.mark.parametrize("seed", range(int(os.environ.get("ATTRIFLOW_TEST_SEQUENCES", 1))))
def test_any_sequence_of_edits_copies_moves_and_deletions_ends_with_a_clean_runs_numbers(study, tmp_path, seed):
    rng, places = random.Random(seed), (Path(tmp_path, f"place-{number}") for number in range(99))
    for _ in range(3):
        for _ in range(rng.randint(1, 5)):
            study = disturb(study, rng, places)
        waiting, started = study.waiting() - {"report", "tracking"}, time.time()
        study.run(*TABLES)
        assert had_their_turn(study, started) == waiting
    for _ in range(4):
        study = disturb(study, rng, places, harmless=True)
    assert not [key for key in study.run(*TABLES)[0] if key.startswith("runs/")]
    clean = study.copied(next(places), "results", ".snakemake")
    clean.run(*TABLES)
    pd.testing.assert_frame_equal(study.metrics(), clean.metrics(), check_exact=True)
