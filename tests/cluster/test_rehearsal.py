"""`make rehearse` takes the three paper configs to their reports, on a real SLURM whose node has no network.

They run on the CPU, with small models of the same families, generated data, and loopback stand-ins for the Hub and the
Batch API.
"""

import os
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from unittest import mock

import mocks
import pandas as pd
import papers
import preloading
import pytest
from slurm import ON_GPU, POLL_OFTEN, gpus_of, kind_of, slurm_jobs
from studies import ROOT

from attriflow.run import fork_server

pytestmark = pytest.mark.cluster
MAKE = ["make", "-f", ROOT / "Makefile", f"BIN={Path(sys.executable).parent}", "INSTALLED="]


def job_server(environment):
    """A server for jobs to fork from. The Hub's client reads its address on import, so each address needs its own."""
    with mock.patch.dict(os.environ, environment):
        return closing(preloading.job_server())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A working directory, and the two services that a login node reaches."""
    stand_ins, folder = tmp_path_factory.mktemp("stand-ins"), tmp_path_factory.mktemp("site")
    configs = " ".join(map(str, papers.write_configs(stand_ins)))
    with (
        mocks.serving(mocks.Hub(papers.repositories(stand_ins), papers.GATED)) as hub,
        mocks.serving(mocks.BatchApi()) as api,
        job_server(on_login := hub.environment(folder / "cache")) as login_server,
        job_server(on_login | {"HF_ENDPOINT": f"{hub.url}/from-node"}) as node_server,
    ):
        servers = {fork_server.ADDRESS: str(login_server.address), "NODE_WARM_SOCKET": str(node_server.address)}

        def rehearse(configs=configs, **changes):
            environment = os.environ | on_login | servers | api.environment() | {"HF_TOKEN": "hf_x"}
            command = [*MAKE, "rehearse", f"PAPERS={configs}", f"ARGS={POLL_OFTEN} --max-threads 1"]
            with (folder / "output.txt").open("w") as log:
                done = subprocess.run(command, cwd=folder, env=environment | changes, stdout=log, stderr=log)
            output = (folder / "output.txt").read_text()
            assert "Traceback" not in output, output
            return done.returncode, output

        yield folder, stand_ins, hub, api, rehearse


def test_a_missing_token_key_or_partition_stops_it_before_any_job(site):
    folder, *_, rehearse = site
    (folder / "cluster.yaml").write_text("gpu_partition: gpus")
    before = len(slurm_jobs())
    status, output = rehearse(HF_TOKEN="", OPENAI_API_KEY="")
    assert status and len(slurm_jobs()) == before and not (folder / "results").exists()
    assert "'meta-llama/Llama-3.2-3B-Instruct' is gated" in output and "'ILSVRC/imagenet-1k' is gated" in output
    assert "Export it as OPENAI_API_KEY" in output
    assert re.search(r"Set 'gpu_partition'.*cluster.yaml; the partitions for such jobs are: cpu, gpu\.", output)


def test_all_three_papers_reach_their_reports(site):
    folder, _, hub, api, rehearse = site
    (folder / "cluster.yaml").write_text("account: lab\ncpu_partition: cpu\ngpu_partition: gpu\n")
    before = len(slurm_jobs())
    status, output = rehearse()
    assert status == 0 and "Error" not in output, output
    assert output.index("Left out: The data set 'fakeddit'") < output.index("done in")
    assert len(re.findall(r"Projected for the full study.* GPU hours", output)) == 3
    for paper in ("dmdintel", "omenn", "slalom"):
        results = folder / "results" / f"{paper}-rehearsal"
        assert "This is a rehearsal" in (results / "report.html").read_text()
        assert (
            pd.read_csv(results / "missing.csv").empty and pd.read_csv(results / "rehearsal.csv")["gpu_hours"].sum() > 0
        )
    for job in slurm_jobs()[before:]:
        on_gpu = kind_of(job) in ON_GPU
        assert (job["Partition"], gpus_of(job), job["Account"]) == (("cpu", "gpu")[on_gpu], ["1"] * on_gpu, "lab")
    assert [path for _, path in hub.requests + api.requests if path.startswith("/from-node")] == []
    fetched = [path for verb, path in hub.requests if verb == "GET" and path.endswith(".parquet")]
    assert [path.rpartition("/")[2][:10] for path in fetched if "imagenet" in path] == ["validation"]
    assert not any("unsupervised" in path for path in fetched) and len(api.billed) == len(set(api.billed)) == 12
    published = pd.read_csv(folder / "results/dmdintel-rehearsal/published.csv")
    # Agreement needs correctly classified texts, which a model with random weights may lack. Masking takes all texts.
    assert published.query("quantity == 'accuracy_drop'")["ours"].notna().all()
    assert set(published["dataset"]) == {"amazon", "hatexplain"}


def test_a_manual_download_joins_without_redoing_the_rest(site):
    folder, stand_ins, _, api, rehearse = site
    papers.fakeddit(folder / "data/fakeddit")
    before = len(slurm_jobs())
    status, output = rehearse(stand_ins / "dmdintel.yaml")
    submitted = [job["Comment"] for job in slurm_jobs()[before:]]
    assert status == 0 and "Left out" not in output and len(api.billed) == 18, output
    assert {comment for comment in submitted if "fakeddit" not in comment} == {"rule_aggregate", "rule_report"}
    assert set(pd.read_csv(folder / "results/dmdintel-rehearsal/summary.csv")["dataset"]) == {
        "amazon",
        "hatexplain",
        "fakeddit",
    }
