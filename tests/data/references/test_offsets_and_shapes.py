"""Offsets count in the file's own text, and a cell's numbers are read only in a shape that says what they mean."""

import json
import unicodedata

import datasets
import openpyxl
import pandas as pd
import pytest

from attriflow import AttriflowError
from attriflow.data.config import Dataset
from attriflow.data.readers.rankings import read_rankings
from attriflow.data.readers.tables import read_rows
from attriflow.data.references.marks import from_columns

TEXT = "a bad phone with a dim screen"


def marked(path, /, kind="spans", source="table", **reference):
    references = {"r": {"kind": kind, "columns": "marks", **reference}}
    dataset = Dataset(source=source, path=str(path), labels=["a", "b"], references=references)
    records = dataset.origin.load().read(path, dataset).records
    rationales = from_columns(dataset.references["r"], dataset, records).rationales
    return [[record.text[start:end] for start, end in rationales[record.id].marked] for record in records]


def written(path, content):
    text = content if isinstance(content, str) else "\n".join(json.dumps({"label": 0} | row) for row in content)
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize("separator", [",", ";", "\t", ", "])
def test_leading_spaces_count(tmp_path, separator):
    rows = [
        ["id", "text", "label", "marks"],
        ['"r ""0"""', "  the phone is awful today", "0", '"[[15, 20]]"'],
        ["r1", " a great case", "1", '"[[3, 8]]"'],
        ["r2", '"  so, so bad"', "0", "9-12"],
    ]
    path = written(tmp_path / "a.csv", "\n".join(map(separator.join, rows)))
    assert marked(path) == [["awful"], ["great"], ["bad"]]


def test_a_quote_after_a_space_still_opens_a_cell(tmp_path):
    path = written(tmp_path / "a.csv", 'text,note,label\n  first, "so, so",0\n')
    assert [row.cells for row in read_rows(path, ["text", "note"])] == [{"text": "  first", "note": "so, so"}]


def test_line_ends_count_in_bytes_and_in_a_workbook(tmp_path):
    pd.DataFrame({"text": [b" so\r\nso bad"], "label": [0], "marks": ["8-11"]}).to_parquet(tmp_path / "a.parquet")
    book = openpyxl.Workbook()
    for row in (["text", "label", "marks"], [" so_x000D_\nso bad", 0, "8-11"]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert marked(tmp_path / "a.parquet") == marked(tmp_path / "a.xlsx") == [["bad"]]


def test_each_annotators_offsets_count_in_their_own_row(tmp_path):
    rows = [{"id": 1, "text": "   so bad", "marks": [[6, 9]]}, {"id": 1, "text": "so bad", "marks": [[3, 6]]}]
    assert marked(written(tmp_path / "a.jsonl", rows)) == [["bad"]]


def test_an_exports_offsets_count_in_its_own_copy_of_the_text(tmp_path):
    data = written(tmp_path / "a.jsonl", [{"id": 1, "text": "été déjà\nraté ici"}])
    copy = unicodedata.normalize("NFD", " été déjà\r\nraté ici")
    export = written(tmp_path / "b.jsonl", [{"id": 1, "text": copy, "marks": [[15, 20]]}])
    assert marked(data, path=str(export)) == [["raté"]]


def test_offsets_count_in_the_hubs_own_text(tmp_path):
    rows = datasets.Dataset.from_dict({"text": ["    bad fun car"], "label": [0]})
    datasets.DatasetDict(test=rows).save_to_disk(tmp_path / "hub")
    export = written(tmp_path / "b.jsonl", [{"id": "test-1", "marks": [[4, 7]]}])
    assert marked(tmp_path / "hub", source="hub", path=str(export)) == [["bad"]]


@pytest.mark.parametrize("text", ["  the phone is awful today", "the phone\r\nis awful today"])
def test_offsets_that_fit_only_the_tidied_text_are_refused(tmp_path, text):
    with pytest.raises(AttriflowError, match=r"line 1.*or 'awful' if extra spaces and line ends do not count"):
        marked(written(tmp_path / "a.jsonl", [{"text": text, "marks": [[13, 18]]}]))


def test_a_part_of_a_word_may_be_marked(tmp_path):
    assert marked(written(tmp_path / "a.jsonl", [{"text": " so unkind", "marks": [[4, 6]]}])) == [["un"]]


@pytest.mark.parametrize(
    "cell",
    [[2, 3, 4, 19, 20, 21], "[ 2  3  4 19 20 21]", "19,20,21,2,3,4", [2, 5, 19, 22], "(2, 5), (19, 22)", "2:5 19:22"],
)
def test_a_flat_list_is_read_in_the_way_that_gives_words(tmp_path, cell):
    assert marked(written(tmp_path / "a.jsonl", [{"text": TEXT, "marks": cell}])) == [["bad", "dim"]]


def test_other_rows_settle_how_a_flat_list_is_read(tmp_path):
    rows = [{"text": TEXT, "marks": cell} for cell in ([6, 7], [2, 3, 4], [], [19, 20, 21])]
    assert marked(written(tmp_path / "a.jsonl", rows)) == [["ph"], ["bad"], [], ["dim"]]


@pytest.mark.parametrize(
    ("kind", "cell", "message"),
    [
        ("spans", [1, 5], "unclear whether"),
        ("spans", [1, 3, 5], "unclear whether"),
        ("spans", [0, 1, 0, 0, 0, 1, 0, 1], "unclear whether"),
        ("spans", "[[2 3 4] [19 20 21]]", "needs a whole number"),
        ("spans", [[[2, 5]], [[19, 22]]], "needs a whole number"),
        ("spans", [[[2], [5]]], "needs a whole number"),
        ("spans", "2-5-19-22", "expected a list of numbers"),
        ("positions", [[0, 2], [4, 6]], "one flat list"),
        ("positions", "0,2; 4,6", "one flat list"),
        ("positions", [0, 1, 0, 0, 0, 0, 1, 0, 0], "'kind' to 'scores'"),
        ("positions", [0, 3, 0, 0, 0, 2, 0], "'kind' to 'scores'"),
        ("scores", [[0, 1, 0], [0, 0, 1, 0]], "one flat list"),
        ("scores", "0,5 0,2 0,1 1", "decimal points"),
    ],
)
def test_numbers_in_another_shape_are_refused(tmp_path, kind, cell, message):
    with pytest.raises(AttriflowError, match=f"line 1, column 'marks': .*{message}"):
        marked(written(tmp_path / "a.jsonl", [{"text": TEXT, "marks": cell}]), kind)


@pytest.mark.parametrize(
    ("key", "numbers", "order"),
    [("rank", [3, 1, 2], "bca"), ("score", [0.1, 0.9, 0.5], "bca"), ("score", [-0.9, 0.5, 0.1], "abc")],
)
def test_listed_words_follow_their_own_ranks_or_scores(tmp_path, key, numbers, order):
    words = [{"word": word, key: number} for word, number in zip("abc", numbers, strict=True)]
    assert read_rankings(written(tmp_path / "a.jsonl", [{"id": "r", "words": words}])).words == {"r": list(order)}
