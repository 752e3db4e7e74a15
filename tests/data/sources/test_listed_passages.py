"""A list of passages is read alike under every unit and from every format, and numbers only in their own shape."""

import json

import pandas as pd
import pytest

from attriflow import AttriflowError
from attriflow.commands.explain_inputs import _input_in_row
from attriflow.data.config import Dataset
from attriflow.data.readers.tables import read_rows
from attriflow.data.sources import table
from attriflow.data.text.units import cut_into_units

PASSAGES = ["the shop is in Oslo", "the museum is in Rome"]


def read(path, row, **settings):
    if path.suffix == ".csv":
        pd.DataFrame([row]).to_csv(path, index=False)
    else:
        path.write_text(json.dumps(row))
    (record,) = table.read(path, Dataset(path=str(path), labels=["a", "b"], **settings)).records
    return record


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
@pytest.mark.parametrize("unit", ["token", "word", "sentence", "passage"])
@pytest.mark.parametrize("cell", [PASSAGES, [{"text": passage} for passage in PASSAGES]])
def test_no_sentence_spans_two_passages(tmp_path, name, unit, cell):
    record = read(tmp_path / name, {"text": cell, "label": 0}, unit=unit)
    (row,) = read_rows(tmp_path / name, ["text"])
    assert _input_in_row(row, {"text": "text"}, unit).as_given() == record.parts.as_given() == {"text": PASSAGES}
    assert [record.text[start:end] for start, end in cut_into_units("sentence", record.text, [])] == PASSAGES


@pytest.mark.parametrize("unit", ["word", "sentence"])
def test_a_list_of_tokens_stays_one_text(tmp_path, unit):
    record = read(tmp_path / "a.jsonl", {"text": ["so", "like", "New York", "."], "label": 0}, unit=unit)
    assert record.content == "so like New York ."


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("rationale", "0,5 0,2", "decimal points"),
        ("evidence", "[[0 1] [2 0]]", "one flat list"),
        ("evidence", [0, 2, 0], "a grade for each passage"),
    ],
)
def test_numbers_in_another_shape_are_refused(tmp_path, column, cell, message):
    row = {"text": ["a b", "c", "d"], "label": 0, "why": cell}
    with pytest.raises(AttriflowError, match=f"line 1.*{message}"):
        read(tmp_path / "a.jsonl", row, columns={column: "why"})
