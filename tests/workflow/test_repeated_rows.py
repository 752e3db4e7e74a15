"""A study on a table with one row for each annotator, and several texts from each author."""

import json

import pandas as pd
import tiny
from studies import Study


def test_the_test_split_has_each_text_once_with_its_cluster_and_its_rationale(tmp_path, models):
    data = {
        "test": 100,
        "max_words": 9,
        "balanced": True,
        "columns": {"group": "author"},
        "references": {"listed": {"path": "listed.jsonl"}},
    }
    study = Study.small(tmp_path, models, datasets={"d": data}, metrics=["agreement"])
    del study.config["models"]["llama"]["finetune"]
    reviews = list(tiny.reviews(12))
    rows = [row | {"id": f"{row['id']}-{n}", "author": at // 3} for at, row in enumerate(reviews) for n in range(5)]
    pd.DataFrame(rows).to_csv(tmp_path / "data.csv", index=False)
    listed = [json.dumps({"id": f"{row['id']}-0", "words": [row["why"]]}) for row in reviews]
    (tmp_path / "listed.jsonl").write_text("\n".join(listed))

    study.run("--", "results/study/report")

    clusters = json.loads((study.results / "data/d/test/clusters.json").read_text())
    authors = {row["id"]: row["author"] for row in rows}
    assert len(clusters) == 12 and len({(authors[name], cluster) for name, cluster in clusters.items()}) == 4
    assert set(clusters.values()) == {0, 1, 2, 3}
    rationales = json.loads((study.results / "references/d/listed/reference.json").read_text())["rationales"]
    assert {name.split("-")[0]: rationale["ranked"] for name, rationale in rationales.items()} == {
        row["id"]: [row["why"]] for row in reviews
    }
    assert "48 that are copies of another example" in study.pages()
    times = pd.read_csv(study.results / "summary.csv").query("metric == 'seconds' and `class` == 'all'")
    assert set(zip(times["n_examples"], times["n_clusters"], strict=True)) == {(12, 4)}
    setup = (study.results / "tables/setup.tex").read_text()
    for choice in ("1 to 9 words", "equally many examples of each class", "48 that are copies", "in 4 clusters"):
        assert choice in setup
