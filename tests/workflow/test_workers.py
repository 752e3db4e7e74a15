"""Workers: on a GPU or in a cluster's allocation, one process runs a model's jobs and loads the model once."""

import json
import os
import shutil
import subprocess
import sys
import time

import pandas as pd
import pytest
from studies import ROOT, Study

from attriflow import gpus
from attriflow.cache.provenance import read_provenance
from attriflow.run import JOB_PROGRAM, fork_server
from attriflow.run.activity import Activity, Process
from attriflow.run.job_command import RUN_PROCESS, WORKERS
from attriflow.run.turns import locked_if_free, seated, seats_for
from attriflow.study.config.loading import load_config
from attriflow.study.plan.grid import build_plan

RUN = "runs/d/llama/seed-0"
METHODS = ["dmdintel", "omenn", "gradient_shap", "rollout"]
EXPLAINED = [f"{RUN}/explain/{method}/0" for method in METHODS]
EVALUATED = f"{RUN}/evaluate/faithfulness/built-in/0"
NO_SERVER = {fork_server.ADDRESS: "/nonexistent"}
PLUGIN = """
import attriflow

@attriflow.register_method("mine")
def mine(clf, example, *, rng):
    return rng.random(len(example.words))
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory, models):
    """Each of its jobs ran in a process of its own. In half precision, its adapter is not merged."""
    folder = tmp_path_factory.mktemp("workers")
    study = Study.small(folder, models, device="auto", methods=METHODS, models={"llama": {"dtype": "bfloat16"}})
    study.run("--", f"results/study/{EVALUATED}", CUDA_VISIBLE_DEVICES="")
    assert loads(study, [*EXPLAINED, EVALUATED]) == 5
    return study


def loads(study, keys):
    return sum("in memory from an earlier job" not in (study.results / f"logs/{key}.log").read_text() for key in keys)


def without(study, keys, folder):
    study = study.copied(folder)
    for key in keys:
        shutil.rmtree(study.results / key)
    return study


def assert_same_results(study, other, keys):
    varying = {"started", "seconds", "compute_seconds", "peak_memory_mb", "outputs", "inputs", "portion", "commit"}
    for key in keys:
        ours, theirs = (read_provenance(side.results / key) for side in (study, other))
        assert ours.model_dump(exclude=varying) == theirs.model_dump(exclude=varying)
        for name, digest in ours.outputs.items():
            if digest != theirs.outputs[name]:  # It holds running times.
                values = (pd.read_parquet(side.results / key / name) for side in (study, other))
                pd.testing.assert_frame_equal(*(rows.query("metric != 'seconds'") for rows in values), check_exact=True)


def test_a_local_gpu_loads_a_trained_model_once_and_gets_the_results_of_separate_processes(study, tmp_path):
    keys = [f"{RUN}/predict", f"{RUN}/calibrate/dmdintel", *EXPLAINED, EVALUATED]
    shared = without(study, keys, tmp_path / "copy")
    ran, _ = shared.run("--", f"results/study/{EVALUATED}", CUDA_VISIBLE_DEVICES="GPU-a", **NO_SERVER)
    assert ran == set(keys) and loads(shared, keys) == 1
    assert_same_results(shared, study, keys)
    (lock,) = (shared.folder / "results/.gpus").glob("*.lock")
    wait_until(lambda: is_free(lock))


def test_an_allocation_loads_its_model_once(study, tmp_path):
    node = without(study, EXPLAINED, tmp_path / "copy")
    targets = [f"explain:dataset=d,model=llama,seed=0,method={method},shard=0" for method in METHODS]
    # As the SLURM plug-in starts Snakemake on a node.
    command = [sys.executable, "-m", "snakemake", "--snakefile", ROOT / "Snakefile", "--configfile", "study.yaml"]
    command += ["--mode", "remote", "--cores", "4", "--nolock", "--target-jobs", *targets, "--allowed-rules", "explain"]
    done = subprocess.run(command, cwd=node.folder, env=os.environ | NO_SERVER, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert loads(node, EXPLAINED) == 1
    assert_same_results(node, study, EXPLAINED)


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_free(lock):
    with locked_if_free(lock) as descriptor:
        return descriptor is not None


def test_a_worker_ends_on_an_edit_a_failure_a_kill_and_when_another_job_wants_its_gpu(
    study, tmp_path, tmp_path_factory, monkeypatch
):
    study = study.copied(tmp_path / "copy")
    monkeypatch.chdir(study.folder)
    monkeypatch.setenv(gpus.SHARED, "GPU-a")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a")
    package = shutil.copytree(JOB_PROGRAM.parents[1], tmp_path / "src/attriflow")
    environment = os.environ | NO_SERVER | {"PYTHONPATH": str(package.parent)}
    environment |= {WORKERS: str(tmp_path_factory.mktemp("w")), RUN_PROCESS: Process.current().model_dump_json()}
    job = build_plan(load_config(study.folder / "study.yaml")).jobs[f"{RUN}/predict"]
    inputs = {name: [f"results/study/{key}" for key in job.needed_as(name)] for name in job.needs}
    (tmp_path / "inputs.json").write_text(json.dumps(inputs))
    (seat,) = seats_for("auto", study.results)

    def start(settings=None):
        shutil.rmtree(study.results / job.key, ignore_errors=True)
        options = {"study": "results/study", "out": f"results/study/{job.key}", "inputs": tmp_path / "inputs.json"}
        options |= {"log": f"results/study/logs/{job.key}.log", "threads": 1, "model": "m", "device": "auto"}
        words = [str(word) for name, value in options.items() for word in (f"--{name}", value)]
        command = [sys.executable, "-P", package / "run/job_client.py", "predict", *words]
        client = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, text=True)
        with client.stdin:
            client.stdin.write(settings or job.settings.model_dump_json())
        return client

    def loads_of_a_job():
        assert start().wait() == 0
        return loads(study, [job.key])

    assert [loads_of_a_job(), loads_of_a_job()] == [1, 0]
    (package / "methods/baselines/lime.py").touch()
    assert loads_of_a_job() == 1 and not is_free(seat.lock)
    assert start(settings="{}").wait() == 1
    wait_until(lambda: is_free(seat.lock), 5)

    assert loads_of_a_job() == 1
    asked = time.monotonic()
    with seated([seat]):
        assert time.monotonic() - asked < 15

    study_activity = Activity(study.results)
    study_activity.begin([], {}, set())
    client = start()
    wait_until(lambda: {attempt.process.pid for attempt in study_activity.attempts()} - {client.pid}, 120)
    client.kill()
    client.wait()
    wait_until(lambda: is_free(seat.lock), 5)
    assert not (study.results / job.key).exists()


def test_training_plugins_and_remote_code_share_no_process(tmp_path, models):
    (tmp_path / "mine.py").write_text(PLUGIN)
    study = Study.small(tmp_path, models, plugins=["mine.py"], methods=["omenn", "mine"], seeds=[0, 1])
    study.config["models"]["remote"] = study.config["models"]["llama"] | {"trust_remote_code": True}
    study.command()
    program = (
        "from pathlib import Path; from attriflow.study.config.loading import load_config\n"
        "from attriflow.study.plan.grid import build_plan\n"
        "for job in build_plan(load_config(Path('study.yaml'))).jobs.values():\n"
        "    if job.shared_model: print(job.key, job.shared_model)"
    )
    # Not in this process, where the plug-in would stay loaded.
    shared = dict(
        line.split() for line in study._output_of([sys.executable, "-P", "-c", program], True, {}).splitlines()
    )
    runs = [RUN, "runs/d/llama/seed-1"]
    names = ["predict", "explain/omenn/0", "evaluate/faithfulness/built-in/0"]
    assert shared == {f"{run}/{name}": run for run in runs for name in names}
