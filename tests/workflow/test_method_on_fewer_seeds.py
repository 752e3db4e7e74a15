"""A whole study in which one method has `max_seeds`."""

import re

import pandas as pd
import pytest
import tiny
from studies import Study

from attriflow.errors import AttriflowError
from attriflow.study.config.loading import load_config


def test_the_report_mlflow_and_a_comparison_know_that_the_method_has_fewer_seeds(tmp_path, models):
    methods = [{"method": "occlusion", "max_seeds": 1}, "gradient_norm"]
    changes = {"datasets": {"d": {"test": 12}}, "evaluation": {"alternatives": {"rank_by": "magnitude"}}}
    study = Study.small(tmp_path, models, seeds=[4, 2, 3], methods=methods, **changes)
    pd.DataFrame(tiny.reviews(200)).to_csv(study.folder / "data.csv", index=False)  # Enough to learn the task.
    ran, output = study.run()
    assert [key for key in ran if "occlusion" in key] == ["runs/d/llama/seed-4/explain/occlusion/0"]
    assert pd.read_csv(study.results / "missing.csv").empty

    # It has the best mean here, and would be first and bold.
    rows = pd.read_csv(study.results / "main_table.csv").set_index("method")
    assert rows["mean"].idxmax() == "occlusion" and rows["n_seeds"].to_dict() == dict.fromkeys(rows.index, 3) | {
        "occlusion": 1
    }
    assert re.search(r", occlusion \S+ \(not ranked: 1 seed\)\n", output)
    table = (study.results / "tables/main.tex").read_text()
    (row,) = (line for line in table.splitlines() if "(1 seed)" in line and "&" in line)
    assert "textbf" not in row and "textbf" in table
    for text in (table, output, study.pages()):
        assert "easier to pass" in text
        assert "ran under only 1 of the 3 seeds" in text and "With fewer than three seeds" not in text
    assert "Occlusion (under the seed 4 only)" in (study.results / "tables/setup.tex").read_text()

    names = [run.data.params.get("method") for run in study.tracked()[1]]
    assert (names.count("occlusion"), names.count("gradient_norm")) == (1, 3)

    study.config["methods"][0]["max_seeds"] = 2
    ran, output = study.run()
    assert [key for key in ran if "/explain/" in key] == ["runs/d/llama/seed-2/explain/occlusion/0"]
    assert "are equal on the examples and seeds that both have" in output, output


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"method": "omenn", "max_seeds": 0}, "max_seeds"),
        ({"method": "omenn", "max_seeds": [0, 1]}, "max_seeds"),
        ({"method": "omenn", "seeds": 1}, "max_seeds"),
        ({"method": "random", "max_seeds": 1}, "runs under every seed"),
    ],
)
def test_a_wrong_number_of_seeds_is_refused(tmp_path, models, entry, message):
    Study.small(tmp_path, models, seeds=[0, 1], methods=[entry]).command()
    with pytest.raises(AttriflowError, match=message):
        load_config(tmp_path / "study.yaml")
