"""The report says where DMDIntel's paper gives no layer. Its study also runs the standard alternatives."""

import pandas as pd
from studies import Study


def test_both_pages_name_the_fallback_and_only_where_there_is_one(tmp_path, models):
    # No cosine is below -1, and all are below 2.
    methods = [
        {"method": "pca", "options": {"threshold": -1}},
        {"method": "dmdintel", "options": {"threshold": 2, "delay": 1}},
        {"method": "pca", "name": "fixed", "options": {"threshold": -2, "layer": 1}},
    ]
    study = Study.small(tmp_path, models, methods=methods, evaluation={"alternatives": "standard"})
    del study.config["models"]["llama"]["finetune"]
    output = study.run("--until", "report")[1]
    report, details = ((study.results / name).read_text() for name in ("report.html", "details.html"))
    for text in (output, report):
        assert text.count("has a cosine below -1.0") == text.count("We fall back to layer") > 0
    for text in (details.partition('id="provenance"')[0], (study.results / "tables/setup.tex").read_text()):
        assert text.count("falls back to the lowest cosine") == 1 and "so PCA falls back" in text
    tried = set(pd.read_csv(study.results / "alternatives.csv")["alternative"])
    assert {"rank_by: magnitude", "faithfulness_on: correct"} < tried
