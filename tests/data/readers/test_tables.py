import csv
import io
import json

import pandas as pd
import pytest

from attriflow import AttriflowError, limits
from attriflow.data.config import Dataset
from attriflow.data.readers.rankings import read_rankings
from attriflow.data.sources import hub, table
from attriflow.study.config.yamlfile import read_yaml

ROWS = [["007", "NA", 0], ["b", "null", 1], ["c", "007", 0], ["d", 'café; "déjà", vu\nagain', 1], ["e", "=1+1", 1]]
HEADER = ["id", "text", "label"]
SETTINGS = Dataset(path=".", labels=["negative", "positive"])


def delimited(rows=ROWS, header=HEADER, delimiter=","):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter, lineterminator="\n").writerows([header, *rows])
    return stream.getvalue()


def relabelled(*labels):
    return delimited([[name, text, labels[label]] for name, text, label in ROWS])


def read(path):
    return [[record.id, record.text, record.label] for record in table.read(path, SETTINGS).records]


SAVINGS = {
    "clean": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
}
LAYOUTS = {
    "commas": delimited(),
    "semicolons": delimited(delimiter=";"),
    "tabs": delimited(delimiter="\t"),
    "title": "Reviews, March\n\n" + delimited(),
    "excel hint": "sep=;\n" + delimited(delimiter=";"),
    "blank rows": delimited([[], *ROWS[:2], ["", "", ""], *ROWS[2:], []]),
    "header spelling": delimited(header=[" ID", "Text ", "LABEL"]),
    "label names": relabelled(" Negative", "POSITIVE "),
    "float labels": relabelled("0.0", "1.0"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("saving", SAVINGS)
def test_every_form_of_a_csv_reads_like_the_clean_one(tmp_path, saving, layout):
    (tmp_path / "a.csv").write_bytes(SAVINGS[saving](LAYOUTS[layout]))
    assert read(tmp_path / "a.csv") == ROWS


@pytest.mark.parametrize("saving", SAVINGS)
def test_json_lines_rankings_and_configs_survive_every_saving(tmp_path, saving):
    def saved(name, text):
        (tmp_path / name).write_bytes(SAVINGS[saving](text))
        return tmp_path / name

    lines = "\n".join(json.dumps(dict(zip(HEADER, row, strict=True)), ensure_ascii=False) + "\n" for row in ROWS)
    assert read(saved("a.jsonl", lines)) == ROWS
    assert read_rankings(saved("r.csv", "Rankings\nID;Words\n007;café, NA\n")).words == {"007": ["café", "NA"]}
    config = read_yaml(saved("c.yaml", "labels: [no, café, 007]\nrate: 1e-4\n"))
    assert config == {"labels": ["no", "café", "007"], "rate": 1e-4}


def test_parquet_xlsx_and_hub_layouts(tmp_path):
    import datasets

    frame = pd.DataFrame(ROWS, columns=HEADER).astype({"label": float})
    frame.to_parquet(tmp_path / "a.parquet")
    frame[:4].to_excel(tmp_path / "a.xlsx", startrow=2, index=False)
    assert read(tmp_path / "a.parquet") == ROWS and read(tmp_path / "a.xlsx") == ROWS[:4]
    datasets.DatasetDict(train=datasets.Dataset.from_pandas(frame)).save_to_disk(tmp_path / "hub")
    assert [[r.id, r.text, r.label] for r in hub.read(tmp_path / "hub", SETTINGS).records] == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"id,txet,label\n1,a,0\n", "line 1: there is no column 'text'. Did you mean 'txet'"),
        ("a.csv", b"text,label\na,0\n,1\n", "line 3: the text is empty"),
        ("a.csv", b"text,label\na,0\nb,2\n", "line 3: unknown label '2'"),
        ("a.csv", b"text,label\na,0\nb\n", "line 3: the label is empty"),
        ("a.csv", b"text,label\na,b,0\n", "line 2: 3 cells"),
        ("a.csv", b'text,label\n"a,0\nb,1\n', "line 2: a quotation mark"),
        ("a.csv", b"text,Text,label\na,b,0\n", "2 columns are called"),
        ("a.csv", b"id,text,label\n1,a,0\n1,b,1\n", "line 3: the id '1' is also at"),
        ("a.csv", "text,label\né,0\n".encode() + b"\xe9,1\n", "line 3: the file mixes encodings"),
        ("a.csv", b"", "is empty"),
        ("a.jsonl", b'{"text": "a", "label": 0}\n{"text"\n', "line 2: not valid JSON"),
        ("a.json", b'{\r\n "data": [{"text": "a", "label": 0}]\r\n}', "holds an object that spans lines"),
        ("a.xlsx", b"text", "not a readable workbook"),
        ("a.parquet", b"text", "not a readable Parquet"),
        ("a.pkl", b"text", "cannot read '.pkl'"),
    ],
)
def test_faults_name_the_file_and_the_place(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(AttriflowError, match=f"{name}.*{message}"):
        read(tmp_path / name)


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "a.csv").open("wb") as stream:
        stream.truncate(limits.TABLE_BYTES + 1)
    with pytest.raises(AttriflowError, match="the limit is"):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
def test_an_accent_far_down_a_large_file_is_read(tmp_path, encoding):
    rows = [[f"r{n}", "plain words " * 40, 0] for n in range(3000)] + ROWS
    (tmp_path / "a.csv").write_bytes(delimited(rows).encode(encoding))
    assert read(tmp_path / "a.csv")[-5:] == ROWS


def test_yaml_keeps_names_that_look_like_other_types(tmp_path):
    (tmp_path / "c.yaml").write_text("1.10: [1234e56, 2024-01-01, 0x1F, on, 2E-4, 1_000, true, ~]\nb: {<<: {7: 1}}")
    values = ["1234e56", "2024-01-01", "0x1F", "on", 2e-4, 1000, True, None]
    assert read_yaml(tmp_path / "c.yaml") == {"1.10": values, "b": {"7": 1}}
