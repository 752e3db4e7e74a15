from studies import Study


def test_a_model_used_as_it_is_is_rerun_on_the_examples_that_it_shared_with_a_trained_one(tmp_path, models):
    study = Study.small(tmp_path, models, datasets={"d": {"test": 20}}, metrics=["agreement"])
    study.config["models"]["as_it_is"] = {"id": study.config["models"]["llama"]["id"]}
    study.run()
    (run,) = [run for run in study.tracked()[1] if run.info.run_name == "d/as_it_is/seed-0"]
    assert "Reproduced" in study.attriflow("rerun", run.info.run_id)
