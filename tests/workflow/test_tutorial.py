"""The tutorial's plug-in, configs and Python lines, as the page has them, make its study on a tiny model."""

import re

import pandas as pd
import tiny
import yaml
from studies import ROOT, Study, doc_example


def test_the_tutorial_tunes_a_method_against_a_captum_rival_within_slices(tmp_path, models, monkeypatch):
    pd.DataFrame(tiny.reviews(60))[["text", "label"]].to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "my_method.py").write_text(doc_example("docs/tutorial.md", "python", "register_method"))
    config = {}
    for block in re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL):
        config |= yaml.safe_load(block)
    config["models"]["smollm2"]["id"] = str(tiny.text_folder(models, "llama"))
    config["datasets"]["mine"]["test"] = 8
    study = Study(tmp_path, config | {"seeds": [0], "calibration_texts": 3})
    study.run("--", "results/study/report.html")

    monkeypatch.chdir(tmp_path)
    variables = {}
    exec(doc_example("docs/tutorial.md", "python", "load_study"), variables)
    assert len(variables["worst"]) == 5
    tuning, slices = (variables["study"].table(name) for name in ("tuning", "slices"))
    assert tuning["options"].tolist() == ["order=1", "order=2", "order=4"] and tuning["chosen"].sum() == 1
    assert set(slices["by"]) == {"length", "correct"}
    assert "FeatureAblation (Captum)" in (study.results / "report.html").read_text()
    assert "validation" in (study.results / "tables/setup.tex").read_text()
