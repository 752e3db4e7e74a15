import pandas as pd
from studies import Study


def test_a_model_used_as_it_is_is_rerun_on_the_examples_that_it_shared_with_a_trained_one(tmp_path, models):
    study = Study.small(tmp_path, models, datasets={"d": {"test": 20}}, metrics=["agreement"])
    study.config["models"]["as_it_is"] = {"id": study.config["models"]["llama"]["id"]}
    study.run()
    (run,) = [run for run in study.tracked()[1] if run.info.run_name == "d/as_it_is/seed-0"]
    assert "Reproduced" in study.attriflow("rerun", run.info.run_id)


def test_one_method_is_rerun_on_a_file_that_has_lost_rows_and_names_the_drift(tmp_path, models):
    study = Study.small(tmp_path, models, methods=["omenn", "occlusion"])
    del study.config["models"]["llama"]["finetune"]
    study.run()
    rows = pd.read_csv(tmp_path / "data.csv")
    rows[~rows["id"].isin(study.metrics()["example_id"][:1])].to_csv(tmp_path / "data.csv", index=False)
    (run,) = [run for run in study.tracked()[1] if run.data.params.get("method") == "omenn"]
    output = study.attriflow("rerun", run.info.run_id, succeeds=False)
    assert "holds other examples" in output and "Metrics that differ: accuracy_drop" in output
