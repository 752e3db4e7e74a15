"""Rehearsals, ground truth that needs no hand, and sharing a machine's GPUs, through the real workflow."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import closing
from itertools import combinations
from unittest import mock

import mocks
import pandas as pd
import pytest
import tiny
import torch
from studies import Study, write_record

from attriflow.cache.provenance import read_provenance
from attriflow.cli import main
from attriflow.commands import launch
from attriflow.commands.check import check
from attriflow.files import read_json, sha256_file, write_json
from attriflow.methods.registry import METHODS
from attriflow.run import fork_server
from attriflow.stages.common.result_files import ATTRIBUTION_SCHEMA
from attriflow.study.config.store_address import embedded_uri
from attriflow.study.config.study import MethodChoice
from attriflow.tracking import store
from attriflow.tracking.fetch import FetchedRun
from attriflow.tracking.restore import as_it_ran

WATCH_GPU = """
import os, time, attriflow

@attriflow.register_method("watch")
def watch(clf, example, *, rng):
    started = time.time()
    time.sleep(0.25)
    with open("gpus.log", "a") as log:
        print(os.environ["CUDA_VISIBLE_DEVICES"], os.getpid(), started, time.time(), file=log)
    return rng.random(len(example.words))

@attriflow.register_metric("class_seen")
def class_seen(clf, example, explanation, *, rng):
    return example.predicted
"""


@pytest.fixture(scope="module")
def services(models, tmp_path_factory):
    judge = tmp_path_factory.mktemp("judge")
    tiny.text_model("phi3", max_position_embeddings=1024).save_pretrained(judge)
    tiny.family_tokenizer("phi3").save_pretrained(judge)
    repositories = {"org/judge": judge, "org/gpt2": tiny.text_folder(models, "gpt2")}
    with mocks.serving(mocks.Hub(repositories, ["org/judge"])) as hub, mocks.serving(mocks.BatchApi()) as api:
        environment = hub.environment(tmp_path_factory.mktemp("cache")) | api.environment() | {"HF_TOKEN": "hf_x"}
        if sys.platform != "linux":
            yield api, environment
            return
        # The Hub's client reads its address on import, so these studies share a warm server of their own.
        with mock.patch.dict(os.environ, environment):
            server = fork_server.Server(
                [*fork_server.LIBRARIES, "attriflow.stages.report", "attriflow.stages.track"], 1
            )
        with closing(server):
            yield api, environment | {fork_server.ADDRESS: str(server.address)}


def study_with_services(folder, models):
    references = {"open": {"kind": "open_model", "model": "org/judge"}, "gpt": {"kind": "gpt", "submit_batch": True}}
    data = {"test": 10, "system": "Be brief.", "labels": ["bad", "good"], "label_values": tiny.LABELS}
    data |= {"references": references, "length_buckets": {"edges": [2, 7, 12], "tokenizer": "org/gpt2"}}
    steep = tiny.text_model("llama")
    steep.lm_head.weight.data *= 30  # So that two steps of integrated gradients miss its output by far.
    study = Study.small(
        folder,
        models,
        seeds=[3, 4],
        datasets={"d": data, "news": {"source": "fakeddit"}},
        models={
            "llama": {
                "id": str(tiny.saved(folder / "steep", steep, tiny.family_tokenizer("llama"))),
                "layers": 2,
                "finetune": {"method": "whole"},
            }
        },
        methods=["dmdintel", {"method": "integrated_gradients", "options": {"steps": 2}}],
        metrics=["agreement"],
    )
    pd.DataFrame(tiny.reviews(200)).to_csv(study.folder / "data.csv", index=False)
    return study


@pytest.fixture(scope="module")
def study(tmp_path_factory, models, services):
    """Its rehearsal was killed while a batch waited, and launched again."""
    study, (api, environment) = study_with_services(tmp_path_factory.mktemp("launch"), models), services
    assert "sends up to 10 requests" in study.attriflow("check", "study.yaml", **environment)
    api.finished = False
    command = study.command("run", "study.yaml", "--rehearse", "--cores", "1")
    with subprocess.Popen(
        command,
        cwd=study.folder,
        env=os.environ | environment,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        assert any("explain/dmdintel/0: done" in line for line in process.stderr)
        os.killpg(process.pid, signal.SIGKILL)
    assert len(api.batches) == 1
    api.finished = True
    study.output = study.attriflow("launch", "study.yaml", "--rehearse", "--executor", "local", **environment)
    study.batches, study.billed = len(api.batches), len(api.billed)
    return study


def test_a_missing_token_and_key_stop_the_run_before_any_job(tmp_path, models, services):
    study = study_with_services(tmp_path, models)
    without = {"HF_TOKEN": "", "OPENAI_API_KEY": "", "HF_HOME": str(tmp_path / "empty-cache")}
    _, output = study.run(succeeds=False, **services[1] | without)
    assert "'org/judge' is gated" in output and "Export it as OPENAI_API_KEY" in output
    assert not (study.folder / "results").exists()


def test_a_rehearsal_works_on_while_its_batch_waits_and_attaches_again_after_a_kill(study):
    output = study.output
    assert "waiting again for the batch" in output and (study.batches, study.billed) == (1, 6)
    assert "Left out: The data set 'news'" in output and "'good' is read from the token" in output
    assert re.search(r"finetune +2 .*Projected for the full study, without news: .* GPU hours", output, re.DOTALL)
    assert "will likely flag integrated_gradients as not converged" in output and "will flag d." not in output
    results = study.folder / "results/study-rehearsal"
    assert not study.results.exists() and [path.name for path in (results / "runs/d/llama").iterdir()] == ["seed-3"]
    page = (results / "details.html").read_text()
    assert all(
        part in page for part in ("This is a rehearsal", "model-labelled by org/judge", "cosines", "eigenvalues")
    )
    assert set(pd.read_csv(results / "claims.csv")["verdict"]) == {"not tested"}
    counts = pd.read_csv(results / "references.csv").set_index(["reference", "quantity"]).sort_index()["value"]
    assert counts["open", "invented_words"].item() == 0 and counts["open", "rationales"].item() == 6


def test_the_full_study_pays_only_for_what_the_rehearsal_did_not(study, services, tmp_path):
    study, (api, environment) = study.copied(tmp_path / "copy"), services
    study.run("--", "results/study/references/d/gpt", **environment)
    texts = json.loads((study.results / "data/d/test/split.json").read_text())["examples"]
    assert len(api.billed) == len(set(api.billed)) == texts == 10
    assert "sends 0 requests" in study.attriflow("check", "study.yaml", **environment | {"OPENAI_API_KEY": ""})


def test_check_counts_the_jobs_that_a_change_reruns(study, monkeypatch, capsys):
    monkeypatch.chdir(study.folder)

    def waiting():
        study.command()
        check(study.folder / "study.yaml", rehearse=True)
        return int(re.search(r"jobs; (\d+) are still to run", capsys.readouterr().out)[1])

    assert waiting() == 0
    monkeypatch.setitem(study.config["datasets"]["d"], "system", "Be briefer.")
    assert waiting() == len(
        ["finetune", "predict", "calibrate", *["explain"] * 4, "evaluate", "aggregate", "report", "track"]
    )


def test_a_model_that_was_cut_and_trained_whole_reruns_from_the_store(study, services):
    client = store.client(embedded_uri(study.folder / "results"))
    runs = client.search_runs([client.get_experiment_by_name("study-rehearsal").experiment_id])
    run = next(run for run in runs if run.data.params.get("method") == "dmdintel")
    output = study.attriflow("rerun", run.info.run_id, **services[1] | {"OPENAI_API_KEY": ""})
    assert "Reproduced" in output and re.search(r"matches +\S+/whole/model.safetensors", output)


def test_jobs_share_out_the_gpus_and_all_explain_the_one_predicted_class(tmp_path, models):
    (tmp_path / "watch.py").write_text(WATCH_GPU)
    methods = [{"method": "watch", "name": f"w{n}"} for n in range(4)]
    study = Study.small(
        tmp_path, models, device="auto", plugins=["watch.py"], methods=[*methods, "omenn"], metrics=["class_seen"]
    )
    del study.config["models"]["llama"]["finetune"]
    folder, cuda = study.results / "runs/d/llama/seed-0", {"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b"}
    study.run("--", "results/study/runs/d/llama/seed-0/predict", **cuda)
    # As if every example were a tie that the prediction job had settled the other way.
    flipped = {name: 1 - predicted for name, predicted in read_json(folder / "predict/predictions.json").items()}
    write_json(folder / "predict/predictions.json", flipped)
    outlines = pd.read_parquet(folder / "predict/outlines.parquet")
    outlines["target"] = outlines["predicted"] = 1 - outlines["predicted"]
    outlines.to_parquet(folder / "predict/outlines.parquet", schema=ATTRIBUTION_SCHEMA, index=False)
    record = read_provenance(folder / "predict")
    record.outputs = {name: sha256_file(folder / "predict" / name) for name in record.outputs}
    record.save(folder / "predict")
    study.attriflow("run", "study.yaml", "--cores", "4", "--", "results/study/aggregate", **cuda)
    uses = [line.split() for line in (tmp_path / "gpus.log").read_text().splitlines()]
    at_once = [
        (a[0], b[0]) for a, b in combinations(uses, 2) if float(a[2]) < float(b[3]) and float(b[2]) < float(a[3])
    ]
    assert {gpu for gpu, *_ in uses} == {"GPU-a", "GPU-b"} and all(first != second for first, second in at_once)
    for file in folder.glob("explain/*/0/attributions.parquet"):
        assert all(row.target == row.predicted == flipped[row.example_id] for row in pd.read_parquet(file).itertuples())
    seen = study.metrics().query("metric == 'class_seen'")
    assert len(seen) == 7 * 6 and seen["value"].tolist() == seen["example_id"].map(flipped).tolist()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_study_that_demands_cuda_stops_before_any_job_and_still_plans(tmp_path, models):
    study = Study.small(tmp_path, models, device="cuda")
    assert "finetune" in study.run("--dry-run")[1]
    assert re.search("'cuda' cannot be used.*(driver|without CUDA)", study.run(succeeds=False)[1])
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("options", "on_slurm"), [([], True), (["--cores", "8"], True), (["--executor", "local"], False)]
)
def test_launch_checks_every_study_first_and_never_trains_beside_slurm(
    tmp_path, models, monkeypatch, options, on_slurm
):
    monkeypatch.chdir(tmp_path)
    Study.small(tmp_path, models).command()
    (tmp_path / "other.yaml").write_text((tmp_path / "study.yaml").read_text().replace("data.csv", "absent.csv"))
    started = []
    monkeypatch.setattr(launch.slurm_cli, "has_slurm", lambda: True)
    monkeypatch.setattr(launch.slurm_cli, "refusal", lambda request: None)
    monkeypatch.setattr(launch, "run_study", lambda config, passed, rehearse: started.append(passed) or 1)
    assert main(["launch", "study.yaml", "other.yaml", *options]) == 2 and started == []
    assert main(["launch", "study.yaml", "study.yaml", *options]) == 1
    assert started == [["--workflow-profile", "slurm"] * on_slurm + options] * 2


def test_a_run_from_before_an_option_existed_reruns_as_it_ran(tmp_path):
    old_options = {"layer": None, "layer_offset": 0, "threshold": 0.25, "debias": True, "modes": 5, "delay": 1}
    choice, tracked = MethodChoice(method="dmdintel", options={"modes": 5}), FetchedRun(None, {"j": tmp_path}, {})

    def options(stored):
        write_record(tmp_path, stage="explain", method="dmdintel", spec={"options": stored})
        return as_it_ran(choice, tracked).options

    assert options(old_options) == {"modes": 5, "bias": "empty_prompt", "precision": "model", "mode_kind": "exact"}
    assert options(METHODS.get("dmdintel").resolve_options({}, "")) == {"modes": 5}


def test_cluster_yaml_places_each_job_and_changes_the_profile_without_losing_its_gpus(tmp_path, models):
    (tmp_path / "cluster.yaml").write_text("{account: 7, gpu_partition: big, rules: {finetune: {runtime: 45}}}")
    options = "--workflow-profile slurm --executor local --cores 1 -n --quiet host --set-resources predict:mem_mb=5"
    output = Study.small(tmp_path, models).attriflow("run", "study.yaml", *options.split())
    asked = {
        rule: set(resources.split(", "))
        for rule, resources in re.findall(r"^ *rule (\w+):.*?resources: (.*?)$", output, re.M | re.S)
    }
    assert {"gpu=1", "runtime=45", "mem_mb=48000", "slurm_partition=big", "slurm_account=7"} <= asked["finetune"]
    assert not {"gpu=1", "slurm_partition=big", "mem_mb=48000"} & asked["explain_without_model"]
    assert {"gpu=1", "mem_mb=5"} <= asked["predict"] and not {"gpu=1", "slurm_partition=big"} & asked["prepare"]


def test_a_cluster_yaml_of_comments_alone_takes_slurms_defaults(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cluster.yaml").write_text("# account: my-lab\n")
    assert launch.read_cluster().resources(gpu=True) == {}


def test_ranked_words_lose_their_punctuation_with_their_texts(tmp_path, models):
    study = Study.small(tmp_path, models, datasets={"d": {"plain_text": True}}, metrics=["agreement"])
    rows = pd.read_csv(tmp_path / "data.csv")
    rows.assign(text=rows["text"] + ". Don't buy half-price!", why="Don't; half-price").to_csv(tmp_path / "data.csv")
    study.run("--", "results/study/references/d/rationale")
    rationales = read_json(study.results / "references/d/rationale/reference.json")["rationales"]
    assert [rationale["ranked"] for rationale in rationales.values()] == [["dont", "half", "price"]] * 6
