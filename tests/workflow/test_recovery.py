"""One small study through kills, failures, damage, new seeds and reruns. Each step works on a copy."""

import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest
from studies import Study, free_port

FLAKY = """
import os, attriflow

@attriflow.register_method("flaky")
def flaky(clf, example, *, rng):
    return rng.random(len(example.words)) * (1 / int(os.environ.get("DIVISOR", 1)))
"""


@contextmanager
def relay(port, server_port, creations=math.inf):
    """Stands for the server on `port`, and dies once that many runs have been created."""
    left = [creations]

    class Relay(BaseHTTPRequestHandler):
        def do_GET(self):
            if left[0] <= 0:
                return
            left[0] -= self.path.endswith("runs/create")
            with closing(HTTPConnection("127.0.0.1", server_port)) as server:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                server.request(self.command, self.path, body, {"Content-Type": self.headers.get("Content-Type", "")})
                reply = server.getresponse()
                self.send_response_only(reply.status)
                self.end_headers()
                self.wfile.write(reply.read())

        do_POST = do_PUT = do_PATCH = do_GET

    with ThreadingHTTPServer(("127.0.0.1", port), Relay) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield
        finally:
            listener.shutdown()


@pytest.fixture(scope="module")
def study(tmp_path_factory, models):
    study = Study.small(tmp_path_factory.mktemp("recovery"), models)
    study.run()
    return study


def test_a_killed_run_finishes_with_the_numbers_of_a_clean_one_sharded_or_not(study, models, tmp_path):
    killed = Study.small(tmp_path, models)
    with subprocess.Popen(
        killed.command("run"), cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        assert any("/model: done" in line for line in process.stderr)
        time.sleep(0.7)
        os.killpg(process.pid, signal.SIGKILL)
    assert not (killed.results / "report.html").exists()
    killed.run("--", "results/study/runs/d/llama/seed-0/predict")
    # One job runs without the fork server, so that a fork's numbers are compared with those of a fresh process.
    shutil.rmtree(killed.results / (cold := "runs/d/llama/seed-0/explain/omenn/0"), ignore_errors=True)
    assert killed.run("--", f"results/study/{cold}", ATTRIFLOW_WARM="0")[0] == {cold}
    killed.run("--", "results/study/aggregate")
    pd.testing.assert_frame_equal(killed.metrics(), study.metrics(), check_exact=True)
    assert not list(killed.results.glob(".scratch/*")) and not list(killed.results.rglob("*.partial.*"))
    killed.config["shard_size"] = 4
    assert "runs/d/llama/seed-0/explain/omenn/1" in killed.run("--", "results/study/aggregate")[0]
    pd.testing.assert_frame_equal(killed.metrics(), study.metrics(), atol=1e-5)


@pytest.fixture(scope="module")
def failed(study, tmp_path_factory):
    """After a run with a damaged file, a second seed and a plug-in that fails."""
    study = study.copied(tmp_path_factory.mktemp("failed") / "copy")
    (study.folder / "flaky.py").write_text(FLAKY)
    study.config |= {"plugins": ["flaky.py"], "methods": ["omenn", "flaky"], "seeds": [0, 1]}
    damaged = study.results / "runs/d/llama/seed-0/evaluate/faithfulness/built-in/0/values.parquet"
    damaged.write_bytes(damaged.read_bytes()[:-20])
    study.ran, study.output = study.run(succeeds=False, DIVISOR="0")
    return study


@pytest.fixture(scope="module")
def superseded(failed, tmp_path_factory):
    """After a further run, without the plug-in and with other settings."""
    study = failed.copied(tmp_path_factory.mktemp("superseded") / "copy")
    study.config |= {"methods": ["omenn"], "evaluation": {"fractions": [0.9]}}
    study.run()
    return study


def test_a_failed_job_and_a_damaged_file_are_named_and_the_rest_is_kept(failed):
    study, ran, output = failed, failed.ran, failed.output
    assert [key for key in ran if "seed-1" not in key] == ["runs/d/llama/seed-0/evaluate/faithfulness/built-in/0"]
    assert "flaky.py, line 6: ZeroDivisionError" in output and "values.parquet differs from what its job" in output
    assert re.search(r"explain/flaky/0.log ends with: .* on the example '\w+' .*ZeroDivisionError", output)
    partial = pd.read_parquet(study.results / "partial/metrics.parquet")
    assert set(partial.query("metric == 'sufficiency'")["seed"]) == {0, 1}
    assert (study.results / "OUT_OF_DATE.txt").exists() and "from an earlier run" in output
    assert "explain/flaky" in (study.results / "partial/report.html").read_text()
    assert {run.data.params.get("seed") for run in study.tracked()[1]} == {"0", "1", None}


def test_a_server_that_is_down_or_dies_half_way_gets_the_study_later_and_serves_reruns(failed, tmp_path):
    import mlflow

    study, port = failed.copied(tmp_path / "copy"), free_port()
    uri = f"http://127.0.0.1:{port}"
    ran, output = study.run(MLFLOW_TRACKING_URI=uri)
    assert output.index("does not answer") < output.index("done in") and not any(key.endswith("/model") for key in ran)
    assert len(pd.read_csv(study.results / "seed_variance.csv")) and not (study.results / "partial").exists()
    direct = f"http://127.0.0.1:{(behind := free_port())}"
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(behind), "--workers", "1"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.DEVNULL, start_new_session=True
    ) as server:
        try:
            for _ in range(240):
                with suppress(OSError), urllib.request.urlopen(f"{direct}/health", timeout=5):
                    break
                time.sleep(0.5)
            with relay(port, behind, creations=3):
                assert "the next run syncs them" in study.run(MLFLOW_TRACKING_URI=uri)[1]
            assert sorted(run.data.tags["current"] for run in study.tracked(direct)[1]) == ["false", "true", "true"]
            with relay(port, behind):
                assert study.run(MLFLOW_TRACKING_URI=uri)[0] == {"tracking"}
                assert study.run(MLFLOW_TRACKING_URI=uri)[0] == set()
            runs = study.tracked(direct)[1]
            assert [(run.data.tags["current"], run.info.status) for run in runs] == [("true", "FINISHED")] * 11
            client = study.tracked(direct)[0]
            logged, _ = client.search_logged_models([runs[0].info.experiment_id], "tags.current = 'true'")
            assert len(mlflow.pyfunc.load_model(logged.model_uri, suppress_warnings=True).predict(["great"])) == 1
            split = client.get_run(logged.source_run_id).inputs.dataset_inputs[0].dataset
            assert (tmp_path / mlflow.data.get_source(split).load(tmp_path / "split") / "state.json").exists()
            child = next(run for run in runs if run.data.params.get("method") == "flaky")
            options = ("--tracked-adapter", "--tracked-data")
            output = study.attriflow("rerun", child.info.run_id, *options, MLFLOW_TRACKING_URI=direct)
            assert "matches   metrics of flaky" in output and "fine-tuning" not in output
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def test_mlflow_keeps_superseded_values_and_says_which_runs_are_current(failed, superseded):
    study, before = superseded, failed.tracked()[1]
    client, runs = study.tracked()
    after = {run.info.run_id: run for run in runs}
    assert all(after[run.info.run_id].data.metrics == run.data.metrics for run in before)
    assert all(after[run.info.run_id].data.tags["current"] == "false" for run in before if "method" in run.data.params)
    query = (
        "tags.current = 'true' and params.model = 'llama' and params.`finetune.epochs` = '3' and params.method != ''"
    )
    current = client.search_runs([before[0].info.experiment_id], query)
    found = {
        (int(r.data.params["seed"]), r.data.params["method"]): r.data.metrics["comprehensiveness"] for r in current
    }
    expected = study.metrics().query("metric == 'comprehensiveness'").groupby(["seed", "method"])["value"].mean()
    assert len(current) == 6 and found == pytest.approx(expected.to_dict())
    assert {run.data.params["evaluation.fractions"] for run in current} == {"[0.9]"}
    assert [run.data.tags["current"] for run in after.values() if run.info.run_name == "study"].count("true") == 1


def test_a_rerun_needs_only_the_store_and_notices_altered_data(superseded, tmp_path):
    study = superseded.copied(tmp_path / "copy")
    run = next(run.info.run_id for run in study.tracked()[1] if run.info.run_name == "d/llama/seed-1")
    shutil.rmtree(study.results)
    data = (study.folder / "data.csv").read_text()
    (study.folder / "data.csv").unlink()
    output = study.attriflow("rerun", run)
    assert "Reproduced" in output and "fine-tuning" in output and "Drift in data: none" in output
    assert json.loads((study.folder / "reruns" / run / "rerun.json").read_text())["largest_difference"] == 0
    (study.folder / "data.csv").write_text(data.replace("screen", "keyboard"))
    output = study.attriflow("rerun", run, "--output", "altered", succeeds=False)
    assert (
        "Mismatch" in output
        and "differs   metrics of omenn" in output
        and "source file of data/d has changed" in output
    )
