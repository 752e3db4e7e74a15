"""Passages and their evidence, in the shapes in which they are published."""

import json
import os
from pathlib import Path

import datasets
import pandas as pd
import pytest

from attriflow import AttriflowError
from attriflow.data.config import Dataset
from attriflow.data.references.rationales import from_marks
from attriflow.data.stored_splits import load_split, save_split
from attriflow.errors import AttriflowWarning

TITLES = ["Rome", "1984", "Ann's 😀"]
SENTENCES = [["It is old.", " It is in Italy."], ["A novel."], ["She said\r\n'hi'.", " ", " She left."]]
PASSAGES = ["Rome: It is old. It is in Italy.", "1984: A novel.", "Ann's 😀: She said\n'hi'. She left."]
BODIES = [passage.split(": ")[1] for passage in PASSAGES]
HOTPOT = {"context": list(zip(TITLES, SENTENCES, strict=True)), "facts": [["Rome", 1], [TITLES[2], 2]]}
ON_THE_HUB = {
    "context": {"title": TITLES, "sentences": SENTENCES},
    "facts": {"title": ["Rome", TITLES[2]], "sent_id": [1, 2]},
}
WRITERS = {
    "a.jsonl": lambda rows, path: path.write_text("\n".join(map(json.dumps, rows))),
    "a.json": lambda rows, path: path.write_text(json.dumps(rows, indent=1)),
    "json.csv": lambda rows, path: as_json_cells(rows).to_csv(path),
    "json.tsv": lambda rows, path: as_json_cells(rows).to_csv(path, sep="\t"),
    "json.xlsx": lambda rows, path: as_json_cells(rows).to_excel(path),
    "python.csv": lambda rows, path: pd.DataFrame(rows).to_csv(path),
    "a.parquet": lambda rows, path: pd.DataFrame(rows).to_parquet(path),
    "hub": lambda rows, path: datasets.DatasetDict(validation=datasets.Dataset.from_list(rows)).save_to_disk(path),
}


def as_json_cells(rows):
    return pd.DataFrame(rows).map(lambda cell: cell if isinstance(cell, str) else json.dumps(cell))


def read_file(path, columns, **settings):
    source = "hub" if path.is_dir() else "table"
    settings = {"task": "generate", "fields": ["question", "context"], "unit": "passage"} | settings
    dataset = Dataset(source=source, path=str(path), columns=columns, **settings)
    return dataset.origin.load().read(path, dataset).records


def read(path, cells, evidence="facts", response=None, **settings):
    WRITERS[path.name]([{"question": " Where is it? ", **cells}], path)
    (record,) = read_file(path, {"evidence": evidence, "response": response}, **settings)
    return record


def evidence_of(record):
    return [record.text[start:end] for start, end in from_marks([record]).rationales[record.id].marked]


@pytest.mark.parametrize("unit", ["passage", "sentence"])
@pytest.mark.parametrize(
    ("cells", "name"),
    [*((HOTPOT, name) for name in list(WRITERS)[:-2]), *((ON_THE_HUB, name) for name in WRITERS)],
)
def test_hotpotqas_shapes_read_alike_from_every_format(tmp_path, cells, name, unit):
    record = read(tmp_path / name, cells, unit=unit)
    assert record.parts.as_given() == {"question": "Where is it?", "context": PASSAGES}
    assert evidence_of(record) == ["It is in Italy.", "She left."]
    assert read(tmp_path / f"{name}", cells, evidence=None, unit=unit).parts.as_given()["context"] == PASSAGES


def test_passages_and_evidence_survive_being_stored(tmp_path):
    save_split([read(tmp_path / "a.jsonl", HOTPOT)], tmp_path / "split")
    (record,) = load_split(tmp_path / "split")
    assert record.parts.as_given()["context"] == PASSAGES and evidence_of(record) == ["It is in Italy.", "She left."]


@pytest.mark.parametrize("name", ["a.jsonl", "python.csv"])
@pytest.mark.parametrize(
    "context",
    [
        [{"title": "T", "paragraph_text": body, "is_supporting": body == BODIES[1]} for body in BODIES],
        [{"title": "T", "text": body, "has_answer": body == BODIES[1]} for body in BODIES],
        {"title": ["T"] * 3, "passage_text": BODIES, "is_selected": [0, 1, 0]},
    ],
    ids=["MuSiQue", "DPR", "MS MARCO"],
)
def test_passages_may_say_themselves_that_they_are_evidence(tmp_path, context, name):
    assert evidence_of(read(tmp_path / name, {"context": context}, evidence="context")) == ["T: A novel."]


@pytest.mark.parametrize("name", ["a.jsonl", "json.csv"])
@pytest.mark.parametrize(
    ("facts", "numbers"),
    [
        (["Rome", "1984"], [0, 1]),
        ("1984", [1]),
        (2, [2]),
        ("0, 2", [0, 2]),
        ([0.0, 2.0], [0, 2]),
        ([1, 0, 1], [0, 2]),
        ([False, True, False], [1]),
        (["A novel."], [1]),
        ([], []),
        ("", []),
    ],
)
def test_evidence_is_named_by_title_text_number_or_flag(tmp_path, facts, numbers, name):
    assert evidence_of(read(tmp_path / name, HOTPOT | {"facts": facts})) == [PASSAGES[number] for number in numbers]


def test_dprs_positive_passages_are_told_from_others_with_their_title_and_all_its_answers_are_right(tmp_path):
    context = [{"title": "T", "text": body} for body in BODIES]
    cells = {"context": context, "facts": context[1:2], "answers": ["Rome", "in Italy"]}
    record = read(tmp_path / "a.json", cells, response="answers")
    assert evidence_of(record) == ["T: A novel."] and record.extra["answers"] == ["Rome", "in Italy"]


@pytest.mark.parametrize("cell", [["a b", "c"], '["a b", "c"]', "['a b'\n 'c']"])
def test_a_flat_list_is_passages_where_they_are_asked_for(tmp_path, cell):
    assert evidence_of(read(tmp_path / "a.jsonl", {"context": cell, "facts": 1}, unit="sentence")) == ["c"]
    assert read(tmp_path / "a.jsonl", {"context": cell}, evidence=None).parts.as_given()["context"] == ["a b", "c"]


@pytest.mark.parametrize(
    ("text", "unit"),
    [("[1]", "passage"), ("[[Rome]] is old.", "passage"), ('{"a": 1}', "sentence"), ('[{"text": "hi"}]', "word")],
)
def test_a_text_in_brackets_stays_a_text(tmp_path, text, unit):
    assert read(tmp_path / "a.jsonl", {"context": text}, evidence=None, unit=unit).parts.texts[1] == text


def test_evidence_that_the_row_lacks_gets_a_warning(tmp_path):
    with pytest.warns(AttriflowWarning, match="line 1: 'facts' names a passage or a sentence that the row lacks"):
        record = read(tmp_path / "a.jsonl", HOTPOT | {"facts": [["Rome", 902], ["Paris", 0], ["1984", 0]]})
    assert evidence_of(record) == ["A novel."]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"context": '[["Rome", ["It is'}, "column 'context': this begins as a list, but is broken"),
        ({"context": "{'title': array(['Rome'], dtype=object)}"}, "begins as a list"),
        ({"context": [{"body": "a"}]}, "passage 1: expected a text"),
        ({"context": '[{"body": "a"}]'}, "passage 1: expected a text"),
        ({"context": ["a", None]}, "passage 2: expected a text"),
        ({"context": ["a", " "]}, "passage 2: the text is empty"),
        ({"context": []}, "the text is empty"),
        ({"context": "One text."}, "needs one explained field that lists passages, and there are 0"),
        ({"facts": [True, False]}, "2 flags for 3 passages"),
        ({"facts": [0, 0, 1, 0]}, "4 flags for 3 passages"),
        ({"context": ["a", "b"], "facts": [0, 1]}, "could be passages' numbers"),
        ({"facts": ["Rome", 1]}, "titles and numbers are mixed"),
        ({"facts": [["Rome", "first"]]}, "expected a passage's title or number"),
        ({"facts": '[["Rome", 1]'}, "column 'facts': this begins as a list"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, cells, message):
    with pytest.raises(AttriflowError, match=f"a.jsonl, line 1.*{message}"):
        read(tmp_path / "a.jsonl", HOTPOT | cells)


def test_passages_without_flags_are_not_all_their_own_evidence(tmp_path):
    with pytest.raises(AttriflowError, match="each needs true or false under one of is_supporting"):
        read(tmp_path / "a.jsonl", ON_THE_HUB, evidence="context")


@pytest.mark.skipif(not os.environ.get("ATTRIFLOW_TEST_DATA"), reason="ATTRIFLOW_TEST_DATA names no real data.")
def test_the_published_hotpotqa_marks_its_supporting_sentences():
    path = Path(os.environ["ATTRIFLOW_TEST_DATA"], "hotpotqa", "dev_distractor_50.json")
    records = read_file(path, {"id": "_id", "response": "answer", "evidence": "supporting_facts"})
    for record, row in zip(records, json.loads(path.read_text()), strict=True):
        sentences = dict(row["context"])
        assert sorted(evidence_of(record)) == sorted(
            sentences[title][n].strip() for title, n in row["supporting_facts"]
        )
        assert (record.id, len(record.parts.as_given()["context"])) == (row["_id"], len(row["context"]))
