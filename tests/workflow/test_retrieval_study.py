"""One study of a retrieval stack: a retriever, an extractive reader and an encoder-decoder, on nested passages."""

import json

import pandas as pd
import pytest
import tiny
import torch
import transformers
from studies import Study

PASSAGES = [
    ["phone", ["The phone was great.", " Quite lovely."]],
    ["camera", ["A camera was poor."]],
    ["screen", ["So awful."]],
]
TEXTS = ["phone: The phone was great. Quite lovely.", "camera: A camera was poor.", "screen: So awful."]
ANSWERS = {"phone": "great", "camera": "poor", "screen": "awful"}
PROMPT = "{context}\nQuestion: {question}"
SIZES = {"vocab_size": 420, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def saved(folder, network, tokenizer):
    tiny.like_trained(network).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("retrieval")
    rows = [
        {
            "_id": title,
            "question": f"the {title}",
            "answer": answer,
            "context": PASSAGES,
            "supporting_facts": [[title, 0]],
        }
        for title, answer in ANSWERS.items()
    ]
    (folder / "rows.json").write_text(json.dumps(rows))
    torch.manual_seed(0)
    bert = transformers.BertConfig(**SIZES, intermediate_size=32, initializer_range=0.2)
    t5 = transformers.T5Config(**SIZES, d_kv=8, d_ff=32, decoder_start_token_id=0, eos_token_id=2)
    networks = {
        "similarity": (transformers.BertModel(bert), tiny.pair_tokenizer()),
        "answer": (transformers.BertForQuestionAnswering(bert), tiny.pair_tokenizer()),
        "generate": (transformers.T5ForConditionalGeneration(t5), tiny.tokenizer("$A </s>", pad="<pad>")),
    }
    columns = {"id": "_id", "evidence": "supporting_facts"}
    table = {"path": "rows.json", "unit": "passage", "explained_fields": ["context"], "columns": columns}
    answered = table | {"columns": columns | {"response": "answer"}}
    datasets = {
        "similarity": table | {"task": "similarity", "fields": ["question", "context"]},
        "answer": answered | {"task": "answer"},
        "generate": answered | {"task": "generate", "prompt": PROMPT},
    }
    models = {task: {"id": saved(folder / task, *parts), "datasets": [task]} for task, parts in networks.items()}
    study = Study(folder, {"datasets": datasets, "models": models, "methods": ["omenn", "occlusion"], "device": "cpu"})
    study.output = study.run()[1]
    return study


def explained(study, task, method):
    path = study.results / f"runs/{task}/{task}/seed-0/explain/{method}/0/attributions.parquet"
    return pd.read_parquet(path).set_index("example_id")


def loaded(study, task, loader):
    folder = study.config["models"][task]["id"]
    return loader.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("task", ["similarity", "answer", "generate"])
def test_passages_are_ranked_beside_the_controls_and_omenn_adds_up(study, task):
    values = study.metrics().query("dataset == @task and metric == 'evidence_rank/evidence'")
    ranks = values.pivot(index="example_id", columns="method", values="value")
    assert ranks["position_control"].to_dict() == {"phone": 1, "camera": 1 / 2, "screen": 1 / 3}
    assert ranks["overlap_control"].tolist() == [1, 1, 1] and ranks[["omenn", "random"]].notna().all().all()
    for row in explained(study, task, "omenn").itertuples():
        assert list(row.words) == TEXTS
        assert row.scores.sum() + row.rest == pytest.approx(row.output, abs=1e-4)


@torch.no_grad()
def test_the_drop_in_similarity_equals_that_from_plain_transformers(study):
    network, tokenizer = loaded(study, "similarity", transformers.AutoModel)

    def cosine(passages):
        texts = ("the camera", "\n\n".join(passages))
        vectors = [network(torch.tensor([tokenizer.encode(text)])).last_hidden_state.mean(1) for text in texts]
        return torch.cosine_similarity(*vectors).item()

    falls = [cosine(TEXTS) - cosine([text for text in TEXTS if text != gone]) for gone in TEXTS]
    assert explained(study, "similarity", "occlusion").loc["camera", "scores"] == pytest.approx(falls, abs=1e-5)
    drop = study.metrics().query("example_id == 'camera' and method == 'occlusion' and metric == 'output_drop_at_1'")
    assert drop["value"].item() == pytest.approx(max(falls), abs=1e-5)


@torch.no_grad()
def test_an_encoder_decoders_output_equals_that_from_plain_transformers(study):
    network, tokenizer = loaded(study, "generate", transformers.AutoModelForSeq2SeqLM)
    prompt = torch.tensor([tokenizer.encode(PROMPT.format(context="\n\n".join(TEXTS), question="the camera"))])
    (poor,) = tokenizer.encode("poor", add_special_tokens=False)
    logits = network(input_ids=prompt, decoder_input_ids=torch.tensor([[0]])).logits[0, 0]
    expected = (logits[poor] - logits.mean()).item()
    assert explained(study, "generate", "omenn").loc["camera", "output"] == pytest.approx(expected, abs=1e-4)


def test_the_report_names_no_class_where_there_is_none(study):
    page = study.pages()
    assert "labelled <b>" not in page and "cosine" in page and "poor" in page
    assert "similarity: output_drop_at_1" in study.output


def test_a_run_of_extracted_answers_reruns_from_the_store(study):
    runs = {(run.data.params.get("dataset"), run.data.params.get("method")): run for run in study.tracked()[1]}
    assert "Reproduced" in study.attriflow("rerun", runs["answer", "omenn"].info.run_id, "--tracked-data")
