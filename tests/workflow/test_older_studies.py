"""Studies that commits 8cd7625 and ae994b7 made. Each archive is a whole project, less `.snakemake` and the logs."""

import tarfile
from pathlib import Path

import pandas as pd
import pytest
import yaml
from studies import Study

import attriflow


@pytest.mark.parametrize("version", ["1", "2"])
def test_it_opens_retrains_nothing_keeps_its_runs_and_reruns_from_an_old_id(tmp_path, version):
    with tarfile.open(Path(__file__).with_name(f"format-{version}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    study = Study(tmp_path / "project", yaml.safe_load((tmp_path / "project/study.yaml").read_text()))
    old_values, old_runs = study.metrics(), {run.info.run_name: run for run in study.tracked()[1]}
    assert old_runs["omenn"].data.tags["attriflow.format_version"] == version

    stored = attriflow.load_study(study.results)
    assert set(stored.explanations(method="omenn")["example_id"]) == set(stored.metrics["example_id"])

    ran, output = study.run()
    assert "The earlier numbers are kept" in output and "Moved beyond noise" not in output, output
    (earlier,) = (study.results / "earlier").iterdir()
    pd.testing.assert_frame_equal(attriflow.load_study(earlier).metrics, stored.metrics)
    assert "aggregate" in ran and not [key for key in ran if key.endswith("/model") or key.startswith("down")]
    values = study.metrics()
    pd.testing.assert_frame_equal(
        values[values["metric"].isin(old_values["metric"])].reset_index(drop=True), old_values, atol=1e-4
    )
    client, runs = study.tracked()
    kept = {run.info.run_id: run for run in runs}
    for old in old_runs.values():
        now = kept[old.info.run_id]
        assert (now.data.metrics, now.data.params) == (old.data.metrics, old.data.params)
        assert client.list_artifacts(old.info.run_id)
    assert [kept[old_runs[name].info.run_id].data.tags["current"] for name in ("d/llama/seed-0", "omenn")] == [
        "true",
        "false",
    ]

    old_id = old_runs["omenn"].info.run_id
    name = "omenn" if version == "1" else "omenn seed-0 d/llama"  # At first, a method's run had no param `seed`.
    assert kept[old_id].info.run_name == f"(replaced {old_id[:6]}) {name}"
    parent = client.get_run(old_runs["d/llama/seed-0"].info.run_id)
    (model,) = client.search_logged_models([parent.info.experiment_id])
    assert (model.source_run_id, model.tags["current"]) == (parent.info.run_id, "true")
    assert all("runs:/" in used.dataset.source for used in parent.inputs.dataset_inputs if "train" in used.dataset.name)

    output = study.attriflow("rerun", old_runs["omenn"].info.run_id, "--tracked-adapter")
    assert "Reproduced" in output and "Drift in model: none" in output
