import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
import transformers

import attriflow
from attriflow.cli import main

PASSAGES = ["the phone was great", "poor camera today", "lovely screen"]
PROMPT, RESPONSE = "{context} Review: {question}", " Great phone. Poor camera."
ASKED = {"question": "the battery", "context": "the phone was great and the camera poor"}


@pytest.fixture(scope="module")
def folders(models, tmp_path_factory):
    """A checkpoint for each task."""
    made = {"generate": tiny.text_folder(models, "llama"), "classify": tiny.text_folder(models, "bert")}
    for task, loader in (
        ("answer", transformers.AutoModelForQuestionAnswering),
        ("similarity", transformers.AutoModel),
    ):
        made[task] = tmp_path_factory.mktemp(task)
        tiny.like_trained(loader.from_config(tiny.text_model("bert").config)).save_pretrained(made[task])
        tiny.pair_tokenizer().save_pretrained(made[task])
    steps = [("", "Transformer"), ("1_Pooling", "Pooling")]
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in steps]
    (made["similarity"] / "modules.json").write_text(json.dumps(modules))
    (made["similarity"] / "1_Pooling").mkdir()
    (made["similarity"] / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    return made


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(folder, *options):
        status = main(["explain", "--model", str(folder), "--json", *options])
        printed = capsys.readouterr()
        return [json.loads(line) for line in printed.out.splitlines()] if status == 0 else printed.err

    return run


def write_table(name, rows):
    with Path(name).open("w", newline="") as stream:
        if name.endswith(".csv"):
            cells = [[cell if isinstance(cell, str) else json.dumps(cell) for cell in row.values()] for row in rows]
            csv.writer(stream).writerows([list(rows[0]), *cells])
        else:
            stream.write(json.dumps(rows) if name.endswith(".json") else "\n".join(map(json.dumps, rows)))
    return name


def same(printed, explanation):
    return printed == json.loads(json.dumps(explanation.to_dict()))


def test_each_checkpoint_does_its_own_task(run, folders):
    for task, options, given in [
        ("classify", ["--text", "great"], "great"),
        ("generate", ["--text", "great"], "great"),
        ("answer", ["--field", f"context={ASKED['context']}", "--field", f"question={ASKED['question']}"], ASKED),
        ("answer", ["--pair", *ASKED.values()], ASKED),
        ("similarity", ["--pair", "great", "poor phone"], ("great", "poor phone")),
    ]:
        (printed,) = run(folders[task], *options)
        assert same(printed, *attriflow.explain(attriflow.load_model(folders[task], task), [given])), task


def test_task_chooses_another(run, folders):
    (printed,) = run(folders["answer"], "--task", "similarity", "--pair", "great", "great")
    assert printed["output"] == pytest.approx(1, abs=1e-5) and printed["response"] is None


def test_a_decoder_that_was_tuned_to_classify_does_so_unless_a_response_is_asked_for(run, folders, tmp_path):
    from attriflow.models.loading.adapters import CARD

    tuned = shutil.copytree(folders["generate"], tmp_path / "tuned")
    (tuned / CARD).write_text(json.dumps({"prompt": tiny.PROMPT, "labels": tiny.LABELS}))
    assert run(tuned, "--text", "great")[0]["response"] is None
    assert run(tuned, "--text", "great", "--response", "poor")[0]["response"] == "poor"


def test_a_classifier_whose_config_names_no_architecture_classifies(run, folders, tmp_path):
    bare = shutil.copytree(folders["classify"], tmp_path / "bare")
    (bare / "config.json").write_text(
        json.dumps(json.loads((bare / "config.json").read_text()) | {"architectures": None})
    )
    assert run(bare, "--text", "great") == run(folders["classify"], "--text", "great")


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.csv", None])
def test_passages_come_from_a_list_or_from_a_repeated_field(run, folders, name):
    row = {"context": PASSAGES, "question": "the battery"}
    repeated = [*(f"--field=context={passage}" for passage in PASSAGES), "--field=question=the battery"]
    given = ["--input", write_table(name, [row])] if name else repeated
    (printed,) = run(folders["generate"], *given, "--prompt", PROMPT, "--unit", "passage", "--response", RESPONSE)
    model = attriflow.load_model(folders["generate"], prompt=PROMPT)
    assert printed["words"] == [*PASSAGES, "the battery"]
    assert same(printed, *attriflow.explain(model, [row], unit="passage", response=RESPONSE))


def test_a_repeated_field_gives_passages_under_every_unit(run, folders):
    repeated = [*(f"--field=context={passage}" for passage in PASSAGES), "--field=question=the battery"]
    (printed,) = run(folders["generate"], *repeated, "--prompt", PROMPT, "--unit", "sentence", "--response", RESPONSE)
    assert printed["words"] == [*PASSAGES, "the battery"]


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        ("a.csv", "id,text\n1,  great phone\n", "  great phone"),
        ("a.csv", 'text\r\n"great\r\n\r\npoor\r\nphone"\r\n', "great\r\n\r\npoor\r\nphone"),
        ("a.txt", "  great phone \r\n", "  great phone"),
    ],
)
def test_the_offsets_that_are_written_count_in_the_files_own_text(run, folders, name, content, text):
    Path(name).write_bytes(content.encode())
    run(folders["classify"], "--input", name, "--method", "random", "--csv", "scores.csv")
    with Path("scores.csv").open(newline="") as stream:
        assert [text[int(row["start"]) : int(row["end"])] for row in csv.DictReader(stream)] == text.split()


@pytest.mark.parametrize("cell", ["great poor phone", "   great poor phone", "great\r\npoor phone"])
def test_a_span_counts_in_the_responses_own_cell(run, folders, cell):
    table, start = write_table("a.csv", [{"text": "the battery", "gold": cell}]), cell.index("poor")
    options = ["--input", table, "--response-column", "gold", "--span", f"{start}:{start + 4}", "--method", "random"]
    (printed,) = run(folders["generate"], *options)
    assert printed["response"][slice(*printed["details"]["span"])].strip() == "poor"


def test_one_column_may_list_titled_passages_and_a_flat_list_stays_one_text(run, folders):
    table = write_table("a.jsonl", [{"docs": [["A", ["Great.", " Poor."]], ["B", ["Today."]]], "text": ["a", "b"]}])
    options = ["--input", table, "--response", "poor", "--prompt", "Review: {review}"]
    (nested,) = run(folders["generate"], *options, "--column", "docs", "--unit", "passage")
    (flat,) = run(folders["generate"], *options, "--column", "text")
    assert nested["words"] == ["A: Great. Poor.", "B: Today."] and flat["spans"] == [[0, 1], [2, 3]]


def test_a_table_is_read_by_the_tasks_fields(run, folders):
    table = write_table(
        "a.csv", [ASKED | {"q": ASKED["question"], "text": "great", "text_pair": "poor", "gold": "poor"}]
    )
    by_default = run(folders["answer"], "--input", table)
    assert by_default == run(folders["answer"], "--pair", *ASKED.values())
    for columns in (["q", "context"], ["context", "q"]):
        assert by_default == run(folders["answer"], "--input", table, *(f"--column={name}" for name in columns))
    assert run(folders["answer"], "--input", table, "--response-column", "gold")[0]["response"] == "poor"
    assert run(folders["similarity"], "--input", table)[0]["words"] == ["great", "poor"]
    assert run(folders["classify"], "--input", table)[0]["words"] == ["great"]


def test_every_output_carries_the_parts(run, folders, tmp_path):
    options = ["--text", "the phone was great", "--response", RESPONSE, "--unit", "token", "--dtype", "float64"]
    (whole,) = run(folders["generate"], *options, "--split=sentence", "--csv=a.csv", "--latex=a.tex", "--html=a.html")
    spans = [part["details"]["span"] for part in whole["parts"]]
    texts = [RESPONSE[start:end] for start, end in spans]
    # The space before a sentence is a token of its own here, and belongs to that sentence.
    assert texts == [" Great phone.", " Poor camera."]
    assert np.sum([part["scores"] for part in whole["parts"]], 0) == pytest.approx(whole["scores"])
    for part, span in zip(whole["parts"], ("0:13", "13:26"), strict=True):
        (alone,) = run(folders["generate"], *options, "--span", span)
        assert [*part["scores"], part["output"]] == pytest.approx([*alone["scores"], alone["output"]])
    with (tmp_path / "a.csv").open(newline="") as stream:
        rows = [row for row in csv.DictReader(stream) if row["part"] == "2"]
    assert [(row["explained"], row["unit"], float(row["score"])) for row in rows] == [
        (" Poor camera.", word, score) for word, score in zip(whole["words"], whole["parts"][1]["scores"], strict=True)
    ]
    assert re.findall(r"\\textbf{(.*?)}", (tmp_path / "a.tex").read_text())[1:] == texts
    assert re.findall('<span class="af-part">(.*?)</span>', (tmp_path / "a.html").read_text()) == texts


def test_an_error_in_a_late_row_names_its_line(run, folders):
    table = write_table("a.csv", [ASKED | {"gold": "poor"}] * 66 + [ASKED | {"gold": "superb"}])
    error = run(folders["answer"], "--input", table, "--response-column", "gold", "--method", "random")
    assert error.startswith("Error: a.csv, line 68: the answer 'superb' is not in the context")


def test_a_label_that_names_two_classes_is_refused_with_both(run, models, tmp_path):
    folder = shutil.copytree(tiny.text_folder(models, "bert", classes=4), tmp_path / "cranes")
    names = {"id2label": dict(enumerate(["bittern", "crane", "cradle", "crane"]))}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | names))
    both = r"'crane' names the classes 1 \(after 'bittern'\) and 3 \(after 'cradle'\)"
    with pytest.raises(attriflow.AttriflowError, match=both):
        attriflow.explain(attriflow.load_model(folder), ["great"], target="crane")
    assert re.search(both, run(folder, "--text", "great", "--target", "crane"))
    assert [run(folder, "--text", "great", "--target", given)[0]["target"] for given in ("3", "cradle")] == [3, 2]


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("classify", "--text a --split word", "--split is for a generated text"),
        ("classify", "--text a --task classify --response b", "--task classify has no response"),
        ("classify", "--text a --generate", "gives a class, not a response"),
        ("generate", "--text a --target 1", "give --prompt and --labels"),
        ("generate", "--text a --generate --task answer", "two tasks"),
        ("generate", "--text a --generate --labels a,b", "--labels is for classifying"),
        ("generate", "--text a --response b --foil c --split word", "With a foil"),
        ("generate", "--field a", "write NAME=TEXT"),
        ("generate", "--input a.csv --csv ./a.csv", "--input and --csv both name a.csv"),
        ("answer", "--text a", "--text 1: this model needs a 'question' and a 'context'"),
        ("similarity", "--text a", "--text 1: a similarity needs two texts"),
    ],
)
def test_options_that_do_not_fit_get_one_line(run, folders, task, options, message):
    assert re.fullmatch(f"Error: .*{re.escape(message)}.*\n", run(folders[task], *options.split()))
