"""One study of answers, foils, chats and pairs."""

import json

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score
from studies import Study

import attriflow
from attriflow.seeding import derive_rng

PROMPT = "Review: {context}\n{question}\nSentiment:"
SENTENCES = ["The phone was <b>.", "A camera was poor.", "Quite lovely screen."]
RUNS = "runs/{}/seed-0"


@pytest.fixture(scope="module")
def study(tmp_path_factory, models):
    folder, context = tmp_path_factory.mktemp("structured"), " ".join(SENTENCES)
    questions = [
        {"id": word, "question": f"the {about}", "answers": [{"text": word, "answer_start": context.index(word)}]}
        for word, about in (("poor", "camera"), ("lovely", "screen"), ("phone", "battery"))
    ]
    (folder / "squad.json").write_text(json.dumps({"data": [{"paragraphs": [{"context": context, "qas": questions}]}]}))
    rows = pd.DataFrame(tiny.reviews(40)).assign(other="the battery today", good="great", bad="awful")
    rows["at"] = [text.split().index(word) for text, word in zip(rows["text"], rows["why"], strict=True)]
    rows["chat"] = [json.dumps([{"role": "user", "content": text}]) for text in rows["text"]]
    rows.to_csv(folder / "rows.csv", index=False)
    padding = " the phone " * 90
    texts = {"early": f"awful{padding}", "late": f"{padding}great", "short": "great phone"}
    cut = [(name, text, int("great" in text), "great" if "great" in text else "awful") for name, text in texts.items()]
    pd.DataFrame(cut, columns=["id", "text", "label", "rationale"]).assign(split="test").to_csv(
        folder / "long.csv", index=False
    )
    table = {"path": "rows.csv", "test": 4}
    datasets = {
        "squad": {"source": "squad", "path": "squad.json", "prompt": PROMPT},
        "foils": table | {"task": "generate", "columns": {"response": "good", "foil": "bad"}},
        "chats": table
        | {
            "task": "generate",
            "columns": {"messages": "chat", "response": "good"},
            "response": "generated",
            "max_new_tokens": 3,
        },
        "pairs": table
        | {
            "fields": ["other", "text"],
            "labels": tiny.LABELS,
            "references": {"own": {"kind": "positions", "columns": {"text": "at"}}},
        },
        "long": {
            "path": "long.csv",
            "labels": tiny.LABELS,
            "prompt": tiny.PROMPT,
            "columns": {"rationale": "rationale"},
        },
    }
    llama = {"id": str(tiny.text_folder(models, "llama")), "datasets": ["squad", "foils", "chats", "long"]}
    bert = {"id": str(tiny.text_folder(models, "bert")), "datasets": ["pairs"], "finetune": {}}
    methods = ["omenn", *({"method": name, "datasets": ["squad"]} for name in ("context_cite", "dmdintel"))]
    config = {"datasets": datasets, "models": {"llama": llama, "bert": bert}, "methods": methods, "device": "cpu"}
    study = Study(folder, config | {"evaluation": {"agreement_on": "all"}})
    study.output = study.run()[1]
    return study


def values(study, dataset, method):
    rows = study.metrics().query("dataset == @dataset and method == @method")
    return rows.pivot(index="example_id", columns="metric", values="value")


def test_the_metrics_of_an_answer_equal_those_from_plain_transformers(study):
    lm = attriflow.load_language_model(study.config["models"]["llama"]["id"], prompt=PROMPT, device="cpu")
    tokenizer, fields = lm.prompter.tokenizer, {"context": " ".join(SENTENCES), "question": "the camera"}
    (found,) = attriflow.explain(lm, [fields], response="poor", unit="sentence", fields=["context"])
    (poor,) = tokenizer.encode("poor", add_special_tokens=False)

    def logits(kept):
        request = PROMPT.format(**fields | {"context": " ".join(np.array(SENTENCES)[kept])})
        ids = tokenizer.apply_chat_template([{"role": "user", "content": request}], add_generation_prompt=True)
        return lm.model(torch.tensor([ids["input_ids"]])).logits[0, -1].double()

    ours, everything = values(study, "squad", "omenn").loc["poor"], np.ones(3, bool)
    drop = logits(everything).log_softmax(0) - logits(found.scores < found.scores.max()).log_softmax(0)
    assert ours["log_probability_drop_at_1"] == pytest.approx(drop[poor].item(), abs=1e-4)
    masks = derive_rng(0, "datamodeling", "poor").random((32, 3)) < 0.5
    outputs = [(row[poor] - row.mean()).item() for row in map(logits, masks)]
    assert ours["lds"] == pytest.approx(spearmanr((masks * found.scores).sum(1), outputs).statistic)
    assert ours["evidence_rank/answer"] == 1 / (found.scores >= found.scores[1]).sum()


def test_the_controls_know_position_and_overlap(study):
    assert values(study, "squad", "overlap_control")["evidence_first/answer"].tolist() == [1, 1, 1]
    assert values(study, "squad", "position_control")["evidence_rank/answer"].to_dict() == {
        "phone": 1,
        "poor": 1 / 2,
        "lovely": 1 / 3,
    }
    assert "same for every response" in pd.read_csv(study.results / "skipped.csv")["reason"].item()


def test_marks_in_one_field_of_a_pair_judge_that_field_alone(study):
    stored = pd.read_parquet(study.results / RUNS.format("pairs/bert") / "explain/omenn/0/attributions.parquet")
    marked, ours = pd.read_csv(study.folder / "rows.csv").set_index("id")["at"], values(study, "pairs", "omenn")
    for row in stored.itertuples():
        scores = row.scores[row.fields == "text"]
        assert ours.loc[row.example_id, "auroc/own"] == roc_auc_score(
            np.arange(len(scores)) == marked[row.example_id], scores
        )
    assert ours["comprehensiveness"].notna().all() and list(stored["fields"][0][:3]) == ["other"] * 3


def test_the_report_shows_responses_and_judges_only_generated_ones(study):
    page = study.pages()
    assert "<u>phone</u>" in page and "and not <i>awful</i>" in page and "was &lt;b&gt;." in page
    accuracy = pd.read_csv(study.results / "models.csv").set_index("dataset")["test_accuracy"].drop("long")
    assert accuracy.isna().to_dict() == {"chats": False, "foils": True, "pairs": False, "squad": True}
    assert "squad: log_probability_drop_at_1" in study.output


def test_evidence_that_a_cut_removes_is_counted_and_reported(study):
    rows = pd.read_csv(study.results / "references.csv").query("quantity == 'evidence_cut'")
    assert rows[["dataset", "model", "value"]].to_numpy().tolist() == [["long", "llama", 1]]
    assert "Warning for llama on long: In 1 of the examples, evidence" in study.output


def test_a_run_of_answers_reruns_from_the_store(study):
    run = next(run for run in study.tracked()[1] if run.data.params.get("method") == "context_cite")
    assert "Reproduced" in study.attriflow("rerun", run.info.run_id, "--tracked-data")
