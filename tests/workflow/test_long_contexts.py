"""A study finds an answer at the end of a long context, and says what was searched in windows and what was cut."""

import json
import random

import tiny
from studies import Study

import attriflow


def test_a_study_explains_answers_beyond_the_first_window_and_warns_of_other_cuts(tmp_path, models):
    contexts = [" ".join([*random.Random(seed).choices(tiny.FILLER, k=300), "superb", "today"]) for seed in range(4)]
    rows = [{"id": f"q{at}", "question": "the camera", "context": text} for at, text in enumerate(contexts)]
    (tmp_path / "long.jsonl").write_text("\n".join(json.dumps(row | {"answer": "superb"}) for row in rows))
    answers = {"path": "long.jsonl", "task": "answer", "columns": {"response": "answer"}}
    pairs = {"path": "long.jsonl", "task": "similarity", "fields": ["question", "context"]}
    config = {
        "datasets": {"answer": answers, "similarity": pairs},
        "models": {
            task: {"id": str(tiny.task_folder(models, task)), "datasets": [task]} for task in ("answer", "similarity")
        },
        "methods": ["omenn"],
        "metrics": ["top_k_drop"],
        "device": "cpu",
    }
    study = Study(tmp_path, config)
    _, output = study.run("--", "results/study/report")
    assert "4 of the 4 contexts do not fit the model. They are searched in overlapping windows" in output
    assert "on similarity: 4 of the 4 inputs do not fit" in output and "on answer: 4 of the 4 inputs" not in output
    explained = attriflow.load_study(study.results).explanations(dataset="answer", method="omenn")
    assert [list(words[-2:]) for words in explained["words"]] == [["superb", "today"]] * 4
