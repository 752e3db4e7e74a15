"""`attriflow.evaluate` gives the tables of a study on the same inputs: texts, generated answers and pictures."""

import numpy as np
import pandas as pd
import pytest
import tiny
from studies import Study

import attriflow
from attriflow.analysis.verdicts import NEEDED

REVIEWS = pd.DataFrame(tiny.reviews(14)).assign(author=[*"aabb", *"cdefghijkl"])
REVIEWS.loc[[0, 5], "label"] = REVIEWS["label"][[5, 0]].tolist()  # The model gets these two wrong.
QUESTION = "Context: {text}\nQuestion: {question}\nAnswer:"
METHODS = ["omenn", {"method": "gradient_shap", "name": "sampled", "options": {"samples": 2}}]
METRICS = {
    "texts": ["agreement", "faithfulness", "removal_error", "randomisation"],
    "answers": ["top_k_drop", {"metric": "datamodeling", "name": "few", "options": {"masks": 5}}],
    "pictures": [{"metric": "patch_deletion", "options": {"patch": 8}}],
}
EVALUATION = {"k": [2], "alternatives": {"rank_by": ["magnitude"]}}


@pytest.fixture(scope="module")
def study(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    REVIEWS.assign(question="quite good").to_csv(folder / "reviews.csv", index=False)
    for number in range(12):
        (folder / f"pictures/LABEL_{number % 3}").mkdir(parents=True, exist_ok=True)
        tiny.picture(number).save(folder / f"pictures/LABEL_{number % 3}/{number}.png")
    table = {"path": "reviews.csv", "test": 14}
    datasets = {
        "texts": table
        | {"labels": tiny.LABELS, "prompt": tiny.PROMPT, "columns": {"rationale": "why", "group": "author"}},
        "answers": table
        | {
            "task": "generate",
            "prompt": QUESTION,
            "max_new_tokens": 3,
            "fields": ["text", "question"],
            "explained_fields": ["text"],
        },
        "pictures": {"source": "image_folder", "path": "pictures", "test": 12},
    }
    folders = tiny.planted_folder(models), tiny.text_folder(models, "llama"), tiny.image_folder(models, "vit")
    config = {
        "datasets": datasets,
        "models": {name: {"id": str(path), "datasets": [name]} for name, path in zip(datasets, folders, strict=True)},
        "methods": METHODS,
        "metrics": [
            (entry if isinstance(entry, dict) else {"metric": entry}) | {"datasets": [name]}
            for name, entries in METRICS.items()
            for entry in entries
        ],
    }
    study = Study(folder, config | {"evaluation": EVALUATION, "seeds": [3], "ours": "omenn", "device": "cpu"})
    study.run("--", "results/study/aggregate")
    return study


def arguments_for(study, name):
    folder = study.config["models"][name]["id"]
    if name == "texts":
        return {
            "model": attriflow.load_model(folder, prompt=tiny.PROMPT, labels=tiny.LABELS),
            "inputs": REVIEWS["text"],
            "ids": REVIEWS["id"],
            "true_labels": REVIEWS["label"],
            "groups": REVIEWS["author"],
            "references": {"rationale": [[why] for why in REVIEWS["why"]]},
        }
    if name == "answers":
        return {
            "model": attriflow.load_model(folder, prompt=QUESTION),
            "inputs": REVIEWS[["text"]].assign(question="quite good"),
            "ids": REVIEWS["id"],
            "fields": ["text"],
            "max_new_tokens": 3,
        }
    files = sorted((study.folder / "pictures").glob("*/*.png"))
    return {
        "model": attriflow.load_model(folder),
        "inputs": files,
        "ids": [f"{file.parent.name}/{file.name}" for file in files],
        "true_labels": [file.parent.name for file in files],
    }


def comparable(frame):
    """The rows in a fixed order, without times, residuals, and what the study's other data sets change."""
    frame = frame.drop(columns=["dataset", "model", "n_tests", "p_adjusted", *NEEDED], errors="ignore")
    if "metric" in frame:
        frame = frame[~frame["metric"].astype(str).str.contains("seconds|completeness_error")]
    frame = frame.astype(object).fillna(np.nan).infer_objects()
    names = [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
    return frame.sort_values(names).reset_index(drop=True)


@pytest.mark.parametrize("name", METRICS)
def test_the_values_means_and_tests_are_a_studys(study, name):
    stored = attriflow.load_study(study.results)
    result = attriflow.evaluate(
        **arguments_for(study, name), methods=METHODS, metrics=METRICS[name], seed=3, ours="omenn", **EVALUATION
    )
    assert result.metrics["value"].std() > 0
    pairs = [(result.metrics, stored.metrics), (result.summary, stored.summary), (result.verdicts, stored.verdicts)]
    pairs += [(result.table(table), stored.table(table)) for table in ("comparisons", "ours", "flags", "alternatives")]
    for ours, theirs in pairs:
        assert list(ours) == list(theirs)
        expected = comparable(theirs[theirs["dataset"] == name])
        pd.testing.assert_frame_equal(comparable(ours), expected, check_dtype=False, rtol=1e-3, atol=1e-4)
